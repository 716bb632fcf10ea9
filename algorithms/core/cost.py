"""What a run will take. A method times a little of its work, and lists its iterations."""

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


def total_work(iterations: Iterable[Work], stop: Stop) -> Work:
    """Return the sum of the iterations, up to the one that spends the budget."""
    total = Work(iterations=0)
    for iteration in iterations:
        total = Work._make(a + b for a, b in zip(total, iteration, strict=True))
        if stop.share_spent(total._asdict()) >= 1:
            break
    return total


def seconds_of(work: Callable[[], object]) -> float:
    """Return how long it takes."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
