"""A goal task, as the methods see it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from gymnasium.spaces import Box, Dict
from numpy.typing import NDArray

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
FRAME_SIZE = 48
Frames = NDArray[np.uint8]


@dataclass(frozen=True)
class GoalFacts:
    """All that a learner may know of a goal task."""

    horizon: int
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]
    image_shape: tuple[int, int, int]
    """The environment's own, before it is resized to `FRAME_SIZE`."""
    domains: dict[Split, tuple[str, ...]]
    """Names alone, such as `train/0`."""

    def spaces(self) -> tuple[Dict, Box]:
        """Return the environment's own observation and action spaces."""
        keys = ("observation", "achieved_goal", "desired_goal")
        images = Dict({key: Box(0, 255, self.image_shape, np.uint8) for key in keys})
        low, high = np.array([self.action_low, self.action_high], np.float32)
        return images, Box(low, high)


@dataclass(frozen=True)
class Truth:
    """What only scoring, diagnostics, MISA and DBC may read. A row an episode."""

    distance: NDArray[np.float64]
    state: NDArray[np.float64] | None
    """`info["state"]`, where the environment gives it."""
    achieved: NDArray[np.float64] | None
    """`info["achieved"]`: the part of the state that the score compares with `desired`."""
    desired: NDArray[np.float64] | None


class GoalEpisodes(Protocol):
    """Episodes of one domain in lockstep. Frames are [episodes, 48, 48, 3]."""

    @property
    def frames(self) -> Frames:
        """The current frames. A step makes a new array."""

    @property
    def goals(self) -> Frames:
        """The goal images, in this domain."""

    def step(self, actions: NDArray[np.float32]) -> Frames:
        """Take actions in [-1, 1], [episodes, axes]. An episode that has ended stands still."""

    def truth(self) -> Truth:
        """Return the current true values."""


class GoalTask(Protocol):
    """A goal task in all its domains."""

    @property
    def facts(self) -> GoalFacts:
        """All that a learner may know."""

    def start(self, domain: str, seeds: Sequence[int]) -> GoalEpisodes:
        """Begin an episode a seed. One seed gives one true start and goal in every domain.

        Environments are reused, so this ends the episodes last started on this task.
        """
