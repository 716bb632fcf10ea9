"""What gives the latents a metric: the sum of actions, or else closeness in time."""

import math
from collections.abc import Callable

import torch
from torch import Generator, Tensor
from torch.nn import functional

STEP = 0.2
"""How far an action of 1 moves its latent."""

_HUBER_BETA = 0.05
_REFERENCES = 256
_BANDWIDTH = 0.2


def huber(found: Tensor, wanted: Tensor) -> Tensor:
    """Return each row's error. It is nearly absolute, so a blocked hand's rows weigh little."""
    return functional.smooth_l1_loss(found, wanted, reduction="none", beta=_HUBER_BETA).mean(-1)


def explained(moves: Tensor, sums: Tensor) -> Tensor:
    """Return the share of each latent's moves that its action's sums explain, [axes]."""
    shared = (moves * sums).sum(0).clamp(min=0).square()
    return shared / (moves.square().sum(0) * sums.square().sum(0)).clamp(min=1e-12)


def time_contrast(before: Tensor, after: Tensor) -> Tensor:
    """Return the loss of telling which frame came soon after which, by distance alone.

        L = −mean_i log softmax_j(−‖z_i − z′_j‖² / (2·0.2)²)_i

    Args:
        before: z, [batch, latents].
        after: z′, a few steps later in the same rows' episodes.
    """
    logits = -(before[:, None] - after).square().sum(-1) / (2 * STEP) ** 2
    return -logits.log_softmax(-1).diagonal().mean()


def map_error(logits: Tensor, places: Tensor, grid: Tensor) -> Tensor:
    """Return the cross-entropy of maps against the four cells around each place, bilinearly.

    A map's mean alone is slow to learn from, and can be right with false peaks on both sides.

    Args:
        logits: [batch, objects, cells].
        places: [batch, objects, 2]. NaN asks for nothing.
        grid: The cells' places, [cells, 2], row by row.
    """
    offsets = (places[:, :, None] - grid).abs() / (grid[1, 0] - grid[0, 0])
    wanted = (1 - offsets).clamp(min=0).prod(-1).nan_to_num()
    return -(wanted * logits.log_softmax(-1)).sum((1, 2)).mean()


def evenly(rows: Tensor, most: int) -> Tensor:
    """Return evenly spread rows. The stride is odd, so that it drifts against even episodes."""
    return rows[:: math.ceil(len(rows) / most) | 1]


def draw_rows(totals: Tensor, count: int, generator: Generator) -> Tensor:
    """Return so many indices, given the running totals of their probabilities."""
    drawn = totals[-1] * torch.rand(count, generator=generator, device=totals.device)
    return torch.searchsorted(totals, drawn).clamp_(max=len(totals) - 1)


def log_density(points: Tensor) -> Tensor:
    """Return a kernel estimate of how common each row is among them, up to a constant."""
    others = evenly(points, _REFERENCES)
    width = _BANDWIDTH * others.var(0, correction=0).sum().sqrt().clamp(min=1e-6)
    near = (-0.5 * (torch.cdist(points, others) / width).square()).clamp(min=-30).exp()
    # Each row counts itself, so that no outlier takes all the weight.
    return (1 + near.sum(-1)).log()


def one_cycle(peak: float) -> Callable[[float], float]:
    """Return a rate that rises for a tenth of a cycle, and falls to zero along a cosine."""
    return lambda share: peak * (min(10 * share, 1.0) * (1 + math.cos(math.pi * share)) / 2)
