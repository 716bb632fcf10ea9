"""The episode loop of every method for discrete targets."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from blockrl.algorithms.core.collector import Episode
from blockrl.algorithms.core.policy import Memory
from blockrl.envs.common.tally import STEPS, TALLY
from blockrl.envs.discrete.contract import DiscreteTask, Episodes, Flags, Indices, Outcome
from blockrl.envs.discrete.observations import Preprocessor


class Step(NamedTuple):
    """One step of episodes in lockstep."""

    actions: Indices
    outcome: Outcome
    running: Flags
    """Which of them took it."""
    memory: Memory


def play(
    episodes: Episodes,
    steps: int,
    act: Callable[[Tensor, Memory], tuple[Tensor, Memory]],
    memory: Memory,
    follows: Callable[[int, Memory], Flags] | None = None,
) -> Iterator[Step]:
    """Yield so many steps, or fewer if every episode ends.

    Args:
        episodes: They have just begun.
        steps: At most the horizon.
        act: As a policy's `step`.
        memory: Its first.
        follows: Says which episodes to go on with. The rest lose their rows, as do those that end.
    """
    running = np.ones(len(episodes.observations), dtype=bool)
    for step in range(steps):
        chosen, memory = act(torch.from_numpy(episodes.observations), memory)
        actions = chosen.numpy()
        if follows and len(rows := np.flatnonzero(running & follows(step, memory))) < len(running):
            episodes.keep(rows)
            memory = {name: value[rows] for name, value in memory.items()}
            actions, running = actions[rows], running[rows]
        if not running.any():
            return
        outcome = episodes.step(actions)
        TALLY.add(STEPS, int(running.sum()))
        yield Step(actions, outcome, running, memory)
        if not (running := ~(outcome.terminated | outcome.truncated)).any():
            return


class Watched:
    """Episodes that are also written down, with their observations as the target gives them."""

    def __init__(
        self,
        task: DiscreteTask,
        count: int,
        rng: np.random.Generator,
        preprocessor: Preprocessor,
        played: list[Episode],
    ) -> None:
        self._episodes = task.start(count, rng, _Unshrunk(preprocessor))
        self._shrink, self._first_action = preprocessor, task.task_spec.first_action
        self._played, self._places = played, len(played) + np.arange(count)
        self._running = np.ones(count, dtype=bool)
        played += [Episode([seen], [], [], False) for seen in self._episodes.observations]
        self.observations = preprocessor(self._episodes.observations)

    def step(self, actions: Indices) -> Outcome:
        """As `Episodes.step`."""
        outcome = self._episodes.step(actions)
        for row in np.flatnonzero(self._running):
            episode = self._played[self._places[row]]
            episode.observations.append(outcome.observations[row])
            episode.actions.append(int(actions[row]) + self._first_action)
            episode.rewards.append(float(outcome.rewards[row]))
            if outcome.terminated[row]:
                self._played[self._places[row]] = episode._replace(terminated=True)
        self._running = ~(outcome.terminated | outcome.truncated)
        self.observations = self._shrink(outcome.observations)
        return outcome._replace(observations=self.observations)

    def keep(self, rows: Indices) -> None:
        """As `Episodes.keep`."""
        self._episodes.keep(rows)
        self._places, self._running = self._places[rows], self._running[rows]
        self.observations = self.observations[rows]


class _Unshrunk(Preprocessor):
    def __init__(self, preprocessor: Preprocessor) -> None:
        self.spec = spec = preprocessor.spec
        self.shape, self.dtype = spec.shape, np.dtype(spec.dtype)

    def __call__(self, observations: NDArray[Any]) -> NDArray[Any]:
        return observations
