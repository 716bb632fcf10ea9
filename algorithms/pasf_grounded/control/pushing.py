"""A scripted baseline: go round an object to the side away from its goal, and press.

Each is taken for a disc that slides in a plane. All is measured in the hand's latents.
"""

from typing import Any

import torch
from torch import Tensor, nn

from blockrl.algorithms.pasf_grounded.control.geometry import length, trust_in

CLEAR = 1.45
"""The radius of the way round an object, over that at which the hand touches it."""
_AIMED, _ASKEW = 0.97, 0.75
"""Cosines of the hand's angle from the right side, at which it presses fully, and not at all."""
_STEERING = 1.8
_SLACK, _DEEPEST = 0.2, 0.7
"""How far the hand presses beyond what is left of the way, and at most."""
_ARRIVED = 0.25
_DETOUR = 0.3
"""What the way to an object counts against its own distance, in the choice between objects."""
_SUNK = 0.85
"""How near the hand is taken to come to the middle of an object that it pushes unseen."""
_LEANING = 0.3
"""What counts of a gap in height, up to a radius. One camera shows it poorly, and a hand that
presses on the table in earnest hardly slides."""
_GAIN, _SATURATED = 3.0, 0.97


class Pusher(nn.Module):
    """Lengths in the plane are in units of `radius`."""

    def __init__(self, axes: int) -> None:
        super().__init__()
        self.centre = nn.Buffer(torch.zeros(3, axes))
        """Weights and then a bias, from an object's latents to those of a hand in its middle."""
        self.plane = nn.Buffer(torch.zeros(axes, 2))
        """Orthonormal axes of the plane."""
        self.radius = nn.Buffer(torch.zeros(()))
        """How far from its middle the hand touches an object."""
        self.usual_std = nn.Buffer(torch.ones(()))
        """Of an object's heat map."""
        self.fitted = False

    def fit(self, centre: Tensor, plane: Tensor, radius: Tensor) -> None:
        """Take these measures. A radius of 0 undoes a fit."""
        for own, given in ((self.centre, centre), (self.plane, plane), (self.radius, radius)):
            own.copy_(given)
        self.fitted = bool(radius > 0)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        super()._load_from_state_dict(state, prefix, *rest)
        self.fitted = bool(state[f"{prefix}radius"] > 0)

    def track(self, hands: Tensor, earlier: Tensor, seen: Tensor, keypoint_std: Tensor) -> Tensor:
        """Return the objects' latents. A hidden one stays where it was, or where the hand puts it.

        Args:
            hands: [batch, axes].
            earlier: What this returned a step ago, [batch, objects, 2].
            seen: The encoder's now.
            keypoint_std: Its own about each, [batch, objects].
        """
        sides = (earlier @ self.centre[:2] + self.centre[2] - hands[:, None]) @ self.plane
        apart = length(sides)
        shoves = sides / apart * (_SUNK * self.radius - apart).clamp(min=0)
        (a, b), (c, d) = (row.unbind() for row in (self.centre[:2] @ self.plane).unbind())
        inverse = torch.stack([torch.stack([d, -b]), torch.stack([-c, a])]) / (a * d - b * c)
        trust = trust_in(keypoint_std, self.usual_std)
        expected = earlier + shoves @ inverse
        return expected + trust[..., None] * (seen - expected)

    def forward(
        self, hands: Tensor, hand_goals: Tensor, places: Tensor, goals: Tensor, found: Tensor
    ) -> Tensor:
        """Return the actions before their tanh, [batch, axes].

        Args:
            hands: [batch, axes].
            hand_goals: Where it goes once every object has arrived.
            places: The objects' latents, [batch, objects, 2].
            goals: Theirs.
            found: 1 for each object that there is.
        """
        unit = self.plane / self.radius
        middles = places @ self.centre[:2] + self.centre[2]
        sides, ways = (hands[:, None] - middles) @ unit, (goals - places) @ self.centre[:2] @ unit
        left = length(ways)
        behind = -ways / left
        pushes = _round(sides, behind, left)

        waiting = (left > _ARRIVED).float() * found[:, None]
        urgency = left.clamp(max=1) - _DETOUR * length(sides - behind) + 100 * waiting
        chosen = waiting * (urgency == urgency.amax(1, keepdim=True))
        resting = 1 - chosen.amax(1)
        move = (chosen * pushes).sum(1) + resting * ((hand_goals - hands) @ unit)
        move = move / (length(move) / CLEAR).clamp(min=1)
        move = move + (_aside(sides, move[:, None]) * (found[:, None] - chosen)).sum(1)

        height = (chosen * middles).sum(1) + resting * hand_goals - hands
        height = height - height @ self.plane @ self.plane.T
        height = height * (1 - (1 - _LEANING) * (self.radius / length(height)).clamp(max=1))
        actions = _GAIN * (self.radius * move @ self.plane.T + height)
        return (actions / (actions.abs().amax(1, keepdim=True) / _SATURATED).clamp(min=1)).atanh()


def _round(sides: Tensor, behind: Tensor, left: Tensor) -> Tensor:
    """Return the move of a hand at `sides` of an object, which is pushed from `behind`."""
    apart = length(sides)
    outward = sides / apart
    aim = (outward * behind).sum(-1, keepdim=True)
    pressing = ((aim - _ASKEW) / (_AIMED - _ASKEW)).clamp(0, 1)
    inward = (apart - CLEAR + pressing * (CLEAR - 1)) * outward
    sideways = (_STEERING * length(behind - outward)).clamp(max=CLEAR) * _across(outward, behind)
    return sideways - inward - pressing * (left + _SLACK).clamp(max=_DEEPEST) * behind


def _aside(sides: Tensor, move: Tensor) -> Tensor:
    """Return what turns a move that would hit an object into one along its rim."""
    apart = length(sides)
    outward = sides / apart
    excess = (-(move * outward).sum(-1, keepdim=True) - (apart - CLEAR).clamp(min=0)).clamp(min=0)
    return excess * (outward + _across(outward, move))


def _across(units: Tensor, towards: Tensor) -> Tensor:
    """Return the units turned by a right angle, to the side of `towards`."""
    turned = torch.cat([-units[..., 1:], units[..., :1]], dim=-1)
    return torch.where((turned * towards).sum(-1, keepdim=True) < 0, -turned, turned)
