"""Run one update many times, without waiting for the device."""

import ctypes
import functools
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Generator

_EAGER_STEPS = 3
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


def repeat_as_cuda_graph(step: Callable[[], object], count: int, generator: Generator) -> None:
    """Call `step` so many times, all but the first few as replays. It draws from `generator`."""
    # The graph is captured anew in each round, since the buffer's index has moved. Eager steps
    # on a side stream come first, so that the capture meets no lazy initialisation.
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(main)
    with torch.cuda.stream(side):
        for _ in range(min(count, _EAGER_STEPS)):
            step()
    main.wait_stream(side)
    if count > _EAGER_STEPS:
        graph = torch.cuda.CUDAGraph()
        graph.register_generator_state(generator)
        with torch.cuda.graph(graph):
            step()
        for _ in range(count - _EAGER_STEPS):
            graph.replay()


@functools.cache
def _keep_heap() -> None:
    # glibc hands freed activations back to the kernel, and the next update faults them in again.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
