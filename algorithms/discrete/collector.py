"""Rollouts and scoring in a discrete target."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from blockrl.algorithms.core.collector import Collector
from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.discrete.policy import DiscretePolicy, Memory
from blockrl.algorithms.discrete.settings import DiscreteSettings
from blockrl.envs.discrete.contract import DiscreteTask, Episodes, Indices, Outcome
from blockrl.envs.discrete.planning import ReferenceValues, reference_values
from blockrl.envs.discrete.success import Success

S = TypeVar("S", bound=DiscreteSettings)

Choose = Callable[[Tensor, Memory], Indices]
"""Picks actions, given a policy's scores and its memory with this step's changes."""


def greedy(scores: Tensor, memory: Memory) -> Indices:
    """Return the policy's own choice."""
    return scores.numpy().argmax(axis=1)


class DiscreteCollector(Collector[S, DiscreteTask]):
    """A method adds requests that call `rollout`. Only `score` reads the truth."""

    def rollout(
        self,
        policy: DiscretePolicy,
        rng: np.random.Generator,
        count: int,
        choose: Choose = greedy,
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
        lengths = np.ones(count, dtype=np.int64)
        terminated = np.zeros(count, dtype=bool)
        for rows in batches(count, task.task_spec.lockstep):
            episodes = task.start(rows.stop - rows.start, rng, preprocessor)
            observations[rows, 0] = episodes.observations
            for step, (asked, outcome) in enumerate(play(policy, episodes, choose)):
                observations[rows, step + 1] = outcome.observations
                actions[rows, step] = asked * (step < lengths[rows])
                rewards[rows, step] = outcome.rewards
                lengths[rows] += ~(outcome.terminated | outcome.truncated)
            observations[rows, step + 2 :] = outcome.observations[:, None]
            terminated[rows] = outcome.terminated
        lengths = np.minimum(lengths, horizon)
        return {
            "observations": observations,
            "actions": actions,
            "rewards": rewards,
            "lengths": lengths,
            "terminated": terminated,
            "episodes": count,
            "env_steps": int(lengths.sum()),
        }

    def score(self, policy: DiscretePolicy, rng: np.random.Generator, count: int) -> Arrays:
        """Return `returns`, unbiased estimates, any `successes` and any `reference_values`."""
        exact, success = self._reference_values, self._success
        returns, successes = np.full(count, exact.robust if exact else 0.0), np.zeros(count, bool)
        for rows in batches(count, self.task.task_spec.lockstep):
            episodes = self.task.start(rows.stop - rows.start, rng, policy.preprocessor)
            states, over = (
                self.task.true_states(episodes) if exact else None,
                successes[rows].copy(),
            )
            for step, (actions, outcome) in enumerate(play(policy, episodes)):
                successes[rows] |= success(step, outcome.rewards, outcome.terminated & ~over)
                over = outcome.terminated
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
            for actions in rng.integers(policy.actions, size=(policy.horizon, size)):
                returns[rows] += episodes.step(actions).rewards
        return {"returns": returns}

    @cached_property
    def _reference_values(self) -> ReferenceValues | None:
        truth = self.task.truth
        return None if truth is None else reference_values(truth)

    @cached_property
    def _success(self) -> Success:
        return Success(self.task.task_spec.simulator)


def play(
    policy: DiscretePolicy, episodes: Episodes, choose: Choose = greedy
) -> Iterator[tuple[Indices, Outcome]]:
    """Yield each step's actions and outcome, until the horizon or the end of every episode."""
    memory = policy.blank_memory(len(episodes.observations))
    for _ in range(policy.horizon):
        scores, changes = policy.forward(torch.from_numpy(episodes.observations), memory)
        actions = choose(scores, memory | changes)
        memory = policy.remember(memory, changes, torch.from_numpy(actions))
        outcome = episodes.step(actions)
        yield actions, outcome
        if (outcome.terminated | outcome.truncated).all():
            return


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
