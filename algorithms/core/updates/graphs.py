"""Repeat a step as one CUDA graph, so that the host makes one call for all its kernels."""

import functools
import gc
from collections.abc import Callable, Sequence

import torch
from torch import Generator, Tensor

Step = Callable[[Sequence[Tensor]], Tensor]
"""Updates weights in place, on a batch, and returns the loss's terms. It reads nothing back."""


class Graph:
    """A step, with the choice of its batch and the sum of its terms.

    On a CPU the same operations run one by one, which is how tests and rehearsals reach them.

    Args:
        step: It is captured at its second call.
        generators: All that it draws from, but for the device's default one.
    """

    def __init__(self, step: Step, generators: Sequence[Generator] = ()) -> None:
        self._step, self._generators = step, generators
        self._batches: list[Tensor] = []
        self._warm = False
        self._graph: torch.cuda.CUDAGraph | None = None

    @torch.no_grad()
    def load(self, batches: Sequence[Tensor], total: Tensor) -> None:
        """Take the next steps' batches, [steps, rows, …] each, and the sum of the terms so far."""
        if not self._warm or (batches and len(batches[0]) > len(self._batches[0])):
            # A graph is bound to the memory that it captured.
            self._batches, self._graph = [x.new_empty(x.shape) for x in batches], None
            self._next, self.total = total.new_empty(1, dtype=torch.long), torch.empty_like(total)
        for kept, given in zip(self._batches, batches, strict=True):
            kept[: len(given)] = given
        self._next.zero_()
        self.total.copy_(total)

    def replay(self) -> None:
        """Take the next step."""
        if self._graph:
            return self._graph.replay()
        if not self.total.is_cuda:
            self._advance()
        elif self._warm:
            self._graph = self._capture()
            self._graph.replay()
        else:  # Libraries set up their plans and workspaces, which they may not do in a capture.
            main, side = torch.cuda.current_stream(), _capture_stream(self.total.device)
            side.wait_stream(main)
            with torch.cuda.stream(side):
                self._advance()
            main.wait_stream(side)
        self._warm = True

    @torch.no_grad()
    def _advance(self) -> None:
        self.total += self._step([x.index_select(0, self._next)[0] for x in self._batches])
        self._next += 1

    def _capture(self) -> torch.cuda.CUDAGraph:
        graph, side = torch.cuda.CUDAGraph(), _capture_stream(self.total.device)
        for generator in self._generators:
            graph.register_generator_state(generator)
        collecting = gc.isenabled()
        gc.disable()  # To free an earlier graph would spoil the capture.
        try:
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                self._advance()
        finally:
            if collecting:
                gc.enable()
        return graph


@functools.cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
