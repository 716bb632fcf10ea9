"""A target with discrete actions, as the methods see it. Steps count from 0."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from gymnasium.spaces import Discrete, Space
from numpy.typing import NDArray

from blockrl.envs.discrete.observations import ObservationSpec, Preprocessor

Indices = NDArray[np.int64]
Values = NDArray[np.float64]
Flags = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Simulator:
    """A deterministic episodic MDP with no observations. Its tables may be read-only."""

    successors: Indices
    """T°, [horizon, states, actions]."""
    rewards: Values
    """R°, [horizon, states, actions]."""
    starts: tuple[int, ...]
    ended: Flags
    """[states]: the target terminates on entering these. They lead to themselves and pay 0."""
    labels: tuple[str, ...]
    """The states' names, for messages."""
    views: Indices | None = None
    """[states, rows, columns]: the thing that each cell of an image shows, but not how it looks."""
    flaw: str | None = None
    """Of a table that was listed from the target itself: what the target does, and it does not."""

    @classmethod
    def blank(cls, horizon: int, actions: int) -> Self:
        """Return the table of a target that has no simulator: its sizes, and nothing else."""
        shape = (horizon, 1, actions)
        return cls(np.zeros(shape, np.int64), np.zeros(shape), (0,), np.zeros(1, bool), ())

    @property
    def is_blank(self) -> bool:
        """Whether it says nothing of the target's moves and rewards."""
        return not self.labels

    @property
    def horizon(self) -> int:
        """The most steps in an episode."""
        return int(self.successors.shape[0])

    @property
    def states(self) -> int:
        """The number of states."""
        return int(self.successors.shape[1])

    @property
    def actions(self) -> int:
        """The number of actions."""
        return int(self.successors.shape[2])

    def reachable(self) -> Flags:
        """Return which states any actions can reach after each step, [horizon + 1, states]."""
        reached = np.zeros((self.horizon + 1, self.states), dtype=bool)
        reached[0, list(self.starts)] = True
        for step in range(self.horizon):
            reached[step + 1, self.successors[step, reached[step]]] = True
        return reached

    def settled(self) -> Flags:
        """Return which states no action leaves from each step on, [horizon, states]."""
        stays = (self.successors == np.arange(self.states)[:, None]).all(axis=-1)
        return np.logical_and.accumulate(stays[::-1])[::-1]


@dataclass(frozen=True, eq=False)
class DiscreteTaskSpec:
    """All that a learner may know of a target."""

    simulator: Simulator
    observation: ObservationSpec
    """The environment's own observations, before they are shrunk."""
    lockstep: int
    """The most episodes to start at once."""
    first_action: int = 0
    """The environment's own number for action 0."""

    def spaces(self) -> tuple[Space[Any], Space[Any]]:
        """Return the observation and action spaces, as `Policy.act` sees them."""
        return self.observation.space(), Discrete(self.simulator.actions, start=self.first_action)


class Outcome(NamedTuple):
    """What one step shows, a row an episode. The flags stay set once they are."""

    observations: NDArray[Any]
    rewards: Values
    terminated: Flags
    truncated: Flags
    """Cut short by the target's own time limit. Reaching the horizon need set neither flag."""


class Episodes(Protocol):
    """Episodes in lockstep. They show observations, rewards and termination alone."""

    @property
    def observations(self) -> NDArray[Any]:
        """The current observations, shrunk. A step makes a new array."""

    def step(self, actions: Indices) -> Outcome:
        """Ask for actions. An episode that is over pays 0 and keeps its last observation."""

    def keep(self, rows: Indices) -> None:
        """Abandon all episodes but these, which become rows 0, 1, …"""


@dataclass(frozen=True, eq=False)
class Truth:
    """A target's exact dynamics. For scoring alone.

    Asked for a in state s at step h, it carries out a′ with probability

        ξ(a′ | h, s, a) = (1 − slip_chance[h, s])·1[a′ = a] + slip_chance[h, s]·slips[h, s, a′]

    Its starts are equally likely.
    """

    simulator: Simulator
    eta: float
    slip_chance: Values
    """[horizon, states], at most `eta`."""
    slips: Values
    """[horizon, states, actions]; each row sums to 1."""


class DiscreteTask(Protocol):
    """A target. Data for a learner comes from `start` alone."""

    @property
    def task_spec(self) -> DiscreteTaskSpec:
        """All that a learner may know."""

    @property
    def truth(self) -> Truth | None:
        """The exact dynamics, where they are known."""

    def start(self, count: int, rng: np.random.Generator, preprocessor: Preprocessor) -> Episodes:
        """Begin up to `task_spec.lockstep` episodes. This may end those last started."""

    def true_states(self, episodes: Episodes) -> Indices:
        """Return the current states. For scoring alone, and only where there is a `truth`."""

    def randomised(self, rng: np.random.Generator) -> "DiscreteTask":
        """Return a target with the same `task_spec`, and a new perturbation and observation code.

        Only where the settings are `randomisable`.
        """
