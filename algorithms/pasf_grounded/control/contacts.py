"""When objects move, and where the hand is then."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from blockrl.algorithms.goal.control.sac import euclidean
from blockrl.algorithms.goal.replay.buffer import EpisodeBuffer
from blockrl.algorithms.pasf_grounded.control.geometry import rectified
from blockrl.algorithms.pasf_grounded.segmentation.objects import visibility

_LEAST_MOVE = 0.06
_LASTING = 3
FEWEST = 8
"""Steps that move an object, below which nothing is fitted."""
_ROUNDS = 20
_FLAT = 0.1
"""The ridge on perspective, which a few contacts cannot tell from noise."""
_MOST_SLANT = 0.4
_LEADING = 1.2
"""Radii behind an object at which the hand aims. Under 1 it cannot get there without moving the
object, and stalls on the wrong side. The object's own cost makes it press."""
_TILT = 0.5
_END = 0.03


def moved(buffer: EpisodeBuffer, steps: Tensor, places: Callable[[Tensor], Tensor]) -> Tensor:
    """Return which objects each step moves for good, [steps, objects].

    Args:
        buffer: Where the steps are.
        steps: The slot before each.
        places: Returns slots' latents, [slots, objects, 2]. They flicker as the robot passes.
    """
    earlier = buffer.stacked(steps, _LASTING)[:, -1]
    later = torch.minimum(steps + _LASTING, buffer.last[steps])
    now, lasting = (
        euclidean(places(end) - places(start))
        for start, end in ((steps, steps + 1), (earlier, later))
    )
    least = (4 * now.nanmedian(0).values).clamp(min=_LEAST_MOVE)
    return (now > least) & (lasting > least)


def touched(moving: Tensor, shown: Tensor) -> Tensor:
    """Return how surely the hand is at each object that a step moves, [steps, objects].

    An object that has been moving may be sliding or falling by itself. One that is mostly hidden
    seems to lie to the side that shows, and to move as the hand uncovers it.

    Args:
        moving: From `moved`.
        shown: The share of the objects' pixels that show before and after each step, [steps].
    """
    earlier = torch.stack([moving.roll(back, 0) for back in range(1, _LASTING + 2)]).sum(0)
    return (0.02 + (visibility(shown) == 1))[:, None] / (1 + earlier) ** 2


