"""Grounded PA-SF's policy. It plans, and it holds still when it cannot see."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from blockrl.algorithms.core.policy import Memory
from blockrl.algorithms.goal.export import LOST
from blockrl.algorithms.goal.networks.actor_critic import Actor, mlp
from blockrl.algorithms.goal.networks.spatial_softmax import Reading, SpatialSoftmaxEncoder
from blockrl.algorithms.goal.policy import Exploration, GoalPolicy
from blockrl.algorithms.pasf_grounded.control.geometry import length
from blockrl.algorithms.pasf_grounded.control.planner import Planner
from blockrl.algorithms.pasf_grounded.control.relations import Detours, Relations
from blockrl.envs.goal.scaling import unscale_actions

_PUSHER_LOG_STD = -0.5
_UNTRAINED_LOG_ERROR = -2.0


class GroundedActor(Actor):
    """The baselines' actor. A pusher that has been fitted takes the layers' place."""

    def __init__(
        self,
        latent_size: int,
        hidden: Sequence[int],
        action_size: int,
        relative_goal: bool,
        context_size: int,
        objects: int,
    ) -> None:
        relations = Relations(action_size, objects)
        extra = relations.size + context_size
        super().__init__(latent_size, hidden, action_size, relative_goal, extra)
        self.relations = relations

    def states(self, latents: Tensor, goals: Tensor, context: Tensor | None = None) -> Tensor:
        """Return the usual states, with the relations before any context."""
        related = self.relations(latents, goals)
        extra = related if context is None else torch.cat([related, context], dim=-1)
        return super().states(latents, goals, extra)

    def _gaussian(self, states: Tensor) -> tuple[Tensor, Tensor]:
        if not self.relations.pusher.fitted:
            return super()._gaussian(states)
        latents, second = states[:, : 2 * self.latent_size].chunk(2, dim=-1)
        pushes = self.relations.pushes(latents, second + latents * self.relative_goal)
        return pushes, torch.full_like(pushes, _PUSHER_LOG_STD)


class GroundedPolicy(GoalPolicy):
    """The actor acts wherever there is no planner that has been fitted."""

    actor: GroundedActor
    encoder: SpatialSoftmaxEncoder

    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__(description)
        if planning := description.get("planner"):
            size = self.actor.latent_size + self.layout.proprio_size
            self.planner = Planner(planning, size, self.actor.relations)
        self.can_be_lost = "lost_above" in description
        if self.can_be_lost:
            self.log_error = mlp(self.encoder.evidence_size, [128, 128], 1)
            """How far off the encoder's reading of the robot is likely to be."""
            nn.init.constant_(self.log_error.get_parameter("4.bias"), _UNTRAINED_LOG_ERROR)
        still = unscale_actions(0.0, description["action_low"], description["action_high"])
        self.still = nn.Buffer(torch.tensor(still), persistent=False)

    @property
    def plans(self) -> bool:
        """Whether the planner acts."""
        return hasattr(self, "planner") and self.planner.fitted

    @property
    def remembered(self) -> int:
        """How many earlier latents the actor keeps."""
        return max(super().remembered, int(self.actor.relations.pusher.fitted))

    def exploration(self, rng: np.random.Generator, steps: int, count: int) -> Exploration:
        """Return what makes it probe the objects now and then."""
        return Detours(self.actor.relations, rng, steps, count)

    def adoptable(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return another run's networks, with any controller. What it measured is measured anew."""
        own, optional = dict(self.state_dict()), ("planner.model.", "log_error.")
        taken = {k: v for k, v in weights.items() if k.startswith(optional) and k in own}
        others = ("planner.", "log_error.", "actor.relations.")
        return own | taken | {k: v for k, v in weights.items() if not k.startswith(others)}

    def encode_goals(self, goals: Tensor) -> Tensor:
        """Return their latents, and then 1 for each in which the robot cannot be made out."""
        reading = self.encoder.read(goals)
        return torch.cat([reading.latents, self._blind(reading)[:, None].float()], dim=1)

    def blank_memory(self, count: int) -> Memory:
        """Return zeros for so many new episodes."""
        if not self.plans:
            return super().blank_memory(count)
        zeros = self.still.new_zeros
        watched = {"last_reading": zeros(count, self.actor.latent_size), "unseen": zeros(count)}
        return self.planner.blank_memory(count) | watched

    def step(
        self,
        frames: Tensor,
        proprio: Tensor,
        goals: Tensor,
        memory: Memory,
        noise: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Memory]:
        """As a goal policy's. With `noise` it explores, and is never lost."""
        reading, relations = self.encoder.read(frames), self.actor.relations
        lost, goals = self._blind(reading) | (goals[:, -1] > 0), goals[:, :-1]
        spreads = reading.keypoint_std[:, : len(relations.found)]
        if self.plans:
            latents, goals = (
                self.planner.rectified(relations, x) for x in (reading.latents, goals)
            )
            seen = torch.cat([latents, self.context.scaled(proprio)], dim=1)
            states = self.planner.track(relations, seen, spreads, memory)
            actions, later = self.planner(relations, states, goals, memory, noise)
            later |= self._watch_stream(reading.latents, memory)
            latents, lost = states[:, : goals.shape[1]], lost | (later["unseen"] > 1)
        else:
            both = reading.latents, self._tracked_by_pusher(reading.latents, spreads, memory)
            actions, latents, later = self._actor_step(*both, proprio, goals, memory, noise)
        lost = lost & (noise is None)
        actions = torch.where(lost[:, None], self.still, actions)
        if self.plans:
            later |= self.planner.remember(relations, states, actions, memory)
            # What a lost policy has read and planned is forgotten.
            later["started"] = later["started"] * ~lost
            later["plan"] = later["plan"] * ~lost[:, None, None]
        return actions, latents, later | ({LOST: lost} if self.can_be_lost else {})

    def _new_actor(self, kind: Callable[..., Actor] = GroundedActor) -> Actor:
        return super()._new_actor(partial(kind, objects=self.description["related_objects"]))

    def _blind(self, reading: Reading) -> Tensor:
        if (most := self.description.get("lost_above")) is None:
            return torch.zeros_like(reading.latents[:, 0], dtype=torch.bool)
        blind: Tensor = self.log_error(reading.evidence)[:, 0].exp() > most
        return blind

    def _watch_stream(self, latents: Tensor, memory: Memory) -> Memory:
        """Add up, in usual steps, the movement that is expected while frames stay the same."""
        own = slice(self.actor.relations.axes if self.actor.relations.objects else latents.shape[1])
        expected = (memory["expected_state"] - memory["last_state"])[:, own]
        steps = (length(expected) / length(self.planner.change[own]))[:, 0] * memory["started"]
        frozen = (latents - memory["last_reading"]).abs().amax(1) < 1e-6
        watching = self.description["lost_above"] is not None
        return {"last_reading": latents, "unseen": (memory["unseen"] + steps) * (frozen & watching)}

    def _tracked_by_pusher(self, seen: Tensor, keypoint_std: Tensor, memory: Memory) -> Tensor:
        relations = self.actor.relations
        if not relations.pusher.fitted:
            return seen
        hands, earlier = seen[:, : relations.axes], memory["earlier_latents"][:, 0]
        places = relations.pusher.track(
            hands, relations.places(earlier), relations.places(seen), keypoint_std
        )
        return torch.cat([hands, (places * relations.found[:, None]).flatten(1)], dim=1)
