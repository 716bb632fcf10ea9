"""DBC's losses (Zhang et al., 2021), as pure functions."""

import torch
from torch import Tensor
from torch.nn import functional


def bisimulation_loss(
    latents: Tensor, rewards: Tensor, mean: Tensor, std: Tensor, discount: float
) -> Tensor:
    """L = mean (H(z_i − z_j) − H(r_i − r_j) − γ·W₂)², axis by axis, with H the Huber distance.

    W₂ = √((μ_i − μ_j)² + (σ_i − σ_j)²) is a target: no gradient reaches the dynamics.

    Args:
        latents: z of both sides of each pair, [2, pairs, latents].
        rewards: r, [2, pairs].
        mean: μ of the predicted next latents, shaped like `latents`.
        std: σ of the same.
        discount: γ.
    """
    with torch.no_grad():
        transport = torch.hypot(mean[0] - mean[1], std[0] - std[1])
        wanted = _huber(rewards)[:, None] + discount * transport
    return (_huber(latents) - wanted).square().mean()


def gaussian_nll(mean: Tensor, std: Tensor, next_latents: Tensor) -> Tensor:
    """L = mean (½·((z′ − μ)/σ)² + log σ). All are [batch, latents]."""
    return (0.5 * ((next_latents - mean) / std).square() + std.log()).mean()


def _huber(pair: Tensor) -> Tensor:
    return functional.smooth_l1_loss(pair[0], pair[1], reduction="none")
