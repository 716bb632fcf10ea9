"""Settings of the CPU under which a loop of updates runs well."""

import ctypes
import functools
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@contextmanager
def tight_loop() -> Iterator[None]:
    """Spare a loop on the CPU its page faults, and the denormal numbers on which a CPU crawls."""
    _keep_heap()
    torch.set_flush_denormal(True)  # Adam's moments for a dead unit decay into those.
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@functools.cache
def _keep_heap() -> None:
    # glibc hands freed activations back to the kernel, and the next update faults them in again.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
