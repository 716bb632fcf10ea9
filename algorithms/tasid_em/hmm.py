"""The target as a hidden Markov model whose transitions come from the simulator.

    P(s′ | s, a) = (1 − η)·1[T°(s, a) = s′] + η·(share of actions that lead from s to s′) + LEAK

Only the successor table is stored, so a step costs states × actions, not states². Arrays over
time are [steps + 1, episodes, states]: entry h belongs to the observation after h steps.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

LEAK = 1e-9
"""Every state keeps this chance, so that the filter outlives a step that the table forbids."""
EVIDENCE_LIMIT = 20.0
"""The most, in nats, that one observation may count against a state."""


@dataclass(frozen=True)
class Beliefs:
    """What the filter believes at each step."""

    predicted: Tensor
    """p(s_h | the episode before x_h)."""
    filtered: Tensor
    """p(s_h | the episode up to and including x_h)."""


def carried_out(actions: Tensor, count: int, eta: float) -> Tensor:
    """Return the chance that each of `count` actions is carried out, on a new last axis."""
    asked = actions[..., None] == torch.arange(count, device=actions.device)
    return (1 - eta) * asked.float() + eta / count


def likelihoods(log_emissions: Tensor, ended: Tensor, terminated: Tensor) -> Tensor:
    """Return e(x | s), scaled so that the likeliest state has 1, and bounded below.

    Args:
        log_emissions: log e(x | s), [..., states].
        ended: 1 for the states that end an episode and 0 for the others, [states].
        terminated: 1 where the episode terminated on this observation, 0 where it went on, and
            0.5 where that says nothing, [...].
    """
    gaps = log_emissions - log_emissions.amax(dim=-1, keepdim=True)
    gaps = gaps.clamp(min=-EVIDENCE_LIMIT) - EVIDENCE_LIMIT * (ended - terminated[..., None]).abs()
    return (gaps - gaps.amax(dim=-1, keepdim=True)).clamp(min=-EVIDENCE_LIMIT).exp()


def predict(belief: Tensor, successors: Tensor, probs: Tensor) -> Tensor:
    """Return Σ_s b(s)·P(s′ | s, a), [episodes, states].

    Args:
        belief: b, [episodes, states].
        successors: T° at this step, flattened to [states·actions]. Episodes that are at
            different steps give one each, [episodes, states·actions], which is slower.
        probs: From `carried_out`, [episodes, actions].
    """
    if successors.ndim == 1:
        # With episodes last, each entry of the table moves a whole row at once.
        flows = (belief.T.contiguous()[:, None] * probs.T.contiguous()).flatten(0, 1)
        return flows.new_full(belief.T.shape, LEAK).index_add_(0, successors, flows).T.contiguous()
    flows = (belief[:, :, None] * probs[:, None, :]).flatten(1)
    return torch.full_like(belief, LEAK).scatter_add(1, successors, flows)


def correct(predicted: Tensor, likelihood: Tensor) -> Tensor:
    """Return b′(s′) ∝ e(x′ | s′)·predicted(s′), [episodes, states]."""
    joint = predicted * likelihood
    return joint / joint.sum(dim=1, keepdim=True)


def run_filter(start: Tensor, successors: Tensor, probs: Tensor, likelihood: Tensor) -> Beliefs:
    """Filter whole episodes.

    Args:
        start: The distribution of the first state, [states].
        successors: T°, [at least steps, states, actions].
        probs: From `carried_out`, [steps, episodes, actions].
        likelihood: From `likelihoods`, [steps + 1, episodes, states].
    """
    predicted = [start.expand_as(likelihood[0])]
    filtered = [correct(predicted[0], likelihood[0])]
    tables = successors[: len(probs)].flatten(1)
    for table, chance, evidence in zip(tables, probs, likelihood[1:], strict=True):
        predicted.append(predict(filtered[-1], table, chance))
        filtered.append(correct(predicted[-1], evidence))
    return Beliefs(torch.stack(predicted), torch.stack(filtered))


def smooth(beliefs: Beliefs, successors: Tensor, probs: Tensor) -> Tensor:
    """Return γ_h(s) = p(s_h | the whole episode): the backward half of forward-backward.

    γ_h(s) = b_h(s)·Σ_s′ P(s′ | s, a_h)·γ_{h+1}(s′) / predicted_{h+1}(s′)
    """
    posteriors = [beliefs.filtered[-1]]
    for step in reversed(range(len(probs))):
        # With episodes last, each entry of the table fetches a whole row at once.
        ratios = (posteriors[-1] / beliefs.predicted[step + 1]).T.contiguous()
        onward = (LEAK * ratios.sum(dim=0)).repeat(len(ratios), 1)
        for table, chance in zip(successors[step].T, probs[step].T.contiguous(), strict=True):
            onward.addcmul_(ratios.index_select(0, table), chance)
        posteriors.append(beliefs.filtered[step] * onward.T)
    return torch.stack(posteriors[::-1])
