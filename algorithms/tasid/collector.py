"""TASID's two requests: transitions at one step, and episodes that test a supposed start."""

from functools import cached_property, partial

import numpy as np
import torch

from blockrl.algorithms.core.policy import Arrays, Memory
from blockrl.algorithms.discrete.collector import DiscreteCollector, batches, follow, join
from blockrl.algorithms.discrete.rollouts import play
from blockrl.algorithms.tasid.policy import TASIDPolicy
from blockrl.algorithms.tasid.settings import TASIDSettings
from blockrl.envs.discrete.contract import Flags, Indices


class TASIDCollector(DiscreteCollector[TASIDSettings]):
    """Keeps two observations an episode at most, whatever the horizon."""

    def transitions(
        self, policy: TASIDPolicy, rng: np.random.Generator, count: int, step: int
    ) -> Arrays:
        """Follow the policy for `step` steps, then take a uniform action.

        Returns:
            `pairs`, x and x′ joined on their last axis; `actions`; and the decoded `states` at x.
            Only episodes that are still running at x′ have a row.
        """
        sizes = [rows.stop - rows.start for rows in batches(count, self.task.task_spec.lockstep)]
        parts = [self._roll_in(policy, rng, size, step) for size in sizes]
        env_steps = sum(part["env_steps"] for part in parts)
        return join(parts, "pairs", "actions", "states") | {
            "episodes": count,
            "env_steps": env_steps,
        }

    def trials(self, policy: TASIDPolicy, rng: np.random.Generator, count: int) -> Arrays:
        """Play whole episodes, and return each one's cluster and its sum of rewards."""
        clusters, returns, env_steps = np.empty(count, dtype=np.int64), np.zeros(count), 0
        for rows in batches(count, self.task.task_spec.lockstep):
            episodes = self.start(policy, rng, rows.stop - rows.start)
            for step in follow(policy, episodes):
                clusters[rows] = step.memory["cluster"]
                returns[rows] += step.outcome.rewards
                env_steps += int(step.running.sum())
        return {"clusters": clusters, "returns": returns, "episodes": count, "env_steps": env_steps}

    @cached_property
    def _abandoned(self) -> Flags:
        """Where the decoder has no choice left to make, [horizon, states]."""
        abandoned = self.task.task_spec.simulator.settled() & self.settings.skip_settled
        # Clustering needs the first step of every episode.
        abandoned[0] = False
        return abandoned

    def _roll_in(
        self, policy: TASIDPolicy, rng: np.random.Generator, count: int, last: int
    ) -> Arrays:
        def choose(scores: torch.Tensor, memory: Memory) -> Indices:
            probs = 1 if memory["step"][0] == last else memory["noise"].numpy()
            at_random, actions = rng.random(len(scores)) < probs, scores.numpy().argmax(axis=1)
            actions[at_random] = rng.integers(policy.actions, size=at_random.sum())
            return actions

        def follows(step: int, memory: Memory) -> Flags:
            followed: Flags = ~self._abandoned[step][memory["state"].numpy()]
            return followed

        episodes, env_steps, ended_at = self.start(policy, rng, count), 0, -1
        # Half of the episodes have no noise, so that the policy's own states always come up.
        noise = torch.from_numpy(self.settings.roll_in_noise * (np.arange(count) % 2))
        first, act = (
            policy.blank_memory(count) | {"noise": noise},
            partial(policy.step, choose=choose),
        )
        for step in play(episodes, last + 1, act, first, follows):
            env_steps, ended_at = env_steps + len(step.actions), ended_at + 1
        (actions, outcome, _, memory) = step
        pairs = np.concatenate([memory["previous"].numpy(), outcome.observations], axis=-1)
        data = {"pairs": pairs, "actions": actions, "states": memory["state"].numpy()}
        running = ~(outcome.terminated | outcome.truncated) & (ended_at == last)
        return {name: array[running] for name, array in data.items()} | {"env_steps": env_steps}
