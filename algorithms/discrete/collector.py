"""Rollouts and scoring in a discrete target."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import torch

from blockrl.algorithms.core.collector import Collector, Manner
from blockrl.algorithms.core.policy import Arrays, Memory
from blockrl.algorithms.discrete.policy import Choose, DiscretePolicy
from blockrl.algorithms.discrete.rollouts import Step, Watched, play
from blockrl.algorithms.discrete.settings import DiscreteSettings
from blockrl.envs.discrete.contract import DiscreteTask, Episodes
from blockrl.envs.discrete.planning import ReferenceValues, reference_values
from blockrl.envs.discrete.success import Success

S = TypeVar("S", bound=DiscreteSettings)


class DiscreteCollector(Collector[S, DiscreteTask]):
    """A method adds requests that call `rollout`. Only `score` reads the truth."""

    def start(
        self,
        policy: DiscretePolicy,
        rng: np.random.Generator,
        count: int,
        task: DiscreteTask | None = None,
    ) -> Episodes:
        """Begin episodes for the learner, in this collector's task unless another is given."""
        task = task or self.task
        if self.played is None:
            return task.start(count, rng, policy.preprocessor)
        return Watched(task, count, rng, policy.preprocessor, self.played)

    def rollout(
        self,
        policy: DiscretePolicy,
        rng: np.random.Generator,
        count: int,
        choose: Choose | None = None,
        task: DiscreteTask | None = None,
    ) -> Arrays:
        """Play whole episodes, in this collector's task unless another is given.

        Returns:
            `observations` [count, horizon + 1, …], shrunk; `actions` and `rewards`
            [count, horizon]; `lengths` [count], the steps that each took, after which its last
            observation repeats and its actions and rewards are 0; `terminated` [count]; and the
            counts.
        """
        task, horizon, preprocessor = task or self.task, policy.horizon, policy.preprocessor
        observations = np.empty((count, horizon + 1, *preprocessor.shape), dtype=preprocessor.dtype)
        actions = np.zeros((count, horizon), dtype=np.int64)
        rewards = np.zeros((count, horizon), dtype=np.float32)
        lengths = np.zeros(count, dtype=np.int64)
        terminated = np.zeros(count, dtype=bool)
        for rows in batches(count, task.task_spec.lockstep):
            episodes = self.start(policy, rng, rows.stop - rows.start, task)
            observations[rows, 0] = episodes.observations
            for step, (asked, outcome, running, _) in enumerate(follow(policy, episodes, choose)):
                observations[rows, step + 1] = outcome.observations
                actions[rows, step] = asked * running
                rewards[rows, step] = outcome.rewards
                lengths[rows] += running
            observations[rows, step + 2 :] = outcome.observations[:, None]
            terminated[rows] = outcome.terminated
        return {
            "observations": observations,
            "actions": actions,
            "rewards": rewards,
            "lengths": lengths,
            "terminated": terminated,
            "episodes": count,
            "env_steps": int(lengths.sum()),
        }

    def sample(
        self, policy: DiscretePolicy, rng: np.random.Generator, count: int, manner: Manner
    ) -> Arrays:
        """Play whole episodes in the target."""
        with policy.exploring(rng) if manner == "exploring" else nullcontext() as choose:
            return self.rollout(policy, rng, count, uniform(rng) if manner == "random" else choose)

    def score(self, policy: DiscretePolicy, rng: np.random.Generator, count: int) -> Arrays:
        """Return `returns`, unbiased estimates, any `successes` and any `reference_values`."""
        exact, success = self._reference_values, self._success
        returns, successes = np.full(count, exact.robust if exact else 0.0), np.zeros(count, bool)
        for rows in batches(count, self.task.task_spec.lockstep):
            episodes = self.task.start(rows.stop - rows.start, rng, policy.preprocessor)
            states = self.task.true_states(episodes) if exact else None
            for step, (actions, outcome, running, _) in enumerate(follow(policy, episodes)):
                successes[rows] |= success(step, outcome.rewards, outcome.terminated & running)
                if exact:  # The mean of Σ_h Q^ρ(s_h, a_h) − V^ρ(s_h) is v^π − v^ρ.
                    returns[rows] += exact.advantages[step][states, actions]
                    states = self.task.true_states(episodes)
                else:
                    returns[rows] += outcome.rewards
        known = exact and {
            "robust_return": exact.robust,
            "nominal": exact.nominal,
            "blind": exact.blind,
            "random": exact.random,
        }
        return {"returns": returns, "reference_values": known} | (
            {"successes": successes} if success.is_defined else {}
        )

    def play_at_random(
        self, policy: DiscretePolicy, rng: np.random.Generator, count: int
    ) -> Arrays:
        """Return the `returns` of uniform actions."""
        returns = np.zeros(count)
        for rows in batches(count, self.task.task_spec.lockstep):
            episodes = self.task.start(size := rows.stop - rows.start, rng, policy.preprocessor)
            drawn = torch.from_numpy(rng.integers(policy.actions, size=(policy.horizon, size)))
            for step in play(episodes, policy.horizon, _take_next, {"actions": drawn}):
                returns[rows] += step.outcome.rewards
        return {"returns": returns}

    @cached_property
    def _reference_values(self) -> ReferenceValues | None:
        truth = self.task.truth
        return None if truth is None else reference_values(truth)

    @cached_property
    def _success(self) -> Success:
        return Success(self.task.task_spec.simulator)


def follow(
    policy: DiscretePolicy, episodes: Episodes, choose: Choose | None = None
) -> Iterator[Step]:
    """Yield the steps of a policy in episodes that have just begun, until all have ended."""
    memory = policy.blank_memory(len(episodes.observations))
    return play(episodes, policy.horizon, partial(policy.step, choose=choose), memory)


def uniform(rng: np.random.Generator) -> Choose:
    """Return the choice of any action."""
    return lambda scores, _: rng.integers(scores.shape[1], size=len(scores))


def _take_next(_: torch.Tensor, memory: Memory) -> tuple[torch.Tensor, Memory]:
    return memory["actions"][0], {"actions": memory["actions"][1:]}


def batches(count: int, limit: int) -> list[slice]:
    """Cut `count` rows into the fewest near-equal runs of at most `limit`."""
    parts = -(-count // limit)
    return [slice(count * i // parts, count * (i + 1) // parts) for i in range(parts)]


def request_sizes(count: int, lockstep: int, most_requests: int = 8) -> list[int]:
    """Split episodes among requests: a batch each, but no more requests than `most_requests`."""
    return [
        rows.stop - rows.start for rows in batches(count, max(lockstep, -(-count // most_requests)))
    ]


def join(results: Sequence[Arrays], *names: str) -> Arrays:
    """Return the named arrays of several requests, end to end."""
    return {name: np.concatenate([result[name] for result in results]) for name in names}
