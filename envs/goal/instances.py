"""Open instances of an environment, and no more of them than fit."""

import gc
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

import psutil

from blockrl.envs.common import lanes
from blockrl.envs.common.adapter import Env, close_all

T = TypeVar("T")

MEMORY_BUDGET = 10**9


class InstancePool:
    """Keeps a batch of instances for each group, or, if one each is too many, one in all.

    Args:
        make: Returns a new instance of a group.
        groups: How many groups there are.
        limit: The most instances open at once. With None, the process's growth is measured as
            each is made and first reset, and kept near `budget`.
        budget: Bytes.
        batched: A vector environment's lanes are a group's batch. If not, its first alone plays.
    """

    def __init__(
        self,
        make: Callable[[str], Env],
        groups: int,
        limit: int | None,
        budget: int,
        batched: bool = True,
    ) -> None:
        self._make = make
        self._groups = groups
        self._limit = limit
        self._budget = budget
        self._batched = batched
        self._open: dict[str, list[Env]] = defaultdict(list)
        self._bytes: Counter[str | None] = Counter()

    def reset(self, group: str, seeds: Sequence[int], reset: Callable[[Env, int], T]) -> list[T]:
        """Call `reset` on an instance for each of the first seeds, and on at least one."""
        if not self._open[group] and self._is_full():
            # All go, not the oldest alone: closing a MuJoCo renderer frees the objects of
            # whichever OpenGL context is current, which may be another instance's.
            self.close()
            self._limit = 1
        envs = self._open[group]
        lanes.reset_together(envs, seeds)
        results = [reset(env, seed) for env, seed in zip(envs, seeds, strict=False)]
        for seed in seeds[len(envs) :]:
            if envs and not self._may_grow(group):
                break
            before = _resident_bytes()
            envs.append(self._make(group))
            if self._batched and isinstance(envs[-1].unwrapped, lanes.Lane):
                self._open_lanes(group)
                return self.reset(group, seeds, reset)
            results.append(reset(envs[-1], seed))
            # The very first also loads libraries, which no group should pay for.
            self._bytes[group if self._bytes else None] += max(_resident_bytes() - before, 0)
        return results

    def close(self) -> None:
        """Close every instance."""
        closed = any(self._open.values())
        try:
            close_all([env for envs in self._open.values() for env in envs])
        finally:
            self._open.clear()
        if closed:
            gc.collect()  # An instance with no close() lets go of its renderer only now.

    def _is_full(self) -> bool:
        if self._limit is None:
            return self._bytes.total() >= self._budget
        return sum(map(len, self._open.values())) >= self._limit

    def _open_lanes(self, group: str) -> None:
        envs = self._open[group]
        most = math.inf if self._limit is None else self._limit // self._groups
        while len(envs) < most and (env := lanes.next_lane(envs[-1], lambda: self._make(group))):
            envs.append(env)

    def _may_grow(self, group: str) -> bool:
        if isinstance(self._open[group][0].unwrapped, lanes.Lane):
            return False
        if self._limit is None:
            # Half a share, since the next instance may cost as much as those before it.
            return not self._is_full() and self._bytes[group] < self._budget / self._groups / 2
        return len(self._open[group]) < self._limit // self._groups


def _resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)
