"""What a run will take. A method lists its work, and a little of each kind is timed."""

import math
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from blockrl.algorithms.core.settings import Stop
from blockrl.envs.common.tally import TALLY

_TIMED_S = 0.2
_MOST_PROBED = 4096


class Footprint(NamedTuple):
    """The bytes that a whole run's learner needs, beside its libraries."""

    held: int
    """The most at once, on a CPU. There a buffer takes memory only as it fills."""
    on_gpu: int
    checkpoint: int


class Planned(NamedTuple):
    """One kind of work."""

    units: float
    probe: Callable[[int], object]
    """Does a little of it, and about n times as much when given n."""


Schedule = dict[str, Planned]
"""The work from the start of the iteration under way to the final score, by its unit in the tally.
Each kind's probe may rely on those before it."""


class Work(NamedTuple):
    """What an iteration takes, or a whole run."""

    episodes: float = 0
    env_steps: float = 0
    seconds: float = 0.0
    iterations: int = 1


def total_work(first: Iterable[Work], stop: Stop, then: Work | None = None) -> Work:
    """Return the sum of the `first` iterations, and `then` of like ones, to the budget's end."""
    total = Work(iterations=0)
    for iteration in first:
        total = Work._make(a + b for a, b in zip(total, iteration, strict=True))
        if stop.share_spent(total._asdict()) >= 1:
            return total
    if then is None:
        return total
    left = [(limit - getattr(total, name)) / getattr(then, name) for name, limit in stop if limit]
    count = math.ceil(min(left, default=1))
    return Work._make(a + count * b for a, b in zip(total, then, strict=True))


class _Clock:
    spared = 0.0
    """Seconds that have passed, but that a real run would not take."""

    def __call__(self) -> float:
        return time.perf_counter() - self.spared


CLOCK = _Clock()


def seconds_of(work: Callable[[], object]) -> float:
    """Return how long it takes."""
    started = CLOCK()
    work()
    return CLOCK() - started


def seconds_each(unit: str, probe: Callable[[int], object], patience: float = _TIMED_S) -> float:
    """Return the seconds of a unit of work, from the last of ever larger probes."""
    probe(1)  # Untimed, since it sets things up.
    each, size, until = 0.0, 1, time.monotonic() + patience
    while size == 1 or (size <= _MOST_PROBED and time.monotonic() < until):
        before, seconds = TALLY.counts[unit], seconds_of(partial(probe, size))
        each = seconds / done if (done := TALLY.counts[unit] - before) else each
        size *= 3
    return each


def seconds_for(schedule: Schedule) -> float:
    """Return how long all of it will take."""
    return sum(n * seconds_each(unit, probe) for unit, (n, probe) in schedule.items() if n)
