"""PA-SF's losses and its density estimate (Han et al., 2021), as pure functions."""

import math

import torch
from torch import Tensor
from torch.nn import functional

PAPER_BATCH = 32
"""The paper's coefficients were tuned against a reconstruction error summed over 32 images."""


def reconstruction_error(images: Tensor, frames: Tensor) -> Tensor:
    """L = mean_b ‖x_b − x̂_b‖², summed over an image's values.

    Args:
        images: x̂ in 0…1, [batch, height, size, 3].
        frames: x, as bytes.
    """
    return functional.mse_loss(images, frames.float().div_(255), reduction="sum") / len(images)


def kl_to_prior(mean: Tensor, log_variance: Tensor) -> Tensor:
    """KL(q ‖ N(0, I)) = ½·Σ (μ² + σ² − log σ² − 1), averaged over a batch [batch, latents]."""
    return 0.5 * (mean.square() + log_variance.exp() - log_variance - 1).sum(dim=-1).mean()


def random_features(latents: Tensor, weights: Tensor, phases: Tensor) -> Tensor:
    """ψ(z) = √(2/F)·cos(√2·Wz + b), so that ψ(z)·ψ(z′) ≈ exp(−‖z − z′‖²).

    Args:
        latents: z, […, latents].
        weights: W ~ N(0, 1), [F, latents].
        phases: b ~ U(0, 2π), [F].
    """
    # In bfloat16 an angle would be off by more than the gaps that it is to measure.
    with torch.autocast("cuda" if latents.is_cuda else "cpu", enabled=False):
        angles = functional.linear(math.sqrt(2) * latents, weights, phases)
    return math.sqrt(2 / len(phases)) * torch.cos(angles)


def ring_mmd(features: Tensor, *, squared: bool = False) -> Tensor:
    """L_MMD = mean_e ‖mean_b ψ[e, b] − mean_b ψ[e + 1, b]‖, with the last domain beside the first.

    Args:
        features: ψ(μ) of aligned frames, [domains, batch, features].
        squared: Square each norm.
    """
    embeddings = features.mean(dim=1)
    return _mean_norm(embeddings - embeddings.roll(1, dims=0), squared)


def mean_difference(latents: Tensor, *, squared: bool = False) -> Tensor:
    """D = mean_e mean_b ‖μ[e, b] − μ[e, b + 1]‖. Rows are drawn apart, so the pairs are random.

    Args:
        latents: μ of aligned frames, [domains, batch, latents].
        squared: Square each norm.
    """
    return _mean_norm(latents - latents.roll(1, dims=1), squared)


def log_importance(latents: Tensor, noise: Tensor, log_variance: Tensor, errors: Tensor) -> Tensor:
    """ℓ = log p(z) − log q(z|x) − ½‖x − x̂‖²/v, one sample's estimate of log p(x), [batch].

    Args:
        latents: z = μ + σ·ε, [batch, latents].
        noise: ε.
        log_variance: log σ².
        errors: ‖x − x̂‖² over a pixel's variance v, [batch].
    """
    return 0.5 * ((noise.square() + log_variance - latents.square()).sum(dim=-1) - errors)


def _mean_norm(gaps: Tensor, squared: bool) -> Tensor:
    # `vector_norm` has the gradient 0 at 0, where the root of a sum has NaN.
    norms: Tensor = torch.linalg.vector_norm(gaps, dim=-1)
    return (norms.square() if squared else norms).mean()
