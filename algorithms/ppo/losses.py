"""PPO's objective (Schulman et al., 2017), its gradient by hand, and what feeds it."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from blockrl.algorithms.discrete.perceptrons import Array, library


class Targets(NamedTuple):
    """What stays fixed while a batch is learned. The last axis is the batch."""

    chosen: Array
    """The actions taken, one-hot, [actions, batch]."""
    old_probabilities: Array
    """π_old(a | x) of those actions."""
    advantages: Array
    returns: Array

    @classmethod
    def of(cls, table: Array) -> "Targets":
        """Return them from one array, in which they stand one above the other."""
        return cls(table[:-3], table[-3], table[-2], table[-1])


class Coefficients(NamedTuple):
    """The constants of the objective."""

    clip: float
    value: float
    entropy: float


def ppo_losses(
    logits: Tensor, values: Tensor, targets: Targets, coefficients: Coefficients
) -> dict[str, Tensor]:
    """Return the clipped objective and its terms, as means over the batch.

        policy = −min(r·Â, clip(r, 1 − ε, 1 + ε)·Â),  r = π(a | x) / π_old(a | x)
        value = (V(x) − G)²
        total = policy + c_value·value − c_entropy·entropy

    Args:
        logits: [actions, batch].
        values: V(x), [batch].
        targets: As tensors.
        coefficients: ε, c_value and c_entropy.
    """
    log_policy = logits.log_softmax(dim=0)
    ratio = (log_policy.exp() * targets.chosen).sum(dim=0) / targets.old_probabilities
    clipped = ratio.clamp(1 - coefficients.clip, 1 + coefficients.clip)
    policy = -torch.minimum(ratio * targets.advantages, clipped * targets.advantages).mean()
    value = (values - targets.returns).square().mean()
    entropy = -(log_policy.exp() * log_policy).sum(dim=0).mean()
    total = policy + coefficients.value * value - coefficients.entropy * entropy
    return {"total": total, "policy": policy, "value": value, "entropy": entropy}


def ppo_slope(outputs: Array, targets: Targets, coefficients: Coefficients) -> Array:
    """Return the gradient of `ppo_losses`' total with respect to the networks' outputs.

    The clipped term equals min(r·Â, Â + ε·|Â|), so for each row, before the mean,

        ∂/∂logits = 1[r·Â < Â + ε·|Â|]·r·Â·(π − chosen) + c_entropy·π·(log π + entropy)
        ∂/∂V = 2·c_value·(V − G)

    Args:
        outputs: [2, actions, batch]: the logits, and V(x) in the first row of the second.
            They are overwritten with the result.
        targets: In the same library as `outputs`.
        coefficients: ε, c_value and c_entropy.
    """
    xp = library(outputs)
    chosen, old_probabilities, advantages, returns = targets
    first, second = outputs[0], outputs[1]
    logits = first - xp.amax(first, 0)
    policy = xp.exp(logits)
    policy /= policy.sum(0)
    gain = (policy * chosen).sum(0) / old_probabilities * advantages
    gain *= gain < advantages + coefficients.clip * abs(advantages)
    xp.multiply(policy - chosen, gain, out=first)
    # The normaliser of log π cancels against the entropy's.
    logits -= (policy * logits).sum(0)
    first += coefficients.entropy * policy * logits
    second[0] = 2 * coefficients.value * (second[0] - returns)
    second[1:] = 0
    outputs /= outputs.shape[-1]
    return outputs


def table_slope(outputs: Array, table: Array, *coefficients: Array) -> Array:
    """Return `ppo_slope`, for a `Descent`."""
    return ppo_slope(outputs, Targets.of(table), Coefficients(*coefficients))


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


def distillation_errors(predicted: Array, wanted: Array) -> Array:
    """Return RND's novelty (Burda et al., 2019): mean_k (f̂_k(x) − f_k(x))², of [k, batch]."""
    return ((predicted - wanted) ** 2).mean(0)


def distillation_slope(predicted: Array, wanted: Array) -> Array:
    """Return the gradient of the batch's mean `distillation_errors`, in place of f̂."""
    predicted -= wanted
    predicted *= 2 / (len(wanted) * wanted.shape[-1])
    return predicted
