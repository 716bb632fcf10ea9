"""The losses and measures that only the keypoints have."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from blockrl.algorithms.pasf_grounded.losses import STEP, huber

_OUTSIDE = 0.01


def dead_reckon(starts: Tensor, actions: Tensor, limits: Tensor) -> Tensor:
    """Return how far actions would move the hand's latents, between walls.

        z ← clip(z + 0.2·a, low, high),  for each action in turn

    It is for judging the latents. Trained on it, they would shrink to fit the walls that they set.

    Args:
        starts: z, [batch, axes].
        actions: [batch, steps, axes], zero past each row's last.
        limits: low and high, [2, axes].
    """
    low, high = limits
    place = first = starts.clamp(low, high)
    for action in actions.unbind(1):
        place = torch.add(place, action, alpha=STEP).clamp_(low, high)
    return place - first


def visited_limits(latents: Tensor) -> Tensor:
    """Return the box, [2, axes], that holds all of a batch but its outermost rows."""
    ordered, outside = latents.sort(0).values, int(_OUTSIDE * len(latents))
    return torch.stack([ordered[outside], ordered[-1 - outside]])


def explained_motion(moved: Tensor, reckoned: Tensor) -> float:
    """Return 1 − Σ‖Δz − Δẑ‖² / Σ‖Δẑ‖²: 1 if latents move as reckoned, and 0 if they stand still."""
    return float(1 - (moved - reckoned).square().sum() / reckoned.square().sum().clamp(min=1e-9))


def misplacement(found: Tensor, wanted: Tensor) -> Tensor:
    """Return the objects' summed error, given places [batch, objects, 2]. NaN asks for nothing."""
    errors = huber(found, wanted.nan_to_num()) * wanted[..., 0].isfinite()
    return errors.sum(-1).mean()


def outline_error(logits: Tensor, masks: Tensor) -> Tensor:
    """Return the cross-entropy of each cell's logit against the foreground's share of that cell.

    It keeps the encoder's features alive. Without it, a thin robot among invented looks can be
    so faint that the latents collapse to a point.

    Args:
        logits: [batch, cells].
        masks: [batch, size, size].
    """
    shares = functional.adaptive_avg_pool2d(masks.float(), math.isqrt(logits.shape[1]))
    return functional.binary_cross_entropy_with_logits(logits.float(), shares.flatten(1))
