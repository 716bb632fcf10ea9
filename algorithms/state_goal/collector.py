"""Rollouts towards the environment's own goals."""

from collections.abc import Callable

import numpy as np
import torch

from blockrl.algorithms.core.collector import Collector, Manner
from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.goal.rollout.behaviours import padded
from blockrl.algorithms.goal.rollout.collector import draw_seeds, episodes_in
from blockrl.algorithms.state_goal.policy import StatePolicy
from blockrl.algorithms.state_goal.settings import StateSettings
from blockrl.envs.goal.contract import GoalEpisodes
from blockrl.envs.goal.rollouts import Actions, Behaviour, Controller, Rollout, play, replaying
from blockrl.envs.state_goal.task import DOMAIN, StateGoalTask

LOCKSTEP = 8
"""The most episodes in a request. A planner's activations for so many stay in a CPU's cache."""


def steering(
    policy: StatePolicy,
    count: int,
    noise: Actions | None = None,
    overrides: Actions | None = None,
) -> Behaviour:
    """Return the behaviour that steers `count` episodes to their own goals.

    Args:
        policy: Who acts. It gets all `count` rows, so that it rounds alike on every machine.
        count: The episodes of the whole request.
        noise: Standard normal, [steps, count, axes]. With it, the policy explores.
        overrides: Of that shape. Actions that replace the policy's, and NaN where none does.
    """

    def behaviour(rows: slice, episodes: GoalEpisodes) -> Controller:
        memory = policy.blank_memory(count)

        def control(step: int) -> Actions:
            nonlocal memory
            seen = policy.split(padded(episodes.proprio, rows, count))
            drawn = None if noise is None else torch.from_numpy(noise[step])
            actions, memory = policy.step(*seen, memory, drawn)
            own = actions.numpy()
            given = own if overrides is None else overrides[step]
            return np.where(np.isnan(given), own, given)[rows]

        return control

    return behaviour


def bursts(
    rng: np.random.Generator, shape: tuple[int, int, int], chance: float, hold: int
) -> Actions:
    """Return uniform actions that begin with this chance and last up to `hold` steps, else NaN."""
    actions = np.full(shape, np.nan, np.float32)
    for step in range(shape[0]):
        for row in np.flatnonzero(np.isnan(actions[step, :, 0]) & (rng.random(shape[1]) < chance)):
            actions[step : step + rng.integers(hold) + 1, row] = rng.uniform(-1, 1, shape[2])
    return actions


class StateCollector(Collector[StateSettings, StateGoalTask]):
    """What a request has for the learner is under `batches`."""

    def explore(
        self, policy: StatePolicy, rng: np.random.Generator, count: int, manner: Manner
    ) -> Arrays:
        """Play so many episodes for the learner."""
        rollout = self._play(policy, rng, draw_seeds(rng, count), manner)
        if self.played is not None:
            self.played += episodes_in(rollout, self.task.task_spec)
        steps = int(rollout.lengths.sum())
        return {"batches": [self.batch(rollout, rng)], "episodes": count, "env_steps": steps}

    def sample(
        self, policy: StatePolicy, rng: np.random.Generator, count: int, manner: Manner
    ) -> Arrays:
        """Play whole episodes, for `played`."""
        for size in request_sizes(count):
            self.explore(policy, rng, size, manner)
        return {}

    def evaluate(
        self, policy: StatePolicy, rng: np.random.Generator, seeds: list[int], manner: Manner | None
    ) -> Arrays:
        """Return how the episodes end. With no manner, nothing is done."""
        return self._play(policy, rng, seeds, manner).outcome()

    def batch(self, rollout: Rollout, rng: np.random.Generator) -> Arrays:
        """Return what the learner gets of these episodes."""
        return {"vectors": rollout.proprio, "actions": rollout.actions, "lengths": rollout.lengths}

    def _play(
        self, policy: StatePolicy, rng: np.random.Generator, seeds: list[int], manner: Manner | None
    ) -> Rollout:
        task_spec, settings, count = self.task.task_spec, self.settings, len(seeds)
        shape = task_spec.horizon, count, policy.action_size
        behaviours: dict[Manner | None, Callable[[], Behaviour]] = {
            None: lambda: replaying(np.tile(task_spec.still(), (count, shape[0], 1))),
            "random": lambda: replaying(bursts(rng, shape, 1, settings.warmup_hold).swapaxes(0, 1)),
            "greedy": lambda: steering(policy, count),
            "exploring": lambda: steering(
                policy,
                count,
                rng.standard_normal(shape, np.float32),
                bursts(rng, shape, settings.burst_chance, settings.warmup_hold),
            ),
        }
        return play(self.task, DOMAIN, seeds, behaviours[manner](), task_spec.horizon)


def request_sizes(episodes: int) -> list[int]:
    """Cut a number of episodes into requests."""
    return [min(LOCKSTEP, episodes - done) for done in range(0, episodes, LOCKSTEP)]
