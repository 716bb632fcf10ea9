"""Repeat one compiled update for several trials at once. Each keeps its own weights and numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from blockrl.algorithms.core.updates.compiler import Compiled
from blockrl.algorithms.core.updates.lockstep import together
from blockrl.algorithms.core.updates.loops import tight_loop
from blockrl.algorithms.core.updates.program import Program


@dataclass(frozen=True)
class _Job:
    program: Program
    code: Compiled
    batches: Sequence[Tensor]
    totals: Tensor


def repeat_stacked(
    program: Program, code: Compiled, batches: Sequence[Tensor], totals: Tensor
) -> None:
    """Take a step on each batch, and add its terms to `totals`. A lone trial is a stack of one.

    Args:
        program: One whose body is `stacked`.
        code: That body's.
        batches: Each is [steps, rows, …].
        totals: [terms].
    """
    together(_repeat, program.kind, _Job(program, code, batches, totals))


def _repeat(jobs: list[_Job]) -> None:
    with torch.no_grad(), tight_loop():
        while jobs := [job for job in jobs if len(job.batches[0])]:
            steps = min(len(job.batches[0]) for job in jobs)
            _take_steps(jobs, steps)
            jobs = [replace(job, batches=[x[steps:] for x in job.batches]) for job in jobs]


def _take_steps(jobs: list[_Job], steps: int) -> None:
    state = [torch.stack(each) for each in zip(*(job.program.state for job in jobs), strict=True)]
    parts = zip(*(job.batches for job in jobs), strict=True)
    batches = [torch.stack([x[:steps] for x in each], dim=1) for each in parts]
    totals = torch.stack([job.totals for job in jobs])
    for batch in zip(*batches, strict=True):
        totals += jobs[0].code([*batch, *state])[0]
    for trial, job in enumerate(jobs):
        job.totals.copy_(totals[trial])
        for at in job.program.changed:
            job.program.state[at].copy_(state[at][trial])
