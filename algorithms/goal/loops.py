"""Run one update many times, without waiting for the device."""

import ctypes
import functools
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Generator, Tensor

from blockrl.algorithms.core.background import stop_if_cancelled
from blockrl.algorithms.goal.sac import Terms

_EAGER_STEPS = 3
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def repeat(update: Callable[[], Terms], count: int, graphed: Generator | None = None) -> Terms:
    """Call `update` so many times, and return the means of its terms.

    With `graphed`, the CUDA generator that `update` draws from, all but the first few calls are
    replays of one CUDA graph.
    """
    names: list[str] = []
    totals: list[Tensor] = []

    def step() -> None:
        terms = update()
        values = torch.stack(list(terms.values())).detach()
        if totals:
            totals[0].add_(values)
        else:
            names.extend(terms)
            totals.append(values)

    if graphed is not None and count > _EAGER_STEPS:
        _replay(step, count, graphed)
    else:
        _keep_heap()
        with _denormals_flushed():
            for _ in range(count):
                stop_if_cancelled()
                step()
    return dict(zip(names, totals[0] / count, strict=True)) if count else {}


def native_bfloat16() -> bool:
    """Return whether this CPU multiplies bfloat16 itself. Others emulate it, slowly."""
    if not hasattr(torch.cpu, "get_capabilities"):  # Before torch 2.11.
        return bool(torch.cpu._is_avx512_bf16_supported())
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _replay(step: Callable[[], None], count: int, generator: Generator) -> None:
    # The graph is captured anew in each round, since the buffer's index has moved. Eager steps
    # on a side stream come first, so that the capture meets no lazy initialisation.
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(main)
    with torch.cuda.stream(side):
        for _ in range(_EAGER_STEPS):
            step()
    main.wait_stream(side)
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


@contextmanager
def _denormals_flushed() -> Iterator[None]:
    # Adam's moments for a dead unit decay into denormal numbers, on which a CPU crawls.
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
