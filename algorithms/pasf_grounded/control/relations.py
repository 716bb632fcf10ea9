"""Where a hand is against its objects, for latents that hold one an action, then two an object."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from blockrl.algorithms.pasf_grounded.control.pushing import Pusher

_HOLD = 4
_RANDOM = 0.1
_GAIN = 3.0
_WIDER = 1.5


class Relations(nn.Module):
    """What decides a push: which way each object has to go, and on which side of it the hand is.

    Both are nearly unit vectors, so that a controller sees a near miss as clearly as a far one.
    Until an object is `found`, both are 0.
    """

    def __init__(self, axes: int, objects: int) -> None:
        super().__init__()
        self.axes, self.size = axes, objects * (axes + 2)
        self.pusher = Pusher(axes)
        self.found = nn.Buffer(torch.zeros(objects))
        self.contact = nn.Buffer(torch.zeros(3, axes))
        """Weights and then a bias, from an object's latents to those of a hand that moves it."""
        self.spread = nn.Buffer(torch.zeros(axes, axes))
        """Times normal noise: how such hands scatter about that."""
        self.probing = nn.Buffer(torch.zeros(()))
        """The share of exploring steps in which the hand is steered to such a place."""
        self.objects = 0

    def find(self, objects: int) -> None:
        """Take so many objects for found."""
        self.found.zero_()[:objects], self.objects = 1, objects

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        super()._load_from_state_dict(state, prefix, *rest)
        self.objects = int(state[f"{prefix}found"].sum())

    def forward(self, latents: Tensor, goals: Tensor) -> Tensor:
        """Return [batch, size]."""
        sides, ways = self.reaches(latents), self.places(goals - latents)
        both = torch.cat([3 * _softly_unit(sides, 0.3), 2 * _softly_unit(ways, 0.2)], dim=-1)
        return (both * self.found[:, None]).flatten(1)

    def pushes(self, latents: Tensor, goals: Tensor) -> Tensor:
        """Return what the `pusher` would do, before the tanh."""
        hands = latents[:, : self.axes], goals[:, : self.axes]
        actions: Tensor = self.pusher(*hands, self.places(latents), self.places(goals), self.found)
        return actions

    def places(self, latents: Tensor) -> Tensor:
        """Return the objects' part, […, objects, 2]."""
        return latents[..., self.axes :][..., : 2 * len(self.found)].unflatten(
            -1, (len(self.found), 2)
        )

    def scale(self) -> Tensor:
        """Return how far the hand's latents move for a unit of an object's."""
        return (self.contact[:2].square().sum() / 2).sqrt().clamp(min=0.1)

    def reaches(self, latents: Tensor) -> Tensor:
        """Return how far the hand must go to reach each object, […, objects, axes]."""
        touching = self.places(latents) @ self.contact[:2] + self.contact[2]
        return touching - latents[..., None, : self.axes]


class Detours:
    """Takes a few exploring steps at a time from a policy: to act at random, or to probe an object.

    A controller soon learns that touching an object at random does more harm than good. Left to
    itself, it would then never learn to push.
    """

    def __init__(
        self, relations: Relations, rng: np.random.Generator, steps: int, count: int
    ) -> None:
        self._relations, shape = relations, (steps // _HOLD + 1, count)
        self._luck, self._which = torch.tensor(rng.random((2, *shape, 1), np.float32))
        self._random = torch.tensor(2 * rng.random((*shape, relations.axes), np.float32) - 1)
        self._offsets = torch.tensor(rng.standard_normal(self._random.shape, np.float32))

    def __call__(self, step: int, latents: Tensor, actions: Tensor) -> Tensor:
        """Return the actions to take in place of the policy's."""
        relations, turn = self._relations, step // _HOLD
        if found := relations.objects:
            which = (found * self._which[turn]).long()[..., None]
            reach = relations.reaches(latents).take_along_dim(which, dim=1)[:, 0]
            probes = _GAIN * (reach + _WIDER * self._offsets[turn] @ relations.spread)
            actions = torch.where(
                self._luck[turn] < relations.probing, probes.clamp(-1, 1), actions
            )
        return torch.where(self._luck[turn] > 1 - _RANDOM, self._random[turn], actions)


def _softly_unit(vectors: Tensor, length: float) -> Tensor:
    unit: Tensor = vectors / (vectors.square().sum(-1, keepdim=True).sqrt() + length)
    return unit
