"""SAC on steps whose goals are relabelled with ones that were achieved later."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.core.policy import Arrays, Memory
from blockrl.algorithms.core.updates.objective import POLICY, Batch, Objective
from blockrl.algorithms.goal.control.sac import SAC
from blockrl.algorithms.goal.networks.actor_critic import Actor
from blockrl.algorithms.sac_her.settings import SACHERSettings
from blockrl.algorithms.state_goal.collector import StateCollector
from blockrl.algorithms.state_goal.method import state_method
from blockrl.algorithms.state_goal.policy import StatePolicy, spaces_of
from blockrl.algorithms.state_goal.trainer import StateTrainer
from blockrl.envs.goal.contract import GoalTaskSpec
from blockrl.envs.goal.rollouts import Rollout

_FUTURES = 16
"""Later steps that each step may take its goal from. Only a runner can ask for their rewards."""


class ActorPolicy(StatePolicy):
    """An actor on the standardised state and the way to the goal."""

    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__(description)
        goal, rest = self.layout.goal_size, self.layout.state_size - self.layout.goal_size
        self.actor = Actor(goal, description["hidden"], self.action_size, True, rest)

    def parts(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Return the achieved goals and the rest of the states, standardised."""
        seen, size = self.standardise(states), self.layout.goal_size
        return seen[..., -size:], seen[..., :-size]

    def step(
        self, states: Tensor, goals: Tensor, memory: Memory, noise: Tensor | None = None
    ) -> tuple[Tensor, Memory]:
        """Return the mean actions, or with `noise` samples."""
        achieved, rest = self.parts(states)
        seen = self.actor.states(achieved, self.standardise(goals), rest)
        return (self.actor(seen) if noise is None else self.actor.sample(seen, noise)[0]), memory


class HindsightCollector(StateCollector):
    """Adds to each step's vector whether it goes on, its reward, and its hindsight choices."""

    def batch(self, rollout: Rollout, rng: np.random.Generator) -> Arrays:
        """Return rows of [vector, continues, own reward, future rewards, steps to those]."""
        size, vectors = int(np.prod(self.task.task_spec.layout.proprio[-1].shape)), rollout.proprio
        extras = np.zeros((*vectors.shape[:2], 2 + 2 * _FUTURES), np.float32)
        for row, length in enumerate(rollout.lengths):
            achieved, desired = np.split(vectors[row, : length + 1, -2 * size :], 2, axis=-1)
            steps = np.arange(length)[:, None]
            later = rng.integers(steps + 1, length + 1, (length, _FUTURES))
            goals = np.concatenate([desired[:-1, None], achieved[later]], axis=1)
            rewards = self.task.rewards(np.repeat(achieved[1:, None], 1 + _FUTURES, 1), goals)
            continues = (steps < length - 1) | ~rollout.terminated[row]
            extras[row, :length] = np.concatenate([continues, rewards, later - steps], axis=1)
        return super().batch(rollout, rng) | {"vectors": np.concatenate([vectors, extras], axis=2)}


class HindsightTrainer(StateTrainer[SACHERSettings]):
    """Trains the actor, its critics and the temperature."""

    policy: ActorPolicy

    def __init__(
        self, settings: SACHERSettings, task_spec: GoalTaskSpec, device: torch.device
    ) -> None:
        width = task_spec.layout.proprio_size + 2 + 2 * _FUTURES
        super().__init__(settings, task_spec, device, width)
        self.policy = ActorPolicy({**spaces_of(task_spec), "hidden": list(settings.hidden)})
        self.sac = SAC(self.policy.to(device).actor, self.policy.action_size, settings).to(device)
        self.optimizer = self.adam((self.sac.parameters(), settings.lr), name=POLICY)

    def fit(self, updates: int) -> Metrics:
        """Take so many of SAC's updates."""
        sac, rows = self.sac, self.rows(self.settings.batch_size)
        objective = Objective(
            self.optimizer, lambda batch: sac(batch, self.noise), sac.loss, after=sac.update_target
        )
        return self.train_on_draws(objective, updates, rows, self._draw)

    def _draw(self, count: int) -> Batch:
        policy, buffer, noise = self.policy, self.buffer, self.noise
        slots = buffer.draw_steps(buffer.deal(count), noise)
        stored, width = buffer.frames.index_select(0, slots), policy.layout.proprio_size
        vectors, continues, rewards, ahead = stored.split([width, 1, 1 + _FUTURES, _FUTURES], 1)
        choices = torch.randint(_FUTURES, (count, 1), generator=noise, device=self.device)
        relabelled = torch.rand((count, 1), generator=noise, device=self.device)
        relabelled = relabelled < self.settings.future_goals
        states, own_goals = policy.split(vectors)
        futures = self.states(slots + ahead.gather(1, choices)[:, 0].long())
        goals = torch.where(relabelled, futures[:, -policy.layout.goal_size :], own_goals)
        now, after = policy.parts(states), policy.parts(self.states(slots + 1))
        return {
            "latents": now[0],
            "context": now[1],
            "actions": buffer.actions.index_select(0, slots),
            "rewards": rewards.gather(1, (1 + choices) * relabelled)[:, 0],
            # An episode that ended at its own goal need not have ended under another.
            "continues": continues.maximum(relabelled)[:, 0],
            "next_latents": after[0],
            "next_context": after[1],
            "goals": policy.standardise(goals),
        }


METHOD = state_method(SACHERSettings, HindsightTrainer, ActorPolicy, HindsightCollector)
