"""Grounded PA-SF's policy: its actor sees how hand and objects relate, or is the pusher."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor

from blockrl.algorithms.core.policy import Memory
from blockrl.algorithms.goal.networks.actor_critic import Actor
from blockrl.algorithms.goal.networks.spatial_softmax import SpatialSoftmaxEncoder
from blockrl.algorithms.goal.policy import Exploration, GoalPolicy
from blockrl.algorithms.pasf_grounded.control.relations import Detours, Relations

LAW_LOG_STD = -0.5
"""Of the noise with which a control law explores."""


class GroundedActor(Actor):
    """A pusher that has been fitted takes the layers' place."""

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
        return pushes, torch.full_like(pushes, LAW_LOG_STD)


class GroundedPolicy(GoalPolicy):
    """Under the pusher it tracks the objects, since the arm often hides them."""

    actor: GroundedActor

    @property
    def remembered(self) -> int:
        """How many earlier latents it keeps."""
        return max(super().remembered, int(self.actor.relations.pusher.fitted))

    def exploration(self, rng: np.random.Generator, steps: int, count: int) -> Exploration:
        """Return what makes it probe the objects now and then."""
        return Detours(self.actor.relations, rng, steps, count)

    def _new_actor(self, kind: Callable[..., Actor] = GroundedActor) -> Actor:
        return super()._new_actor(partial(kind, objects=self.description["related_objects"]))

    def _latents(self, frames: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
        relations = self.actor.relations
        if not relations.pusher.fitted:
            return super()._latents(frames, memory)
        encoder = cast(SpatialSoftmaxEncoder, self.encoder)
        seen, keypoint_std = encoder.with_keypoint_std(frames, len(relations.found))
        hands, earlier = seen[:, : relations.axes], memory["earlier_latents"][:, 0]
        places = relations.pusher.track(
            hands, relations.places(earlier), relations.places(seen), keypoint_std
        )
        return seen, torch.cat([hands, (places * relations.found[:, None]).flatten(1)], dim=1)
