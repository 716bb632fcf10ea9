"""Repeat one update for several trials at once. Each keeps its own weights and numbers."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from blockrl.algorithms.core.settings import GPU_STACK
from blockrl.algorithms.core.updates.compiler import Compiled
from blockrl.algorithms.core.updates.graphs import Graph
from blockrl.algorithms.core.updates.lockstep import together
from blockrl.algorithms.core.updates.loops import tight_loop
from blockrl.algorithms.core.updates.program import Input, Program


@dataclass(frozen=True)
class _Job:
    program: Program
    code: Compiled
    graphed: bool
    batches: Sequence[Tensor]
    totals: Tensor


def repeat_stacked(
    program: Program, code: Compiled, graphed: bool, batches: Sequence[Tensor], totals: Tensor
) -> None:
    """Take a step on each batch, and add its terms to `totals`. A lone trial is a stack of one.

    Args:
        program: One whose body is `stacked`.
        code: That body's.
        graphed: Replay it as a CUDA graph.
        batches: Each is [steps, rows, …].
        totals: [terms].
    """
    together(_repeat, (code, graphed), _Job(program, code, graphed, batches, totals))


def _repeat(jobs: list[_Job]) -> None:
    with torch.no_grad(), tight_loop():
        while jobs := [job for job in jobs if len(job.batches[0])]:
            steps = min(len(job.batches[0]) for job in jobs)
            for first in range(0, len(jobs), GPU_STACK):
                _take_steps(jobs[first : first + GPU_STACK], steps)
            jobs = [replace(job, batches=[x[steps:] for x in job.batches]) for job in jobs]


def _take_steps(jobs: list[_Job], steps: int) -> None:
    # A GPU's kernels round by the size of a stack, so there every stack is filled to one size.
    first = jobs[0]
    rows = jobs + [first] * (GPU_STACK - len(jobs)) * first.graphed
    states = list(zip(*(job.program.state for job in rows), strict=True))
    parts = zip(*(job.batches for job in rows), strict=True)
    batches = [torch.stack([x[:steps] for x in each], dim=1) for each in parts]
    totals = torch.stack([job.totals for job in rows])
    if first.graphed:
        graph, state = _graph_of(first.code, first.program.body.inputs[len(batches) :])
        for each, stacked in zip(states, state, strict=True):
            torch.stack(each, out=stacked)
        graph.load(batches, totals)
        for _ in range(steps):
            graph.replay()
        totals = graph.total
    else:
        state = list(map(torch.stack, states))
        for batch in zip(*batches, strict=True):
            totals += first.code([*batch, *state])[0]
    for trial, job in enumerate(jobs):
        job.totals.copy_(totals[trial])
        for at in job.program.changed:
            job.program.state[at].copy_(state[at][trial])


@functools.lru_cache(maxsize=8)
def _graph_of(code: Compiled, inputs: Sequence[Input]) -> tuple[Graph, list[Tensor]]:
    """Return a graph that serves every round, and the tensors that hold its trials' states."""
    state = [torch.empty((GPU_STACK, *x.shape), dtype=x.dtype, device=x.device) for x in inputs]
    return Graph(lambda batch: code([*batch, *state])[0]), state
