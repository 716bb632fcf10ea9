"""Hand trials to Tune, alone or in stacks."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import Any

from blockrl.platform.cluster.allocation import Allocation, Bundle, total
from blockrl.platform.runs.storage import Storage
from blockrl.platform.trackers.feeds import tracker_variables


@dataclass(frozen=True)
class TrialConfig:
    """What a trial's actor is told."""

    name: str
    storage: Storage
    allocation: Allocation
    task: str
    """Trials with the same text compete under ASHA."""
    settings: dict[str, Any] = field(default_factory=dict)
    """Its values of the grid's keys."""
    sweep: str = ""
    stack: int = 1
    """The most trials in its process."""
    companions: tuple["TrialConfig", ...] = ()
    """The others there, on its task and with its allocation."""
    tracker_settings: dict[str, str] = field(default_factory=tracker_variables, repr=False)
    working_dir: Path = field(default_factory=Path.cwd)

    @property
    def members(self) -> tuple["TrialConfig", ...]:
        """It and its companions."""
        return self, *self.companions


class TrialQueue:
    """Hands out the waiting trials, and asks a search for more once there is room.

    Args:
        trial_configs: In order.
        capacity: Returns the cluster's resources, busy or not.
        grows: Whether an autoscaler watches, for which one trial too many is asked.
        more: Returns a search's next trials, given whether any are running. It may have none.
    """

    def __init__(
        self,
        trial_configs: list[TrialConfig],
        capacity: Callable[[], Bundle],
        grows: bool,
        more: Callable[[bool], list[TrialConfig]] = lambda busy: [],
    ) -> None:
        self._waiting = deque(trial_configs)
        self._capacity = capacity
        self._grows, self._more = grows, more
        self._out: dict[str, Bundle] = {}

    def take(self, key: str) -> TrialConfig | None:
        """Return the next trial, to be known by `key`, or None if it should wait."""
        # A search chooses as late as it can, so that it knows the most.
        if not self._waiting and (not self._out or self._has_room(next(iter(self._out.values())))):
            self._waiting.extend(self._more(bool(self._out)))
        if not self._waiting:
            return None
        trial_config = self._waiting.popleft()
        self._out[key] = total(trial_config.allocation.bundles())
        return replace(trial_config, companions=self._like(trial_config))

    @property
    def idle(self) -> bool:
        """Whether no trial is waiting or under way."""
        return not self._waiting and not self._out

    def release(self, key: str) -> None:
        """Note that a trial has ended."""
        self._out.pop(key, None)

    def _like(self, first: TrialConfig) -> tuple[TrialConfig, ...]:
        """Take the waiting trials that join this one's stack."""
        kind = attrgetter("task", "allocation", "stack")
        alike = (other for other in self._waiting if kind(other) == kind(first))
        companions = tuple(islice(alike, first.stack - 1))
        for companion in companions:
            self._waiting.remove(companion)
        return companions

    def _has_room(self, needs: Bundle) -> bool:
        used, capacity = total(list(self._out.values())), self._capacity()
        return all(
            used[name] + (0 if self._grows else amount) <= capacity.get(name, 0)
            for name, amount in needs.items()
        )
