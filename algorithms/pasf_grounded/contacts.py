"""When objects move, and where the hand is then."""

from collections.abc import Callable

import torch
from torch import Tensor

from blockrl.algorithms.goal.buffer import EpisodeBuffer
from blockrl.algorithms.goal.sac import euclidean

_LEAST_MOVE = 0.06
_LASTING = 3
_KEPT = 0.7
_FEWEST = 8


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
    if len(hands) < _FEWEST:
        return weights, 0.5 * torch.eye(hands.shape[1], device=hands.device)
    for _ in range(5):
        ridge = 0.1 * torch.eye(3, device=hands.device)
        weights = torch.linalg.solve((kept * inputs).T @ inputs + ridge, (kept * inputs).T @ hands)
        errors = hands - inputs @ weights
        kept = (euclidean(errors) <= euclidean(errors).quantile(_KEPT)).float()[:, None]
    scatter = (kept * errors).T @ errors / kept.sum()
    steady = scatter + 1e-3 * torch.eye(len(scatter), device=hands.device)
    return weights, torch.linalg.cholesky(steady).T
