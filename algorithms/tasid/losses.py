"""TASID's losses (Liu et al., 2022)."""

import torch
from torch import Tensor

from blockrl.algorithms.discrete.losses import log_of_taken


def inverse_loss(logits: Tensor, actions: Tensor) -> Tensor:
    """Negative log-likelihood of the uniform action that was asked for.

        L = −mean_b log f(a_b | x_b, x′_b)

    Its minimiser is f(a | x, x′) ∝ T(s′ | s, a), whose top actions are those that lead from s to
    s′ in the simulator as long as η < 0.5.

    Args:
        logits: Of f, [batch, actions].
        actions: [batch].
    """
    return -log_of_taken(logits.log_softmax(dim=1), actions).mean()


def contrastive_loss(cluster_logits: Tensor, realness_logits: Tensor, actions: Tensor) -> Tensor:
    """Homer's squared loss for telling real transitions from those with another episode's x′.

        L = ½·mean_b Σ_k φ(k | x_b)·[(g(k, a_b, x′_b) − 1)² + g(k, a_b, x′_{b−1})²]

    This is the expectation, over the fair coin and over the bottleneck k ~ φ(· | x), of
    (g − y)². It is ¼ at best where the bottleneck says nothing about x′.

    Args:
        cluster_logits: Of φ(· | x), [batch, clusters].
        realness_logits: Of g(·, ·, x′), [batch, clusters, actions]. Rows are in random order.
        actions: [batch].
    """
    index = actions[:, None, None].expand(-1, cluster_logits.shape[1], 1)
    real = torch.sigmoid(realness_logits.gather(2, index)[..., 0])
    swapped = torch.sigmoid(realness_logits.roll(1, dims=0).gather(2, index)[..., 0])
    errors = ((real - 1).square() + swapped.square()) / 2
    return (cluster_logits.softmax(dim=1) * errors).sum(dim=1).mean()


def assignment_entropy(cluster_logits: Tensor) -> Tensor:
    """Return mean_b H(φ(· | x_b)), given logits [batch, clusters].

    Rewarding it keeps assignments soft while g is still poor. Otherwise the cluster with the
    luckiest first weights takes two starts, and an empty cluster never gets a gradient.
    """
    log_shares = cluster_logits.log_softmax(dim=1)
    return -(log_shares.exp() * log_shares).sum(dim=1).mean()
