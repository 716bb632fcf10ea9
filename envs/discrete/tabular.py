"""Targets that run on tables: in batches for the methods, and singly for Gymnasium."""

from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from blockrl.envs.common.errors import InputError
from blockrl.envs.discrete.contract import (
    DiscreteTaskSpec,
    Episodes,
    Flags,
    Indices,
    Outcome,
    Truth,
)
from blockrl.envs.discrete.observations import ObservationSpec, Preprocessor


class TabularTask:
    """A perturbed simulator that runs to its horizon. A subclass says what its states look like."""

    def __init__(self, truth: Truth, space: gymnasium.spaces.Box, lockstep: int) -> None:
        self.truth = truth
        self.space = space
        self.task_spec = DiscreteTaskSpec(truth.simulator, ObservationSpec.of(space), lockstep)

    def emit(self, step: int, states: Indices, rng: np.random.Generator) -> NDArray[Any]:
        """Return an observation of each state, after `step` steps."""
        raise NotImplementedError

    def look_alike_states(self) -> Flags:
        """Return the states with two successors that no observation tells apart."""
        return np.zeros(self.truth.simulator.states, dtype=bool)

    def start(
        self, count: int, rng: np.random.Generator, preprocessor: Preprocessor
    ) -> "TabularEpisodes":
        """Begin episodes."""
        return TabularEpisodes(self, count, rng, preprocessor)

    def true_states(self, episodes: Episodes) -> Indices:
        """Return the current states, for scoring."""
        assert isinstance(episodes, TabularEpisodes)
        return episodes.states


class TabularEpisodes:
    """Episodes in lockstep. Observations are drawn after every step, for those still kept."""

    def __init__(
        self, task: TabularTask, count: int, rng: np.random.Generator, preprocessor: Preprocessor
    ) -> None:
        self._task = task
        self._rng = rng
        self._preprocessor = preprocessor
        self._step = 0
        self.states: Indices = rng.choice(task.truth.simulator.starts, count)
        self.observations = preprocessor(task.emit(0, self.states, rng))

    def step(self, actions: Indices) -> Outcome:
        """Ask for actions."""
        truth, step, states = self._task.truth, self._step, self.states
        actions = perturb(truth, step, states, actions, self._rng)
        self._step += 1
        self.states = truth.simulator.successors[step][states, actions]
        self.observations = self._preprocessor(self._task.emit(self._step, self.states, self._rng))
        never = np.zeros(len(states), dtype=bool)
        rewards = truth.simulator.rewards[step][states, actions]
        return Outcome(self.observations, rewards, never, never)

    def keep(self, rows: Indices) -> None:
        """Abandon all episodes but these."""
        self.states, self.observations = self.states[rows], self.observations[rows]


class TabularEnv(gymnasium.Env[NDArray[Any], int]):
    """One episode at a time. `info["state"]` is the true state, which no method reads."""

    horizon_terminates: bool
    """Whether observations show the step, so that the horizon is an end and not a time limit."""

    def __init__(self, task: TabularTask) -> None:
        self.task = task
        self.simulator = task.task_spec.simulator
        self.observation_space = task.space
        self.action_space: gymnasium.Space[Any] = gymnasium.spaces.Discrete(self.simulator.actions)
        self._step = self.simulator.horizon
        self._states = np.array(self.simulator.starts[:1])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[Any], dict[str, Any]]:
        """Begin an episode."""
        super().reset(seed=seed)
        self._step, self._states = 0, self.np_random.choice(self.simulator.starts, 1)
        return self._observe()

    def step(self, action: int) -> tuple[NDArray[Any], float, bool, bool, dict[str, Any]]:
        """Ask for an action."""
        simulator, step = self.simulator, self._step
        if step == simulator.horizon:
            raise gymnasium.error.ResetNeeded("No episode is under way. Call reset() first.")
        if action not in range(simulator.actions):
            raise InputError(f"Action {action!r} is not one of 0 to {simulator.actions - 1}.")
        asked = np.array([action], dtype=np.int64).reshape(1)
        carried_out = perturb(self.task.truth, step, self._states, asked, self.np_random)
        reward = simulator.rewards[step, self._states[0], carried_out[0]]
        self._step, self._states = step + 1, simulator.successors[step][self._states, carried_out]
        observation, info = self._observe()
        last, ends = self._step == simulator.horizon, self.horizon_terminates
        return observation, float(reward), last and ends, last and not ends, info

    def _observe(self) -> tuple[NDArray[Any], dict[str, Any]]:
        observations = self.task.emit(self._step, self._states, self.np_random)
        return observations[0], {"state": int(self._states[0])}


def perturb(
    truth: Truth, step: int, states: Indices, actions: Indices, rng: np.random.Generator
) -> Indices:
    """Return the actions that the target carries out: a′ ~ ξ(· | step, state, action)."""
    slipped = np.flatnonzero(rng.random(len(states)) < truth.slip_chance[step][states])
    if not len(slipped):
        return actions
    thresholds = truth.slips[step][states[slipped], :-1].cumsum(axis=1)
    actions = actions.copy()
    actions[slipped] = (rng.random((len(slipped), 1)) >= thresholds).sum(axis=1)
    return actions


def draw_slips(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[np.float64]:
    """Return distributions over the last axis: uniform draws, normalised."""
    draws = rng.random(shape)
    slips: NDArray[np.float64] = draws / draws.sum(axis=-1, keepdims=True)
    return slips