def fit(places: Tensor, moves: Tensor, hands: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
    """Return where a hand is when it moves an object, by robust least squares.

        hand = place·A + b − unit(move)·lead

    The lead is near 0 for an object that is carried, and is a radius for one that is pushed.

    Args:
        places: An object's latents after each step that moved it, [steps, 2].
        moves: How they changed.
        hands: The hand's latents after those steps.
        prior: Each one's weight, [steps, 1].

    Returns:
        A above b, [3, axes], and the lead, [2, axes].
    """
    trust, ridge = prior, hands.new_tensor([0.01, 0.01, 0.01, 0.1, 0.1]).diag()
    inputs = torch.cat([places, torch.ones_like(prior), -functional.normalize(moves, dim=1)], dim=1)
    for _ in range(_ROUNDS // 2):
        weighted = (trust * inputs).T
        weights = torch.linalg.solve(weighted @ inputs + ridge, weighted @ hands)
        trust = prior * _trust(hands - inputs @ weights)
    return weights[:3], weights[3:]


def fit_homography(before: Tensor, after: Tensor, hands: Tensor, prior: Tensor) -> Tensor:
    """Return what makes places `rectified`, so that equal steps in them are equal steps of a hand.

    It alternates `fit` with a Gauss-Newton step on the perspective, and a correction of the slant.
    It takes the places before and after each step, and then the arguments of `fit`.
    """
    homography, eye = torch.eye(2, 3, device=hands.device), torch.eye(2, device=hands.device)
    for _ in range(_ROUNDS):
        places = rectified(after, homography)
        moves = places - rectified(before, homography)
        centre, lead = fit(places, moves, hands, prior)
        errors = hands - places @ centre[:2] - centre[2] + functional.normalize(moves, dim=1) @ lead
        trust = prior * _trust(errors)
        slopes = -(places @ homography[:, :2].inverse())[..., None] * (places @ centre[:2])[:, None]
        square = torch.einsum("si,sja,ska->jk", trust, slopes, slopes) + _FLAT * eye
        pull = torch.einsum("si,sja,sa->j", trust, slopes, errors) - _FLAT * homography[:, 2]
        homography[:, 2] += torch.linalg.solve(square, pull)
        turn, gains, _ = torch.linalg.svd(homography[:, :2] @ centre[:2])
        gains = functional.pad(gains, (0, 2 - len(gains)))  # A hand may have one axis.
        gains = (gains / gains[0].clamp(min=1e-6)).clamp(min=_MOST_SLANT)
        homography[:, :2] = turn * (gains / gains.prod().sqrt()) @ turn.T
    return homography


def standing_off(centre: Tensor, lead: Tensor) -> Tensor:
    """Return a planner's lead, given what `fit` returns: one radius, along the objects' plane.

    Noise shrinks the fitted lead, most in the camera's depth, so its longest way is taken.
    """
    plane: Tensor = centre[:2] / torch.linalg.matrix_norm(centre[:2], 2).clamp(min=1e-6)
    radius: Tensor = torch.linalg.eigvalsh(lead @ plane.T + plane @ lead.T)[-1].clamp(min=0) / 2
    return _LEADING * radius * plane


def _trust(errors: Tensor) -> Tensor:
    """Return Geman and McClure's weights, on the scale of the median error."""
    sizes = euclidean(errors)[:, None]
    return (1 + (sizes / (sizes.median() + 1e-6)).square()) ** -2


def fit_disc(
    places: Tensor, moves: Tensor, hands: Tensor, visited: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return a `Pusher`'s centre, plane and radius: a disc moves straight away from the hand.

        hand = place·A + b − r·unit(move·A)

    It takes the arguments of `fit`, and the hand's latents in all states that were `visited`.
    """
    inputs = torch.cat([places, places.new_ones(len(places), 1)], dim=1)
    centre, radius = fit(places, moves, hands, inputs[:, 2:])[0], hands.new_zeros(())
    for _ in range(_ROUNDS):
        ways = functional.normalize(moves @ centre[:2], dim=1)
        trust = _trust(inputs @ centre - hands - radius * ways)
        weighted = (trust * inputs).T
        square = weighted @ inputs + 1e-3 * torch.eye(3, device=hands.device)
        from_hands, from_ways = (torch.linalg.solve(square, weighted @ x) for x in (hands, ways))
        left, unexplained = hands - inputs @ from_hands, ways - inputs @ from_ways
        radius = -(trust * left * unexplained).sum() / ((trust * unexplained**2).sum() + 1e-6)
        centre = from_hands + radius * from_ways
        # A camera shows depth poorly, so a slight tilt against the actions' axes is taken for none.
        tilts = euclidean(centre[:2].T)
        level = tilts < _TILT * tilts.topk(2).values[-1]
        centre[:2] *= ~level
        centre[2] = torch.where(level, (trust * hands).sum(0) / trust.sum(), centre[2])
    plane = torch.linalg.svd(centre[:2].T, full_matrices=False).U
    # Noise in the directions shrinks r, so it is measured again as a distance.
    apart = euclidean((inputs @ centre - hands) @ plane)[:, None]
    radius = (trust * apart).sum() / trust.sum()
    # Where the hand's range ends close by, that is the table, along which it passes over nothing.
    ends = visited.quantile(visited.new_tensor([_END, 1 - _END]), dim=0) - centre[2]
    nearer = ends.take_along_dim(ends.abs().argmin(0, keepdim=True), dim=0)[0]
    centre[2] += nearer * (level & (nearer.abs() < radius))
    return centre, plane, radius
