"""When objects move, and where the hand is then."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from blockrl.algorithms.goal.control.sac import euclidean
from blockrl.algorithms.goal.replay.buffer import EpisodeBuffer
from blockrl.algorithms.pasf_grounded.control.pushing import CLEAR, Pusher

_LEAST_MOVE = 0.06
_LASTING = 3
_KEPT = 0.7
FEWEST = 8
"""Steps that move an object, below which nothing is fitted."""
_ROUNDS = 20
_TILT = 0.5
_END = 0.03
_SIDES = 16
_FLATTEST = 0.3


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


def fit(places: Tensor, hands: Tensor) -> tuple[Tensor, Tensor]:
    """Return `Relations.contact` and its `spread`, by least squares on the rows that fit best."""
    inputs = torch.cat([places, places.new_ones(len(places), 1)], dim=1)
    weights, kept = hands.new_zeros(3, hands.shape[1]), torch.ones_like(hands[:, :1])
    if len(hands) < FEWEST:
        return weights, 0.5 * torch.eye(hands.shape[1], device=hands.device)
    for _ in range(5):
        ridge = 0.1 * torch.eye(3, device=hands.device)
        weights = torch.linalg.solve((kept * inputs).T @ inputs + ridge, (kept * inputs).T @ hands)
        errors = hands - inputs @ weights
        kept = (euclidean(errors) <= euclidean(errors).quantile(_KEPT)).float()[:, None]
    scatter = (kept * errors).T @ errors / kept.sum()
    steady = scatter + 1e-3 * torch.eye(len(scatter), device=hands.device)
    return weights, torch.linalg.cholesky(steady).T


def fit_disc(
    places: Tensor, moves: Tensor, hands: Tensor, visited: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return a `Pusher`'s centre, plane and radius: a disc moves straight away from the hand.

        hand = place·A + b − r·unit(move·A)

    Args:
        places: An object's latents after each step that moved it, [steps, 2].
        moves: How they changed.
        hands: The hand's latents after those steps.
        visited: The hand's latents in all states.
    """
    inputs = torch.cat([places, places.new_ones(len(places), 1)], dim=1)
    centre, trust = fit(places, hands)[0], torch.ones_like(hands[:, :1])
    radius = hands.new_zeros(())
    for _ in range(_ROUNDS):
        ways = functional.normalize(moves @ centre[:2], dim=1)
        offsets = inputs @ centre - hands
        errors = euclidean(offsets - radius * ways)[:, None]
        trust = (1 + (errors / (errors.median() + 1e-6)).square()) ** -2
        weighted = (trust * inputs).T
        square = weighted @ inputs + 1e-3 * torch.eye(3, device=hands.device)
        from_hands, from_ways = (torch.linalg.solve(square, weighted @ x) for x in (hands, ways))
        left, unexplained = hands - inputs @ from_hands, ways - inputs @ from_ways
        radius = -(trust * left * unexplained).sum() / ((trust * unexplained**2).sum() + 1e-6)
        centre = from_hands + radius * from_ways
        # A camera shows depth poorly, so a slight tilt against the actions' axes is taken for none.
        slopes = euclidean(centre[:2].T)
        level = slopes < _TILT * slopes.topk(2).values[-1]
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


def room(pusher: Pusher, places: Tensor, hands: Tensor, starts: Tensor) -> float:
    """Return the share of the way round the objects that lies within the hand's range.

    It is 0 if they rest along a line, as a ball does that is seen from the side.

    Args:
        pusher: Fitted.
        places: The objects' latents, [states, objects, 2].
        hands: The hand's, [states, axes].
        starts: Whether each state begins an episode.
    """
    middles = places @ pusher.centre[:2] + pusher.centre[2]
    apart = euclidean(middles - hands[:, None])[..., None]
    resting = places.where(apart > apart.nanmedian(), torch.nan)
    strays = (resting - resting.nanmean(0)).flatten(0, 1).nan_to_num()
    least, most = torch.linalg.eigvalsh(strays.T @ strays)
    if not least > _FLATTEST**2 * most:
        return 0.0
    angles = torch.arange(_SIDES, device=hands.device) * (2 * math.pi / _SIDES)
    sides = torch.stack([angles.cos(), angles.sin()])
    furthest = (hands @ pusher.plane @ sides).quantile(0.995, dim=0)
    needed = middles[starts] @ pusher.plane @ sides + CLEAR * pusher.radius
    return float((needed < furthest)[needed.isfinite()].float().mean())
