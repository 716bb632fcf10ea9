"""MISA's losses (Zhang et al., 2020), as pure functions."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional


def adversarial_terms(
    classifier: nn.Module, latents: Tensor, domains: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the two sides of the game over whether φ(x) gives its domain away.

    Args:
        classifier: From latents to a logit a domain.
        latents: φ(x), [batch, latents].
        domains: The right answers, [batch].

    Returns:
        The cross-entropy, which reaches only the classifier, and the entropy of its guesses,
        H = −mean Σ_e p_e·log p_e, which reaches only the latents.
    """
    error = functional.cross_entropy(classifier(latents.detach()).float(), domains)
    frozen = {name: weight.detach() for name, weight in classifier.named_parameters()}
    log_probs = functional_call(classifier, frozen, latents).float().log_softmax(dim=-1)
    return error, -(log_probs.exp() * log_probs).sum(dim=-1).mean()


def l1_norm(weights: Iterable[Tensor]) -> Tensor:
    """‖w‖₁ over all of `weights`."""
    return torch.stack([weight.abs().sum() for weight in weights]).sum()
