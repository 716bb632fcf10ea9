"""Gradient steps on perceptrons, as one batched model for all the trials of a stack.

Each trial keeps its own rows, rate and coefficients. On a CPU its result is the same alone.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from blockrl.algorithms.core.stacking import together
from blockrl.algorithms.core.trainer import Trainer
from blockrl.algorithms.discrete.adam import FLUSH_EVERY, FlatAdam, adam_step
from blockrl.algorithms.discrete.perceptrons import Array, Perceptrons, Shape, as_array, library

Slope = Callable[..., Array]
"""Replaces the outputs, [networks, outputs, trials, batch], by the slopes of a batch's mean.
It also gets the table's columns, [entries, trials, batch], and each coefficient, [trials, 1]."""


@dataclass(frozen=True)
class Descent:
    """One trial's networks, and what they learn from."""

    trainer: Trainer[Any, Any]
    adam: FlatAdam
    shape: Shape
    rows: Array
    """From `with_ones`."""
    table: Array
    """What `slope` needs to know, a column for each row."""
    slope: Slope
    coefficients: tuple[float, ...] = ()
    batches: Sequence[NDArray[np.intp]] = ()

    def take_steps(self, batches: Sequence[NDArray[np.intp]], most: int) -> None:
        """Take a step on this rank's share of each batch of rows. None has more than `most`."""
        own = [self.trainer.share(batch) for batch in batches]
        width = max(-(-min(most, len(self.rows)) // self.trainer.ranks), *map(len, own))
        kind = self.shape, self.slope, width, len(self.table), self.adam.weights.device
        for start in range(0, len(own), FLUSH_EVERY):
            job = replace(self, batches=own[start : start + FLUSH_EVERY])
            together(_descend, kind, (job, width))
            self.adam.flush()
        self.trainer.updates += len(own)


@contextmanager
def small_products() -> Iterator[None]:
    """Keep numpy quiet, and on one thread: its own pool gains nothing on products this small."""
    with _thread_pools().limit(limits=1, user_api="blas"), np.errstate(all="ignore"):
        yield


def _descend(given: list[tuple[Descent, int]]) -> None:
    jobs, width = [job for job, _ in given], given[0][1]
    with small_products():
        while jobs:
            steps = min(len(job.batches) for job in jobs)
            _take_steps(jobs, steps, width)
            jobs = [replace(j, batches=j.batches[steps:]) for j in jobs if j.batches[steps:]]


def _take_steps(jobs: list[Descent], steps: int, width: int) -> None:
    first, adams = jobs[0], [job.adam for job in jobs]
    device, xp = first.adam.weights.device, library(first.rows)

    def placed(values: Any, dtype: torch.dtype = torch.float32) -> Array:
        return as_array(torch.as_tensor(np.asarray(values), dtype=dtype).to(device))

    weights = torch.stack([adam.weights for adam in adams])
    moments, gradient = torch.stack([adam.moments for adam in adams], 1), torch.empty_like(weights)
    arrays = [as_array(tensor) for tensor in (weights, gradient, *moments)]
    networks = Perceptrons(first.shape, weights, gradient)
    rows = xp.concatenate([job.rows for job in jobs]) if jobs[1:] else first.rows
    table = xp.concatenate([job.table for job in jobs], axis=1) if jobs[1:] else first.table
    # A number is quicker to compute with than a column of them.
    coefficients = [
        placed(values)[:, None] if len(set(values)) > 1 else values[0]
        for values in zip(*(job.coefficients for job in jobs), strict=True)
    ]
    max_norm = placed([[adam.max_norm] for adam in adams])
    scales = placed(np.stack([adam.advance(steps) for adam in adams], axis=-1)[..., None])
    padded, shares = _padded(jobs, steps, width)
    indices, whole = placed(padded, torch.int64), (shares == 1).all((1, 2)).tolist()
    slopes = as_array(
        weights.new_empty(first.shape.networks, first.shape.sizes[-1], len(jobs), width)
    )
    by_trial = slopes.swapaxes(1, 2).swapaxes(0, 1)
    take = partial(np.take, rows, axis=0) if xp is np else rows.__getitem__
    columns = xp.stack([entry[indices] for entry in table], 1)
    for step, share in enumerate(placed(shares)):
        by_trial[...] = networks.forward(take(indices[step, :, None]))
        first.slope(slopes, columns[step], *coefficients)
        if not whole[step]:
            slopes *= share
        networks.backward(by_trial)
        first.trainer.average([gradient])
        adam_step(arrays, max_norm, scales[step, 0], scales[step, 1])
    for trial, adam in enumerate(adams):
        adam.weights.copy_(weights[trial])
        adam.moments.copy_(moments[:, trial])


def _padded(jobs: list[Descent], steps: int, width: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return rows among all trials' and their weights, [steps, trials, width]. Padding has none."""
    indices = np.zeros((steps, len(jobs), width), np.int64)
    lengths = np.array([[len(batch) for batch in job.batches[:steps]] for job in jobs]).T[..., None]
    used, start = np.arange(width) < lengths, 0
    for trial, job in enumerate(jobs):
        indices[:, trial][used[:, trial]] = np.concatenate(job.batches[:steps])
        indices[:, trial] += start
        start += len(job.rows)
    return indices, used * (width / lengths)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
