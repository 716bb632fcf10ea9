"""How good a fit is, judged on episodes that it has not seen, with no true state or reward."""

import math

from torch import Tensor

from blockrl.algorithms.tasid_em.episodes import Episodes
from blockrl.algorithms.tasid_em.hmm import Beliefs
from blockrl.algorithms.tasid_em.settings import Emission

_NETWORK_HEAD_START = 0.25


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
    """Return the model with the higher `held_out_gain`, or the network if it is close.

    The gain is mostly earned at steps that many episodes survive. At the others the Gaussians
    have almost no data, while the network carries over what it learned. So the network gets a
    head start, which shrinks with the square root of the held-out `episodes`.
    """
    head_start = _NETWORK_HEAD_START / math.sqrt(episodes)
    return max(gains, key=lambda name: gains[name] + head_start * (name == "network"))


def slip_rate(data: Episodes, beliefs: Beliefs, posteriors: Tensor) -> Tensor:
    """Return the posterior share of steps that did not lead where the requested action leads."""
    steps = len(data.chances)
    asked = data.chances.argmax(dim=2)
    wanted = (
        data.successors[:steps]
        .transpose(1, 2)
        .gather(1, asked[..., None].expand(-1, -1, len(data.start)))
    )
    # P(s′ = T°(s, a) | s, a) counts every action with that successor.
    same = data.successors[:steps, None] == wanted[..., None]
    prior = (same * data.chances[:, :, None]).sum(dim=3)
    ratios = (posteriors[1:] / beliefs.predicted[1:]).gather(2, wanted)
    return 1 - (beliefs.filtered[:-1] * prior * ratios).sum() / data.present[1:].sum()
