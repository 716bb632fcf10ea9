"""PPO's objective (Schulman et al., 2017), and what feeds it."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from blockrl.algorithms.core.updates.objective import Batch
from blockrl.algorithms.discrete.losses import log_of_taken
from blockrl.algorithms.ppo.settings import PPOSettings


def ppo_losses(batch: Batch, outputs: Batch, settings: PPOSettings) -> dict[str, Tensor]:
    """Return the clipped objective and its terms, as means over the batch.

        policy = −min(r·Â, clip(r, 1 − ε, 1 + ε)·Â),  r = π(a | x) / π_old(a | x)
        value = (V(x) − G)²
        total = policy + c_value·value − c_entropy·entropy

    Args:
        batch: `actions`, their `action_logp` under π_old, `advantages` and `value_targets`.
        outputs: The logits, as `action_dist_inputs`, and V(x), as `vf_preds`.
        settings: For ε, c_value and c_entropy.
    """
    log_policy, advantages = outputs["action_dist_inputs"].log_softmax(dim=1), batch["advantages"]
    ratio = (log_of_taken(log_policy, batch["actions"]) - batch["action_logp"]).exp()
    clipped = ratio.clamp(1 - settings.clip, 1 + settings.clip)
    policy = -torch.minimum(ratio * advantages, clipped * advantages).mean()
    value = (outputs["vf_preds"] - batch["value_targets"]).square().mean()
    entropy = -(log_policy.exp() * log_policy).sum(dim=1).mean()
    total = policy + settings.value_weight * value - settings.entropy * entropy
    return {"total": total, "policy": policy, "value": value, "entropy": entropy}


def generalised_advantages(rewards: Tensor, values: Tensor, gamma: float, decay: float) -> Tensor:
    """Return Â (Schulman et al., 2016), [steps, episodes].

        Â_h = δ_h + γ·λ·Â_{h+1},  δ_h = r_h + γ·V_{h+1} − V_h

    Args:
        rewards: [steps, episodes], zero once an episode is over.
        values: Likewise. Nothing follows the last step: the horizon is part of the task.
        gamma: The discount γ.
        decay: λ. At 1, Â is the discounted return less V.
    """
    advantages = rewards - values
    advantages[:-1] += gamma * values[1:]
    steps = advantages.unbind()
    for step in reversed(range(len(steps) - 1)):
        steps[step].add_(steps[step + 1], alpha=gamma * decay)
    return advantages


def worst_episodes(returns: NDArray[np.float64], share: float) -> NDArray[np.intp]:
    """Return the episodes that EPOpt learns from (Rajeswaran et al., 2017): the ε lowest."""
    count = max(math.ceil(round(share * len(returns), 6)), 1)
    return np.sort(np.argsort(returns, kind="stable")[:count])


def distillation_errors(predicted: Tensor, wanted: Tensor) -> Tensor:
    """Return RND's novelty (Burda et al., 2019): mean_k (f̂_k(x) − f_k(x))², of [batch, k]."""
    return (predicted - wanted).square().mean(dim=1)
