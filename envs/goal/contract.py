"""A goal task, as the methods see it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from gymnasium.spaces import Box, Dict
from numpy.typing import NDArray

from blockrl.envs.common.findings import Finding
from blockrl.envs.goal.layout import ObservationLayout, Vectors
from blockrl.envs.goal.scaling import Frames as Frames
from blockrl.envs.goal.scaling import unscale_actions

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")


@dataclass(frozen=True)
class GoalTaskSpec:
    """All that a learner may know of a goal task."""

    horizon: int
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]
    """Where actions are positions, these bound a step: see `layout.own_actions`."""
    layout: ObservationLayout
    domains: dict[Split, tuple[str, ...]]
    """Names alone, such as `train/0`."""
    findings: tuple[Finding, ...] = ()
    """What the layout converts, shrinks or drops of the environment's observations."""
    playable: bool = True
    """False where there are recorded episodes alone."""
    one_robot: bool = False
    """There is one instance in one training domain, whose starts need not follow a seed."""
    goals_from_play: bool = False
    """Its goals are frames of earlier episodes, so some must be played before any is scored."""
    own_domain: str | None = None
    """The one in which the environment looks as it comes."""

    def still(self) -> NDArray[np.float32]:
        """Return the action that is nearest to zero, in [-1, 1]."""
        return unscale_actions(0.0, self.action_low, self.action_high)

    def spaces(self) -> tuple[Dict, Box]:
        """Return the environment's own observation and action spaces, less what is dropped."""
        own = self.layout.positions
        bounds = (own.low, own.high) if own else (self.action_low, self.action_high)
        low, high = np.array(bounds, np.float32)
        return self.layout.space(), Box(low, high)


@dataclass(frozen=True)
class Truth:
    """What only scoring, diagnostics, MISA and DBC may read. A row an episode."""

    distance: NDArray[np.float64]
    state: NDArray[np.float64] | None
    """`info["state"]`, where the environment gives it."""
    achieved: NDArray[np.float64] | None
    """`info["achieved"]`: the part of the state that the score compares with `desired`."""
    desired: NDArray[np.float64] | None
    success: NDArray[np.bool_] | None = None
    """`info["is_success"]` or `info["success"]`, where the environment gives one."""
    terminated: NDArray[np.bool_] | bool = False
    truncated: NDArray[np.bool_] | bool = False
    benchmark_score: NDArray[np.float64] | None = None
    """`info["benchmark_score"]`: the episode's score so far, in the environment's own terms."""


class GoalEpisodes(Protocol):
    """Episodes of one domain in lockstep. Each array has a row an episode."""

    @property
    def frames(self) -> Frames:
        """The current frames. A step makes a new array."""

    @property
    def goals(self) -> Frames:
        """The goal images, in this domain."""

    @property
    def proprio(self) -> Vectors:
        """The current vectors of the layout. A step makes a new array."""

    def step(self, actions: NDArray[np.float32]) -> Frames:
        """Take actions in [-1, 1], [episodes, axes]. An episode that has ended stands still."""

    def truth(self) -> Truth:
        """Return the current true values."""


class GoalTask(Protocol):
    """A goal task in all its domains."""

    @property
    def task_spec(self) -> GoalTaskSpec:
        """All that a learner may know."""

    def start(self, domain: str, seeds: Sequence[int]) -> GoalEpisodes:
        """Begin an episode for each of the first seeds, as many as can be open at once.

        One seed gives one true start and goal in every domain. Environments are reused, so this
        ends the episodes last started on this task.
        """
