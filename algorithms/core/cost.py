"""What a run will take. A method times a little of its work, and lists its iterations."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from blockrl.algorithms.core.settings import Stop


@dataclass(frozen=True)
class Cost:
    """What a whole run is expected to take on one core of this machine."""

    seconds: float
    buffer_bytes: int
    """The most data that the learner holds at once."""
    checkpoint_bytes: int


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


def seconds_of(work: Callable[[], object]) -> float:
    """Return how long it takes."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
