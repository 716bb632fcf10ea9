"""How good a fit is, judged on episodes that it has not seen, with no true state or reward."""

import math

import torch
from torch import Tensor

from blockrl.algorithms.tasid_em.episodes import Episodes
from blockrl.algorithms.tasid_em.hmm import Beliefs
from blockrl.algorithms.tasid_em.settings import Emission

_HEAD_STARTS = {"network": 0.25, "codebook": 0.5}


def held_out_gain(predicted: Tensor, likelihood: Tensor, present: Tensor) -> Tensor:
    """Return how much better observations are foreseen with their history than without it.

        gain = mean of log Σ_s predicted(s)·e(x | s) − log Σ_s average_h(s)·e(x | s)

    where average_h is the mean prediction at step h. The scale of e cancels, so a density and a
    network's ratio compare fairly. Flat emissions gain 0.

    Args:
        predicted: From the filter, [steps, episodes, states].
        likelihood: e, likewise.
        present: 1 for an observation and 0 for padding, [steps, episodes].

    Returns:
        Nats an observation.
    """
    weights = present[..., None] + 1e-12
    average = (predicted * weights).sum(dim=1, keepdim=True) / weights.sum(dim=1, keepdim=True)
    ratios = (predicted * likelihood).sum(dim=2) / (average * likelihood).sum(dim=2)
    return (ratios.log() * present).sum() / present.sum()


def better_emission(gains: dict[Emission, float], episodes: int) -> Emission:
    """Return the model with the highest `held_out_gain`, after head starts.

    The gain is mostly earned at steps that many episodes survive. At the others the Gaussians
    have almost no data, while the network carries over what it learned. The codebook does too,
    and escapes bad optima more often. Head starts shrink with the root of the held-out `episodes`.
    """
    head_start = 1 / math.sqrt(episodes)
    return max(gains, key=lambda name: gains[name] + head_start * _HEAD_STARTS.get(name, 0))


def slip_rate(data: Episodes, beliefs: Beliefs, posteriors: Tensor) -> Tensor:
    """Return the posterior share of steps that did not lead where the requested action leads."""
    return _slips(data, beliefs, posteriors)[0] / data.present[1:].sum()


def estimate_eta(data: Episodes, likelihood: Tensor) -> tuple[float, float]:
    """Return η and its standard error, by two steps of EM from the η that `data` holds.

    A replaced action shows only if it leads elsewhere, so η = slips / Σ u, where u is the share of
    a state's actions that do not lead where the requested one does.
    """
    for _ in range(2):
        beliefs = data.filter(likelihood)
        slips, exposure = map(float, _slips(data, beliefs, data.smooth(beliefs)))
        eta = min(max(slips, 0) / (exposure + 1), 0.9)
        data = data.slipping(max(eta, 0.01))
    return eta, math.sqrt((max(slips, 0) + 1) * (1 - eta)) / (exposure + 1)


def constancy(data: Episodes, posteriors: Tensor) -> float:
    """Return how much of what tells states apart within a step is the same at every step.

    It is the variance between states over that between (step, state) pairs, both about each
    step's mean and less what noise alone would give.
    """
    present = data.present[..., None]
    centres = (data.features * present).sum(dim=1) / present.sum(dim=1).clamp(min=1)
    centred = (data.features - centres[:, None]) * present
    counts, sums = posteriors.sum(dim=1), torch.zeros_like(posteriors[0].T @ centred[0])
    by_step = counts.new_zeros(())
    for weights, rows, count in zip(posteriors, centred, counts, strict=True):
        sums += (own := weights.T @ rows)
        by_step += (own.square().sum(dim=1) / count.clamp(min=1)).sum()
    by_state = (sums.square().sum(dim=1) / counts.sum(dim=0).clamp(min=1)).sum()
    pairs, states = counts.clamp(max=1).sum(), counts.sum(dim=0).clamp(max=1).sum()
    noise = (centred.square().sum() - by_step) / (present.sum() - pairs).clamp(min=1)
    between = by_step - (pairs - len(counts)) * noise
    return float(((by_state - (states - 1) * noise) / between.clamp(min=1e-6)).clamp(0, 1))


def trust(lost: float, value: float, stake: float) -> float:
    """Return the share of v^ρ that a policy keeps, if it earns `lost` less than that `value`.

    Where v^ρ says little, as near 0, the share is of the `stake`: v^ρ − v^random.
    """
    scale = min(max(abs(value), stake / 4), stake)
    return max(1 - lost / scale, 0.0) if scale > 1e-9 else 1.0


def _slips(data: Episodes, beliefs: Beliefs, posteriors: Tensor) -> tuple[Tensor, Tensor]:
    """Return the expected number of steps that went astray, and Σ u."""
    slips = exposure = data.present.new_zeros(())
    for step, (asked, probs) in enumerate(zip(data.asked(), data.probs, strict=True)):
        table = data.successors[step].T
        # By requested action and state: the share of all actions with the same successor.
        alike = (table[:, None] == table).float().mean(dim=1)[asked]
        eta = probs.amin(dim=1, keepdim=True) * len(table)
        ratios = (posteriors[step + 1] / beliefs.predicted[step + 1]).gather(1, table[asked])
        followed = beliefs.filtered[step] * (1 - eta * (1 - alike)) * ratios
        slips = slips + data.present[step + 1].sum() - followed.sum()
        exposure = exposure + (posteriors[step] * (1 - alike)).sum(dim=1) @ data.present[step + 1]
    return slips, exposure
