"""Stored episodes, and the simulator's view of them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from blockrl.algorithms.tasid_em.hmm import Beliefs, carried_out, likelihoods, run_filter, smooth

_PART_ENTRIES = 1 << 23
_FEWEST_IN_A_PART = 8


@dataclass(frozen=True)
class Episodes:
    """Episodes side by side, with the tables that inference needs. There are no rewards here."""

    features: Tensor
    """Standardised observations, [steps + 1, episodes, features]."""
    present: Tensor
    """1 for an observation and 0 for the padding after an episode's end, [steps + 1, episodes]."""
    terminated: Tensor
    """As `likelihoods` takes it, [steps + 1, episodes]."""
    probs: Tensor
    """From `carried_out`, [steps, episodes, actions]."""
    start: Tensor
    successors: Tensor
    ended: Tensor

    def select(self, rows: slice | Tensor) -> Self:
        """Return some of the episodes."""
        return replace(
            self,
            features=self.features[:, rows].contiguous(),
            present=self.present[:, rows],
            terminated=self.terminated[:, rows],
            probs=self.probs[:, rows],
        )

    def beginnings(self, count: int) -> Self:
        """Return the first so many observations of each."""
        return replace(
            self,
            features=self.features[:count],
            present=self.present[:count],
            terminated=self.terminated[:count],
            probs=self.probs[: count - 1],
        )

    def parts(self, states: int) -> Iterator[Self]:
        """Yield episodes of like length, few enough for arrays over so many states to be small."""
        lengths, order = self.present.sum(dim=0).long().sort(descending=True, stable=True)
        first = 0
        while first < len(order):
            longest = int(lengths[first])
            count = max(_PART_ENTRIES // (longest * states), _FEWEST_IN_A_PART)
            yield self.beginnings(longest).select(order[first : first + count])
            first += count

    def among(self, states: Tensor | None) -> Self:
        """Return the episodes with tables of these states, and of one more that nothing enters.

        A move out of them stays put. The last state stands for those that are left out.
        """
        if states is None:
            return self
        places = torch.arange(len(states) + 1, device=states.device)
        successors = columns_of(states, len(self.start))[self.successors[:, states]]
        successors = functional.pad(successors, (0, 0, 0, 1), value=len(states))
        return replace(
            self,
            start=functional.pad(self.start[states], (0, 1)),
            successors=successors.where(successors < len(states), places[:, None]),
            ended=functional.pad(self.ended[states], (0, 1)),
        )

    def slipping(self, eta: float) -> Self:
        """Return the episodes under another rate of replaced actions."""
        return replace(self, probs=carried_out(self.asked(), self.probs.shape[2], eta))

    def asked(self) -> Tensor:
        """Return the requested actions, [steps, episodes]."""
        return self.probs.argmax(dim=2)

    def steps(self) -> Tensor:
        """Return the step of each row."""
        return torch.arange(len(self.features), device=self.features.device)

    def likelihoods(self, log_emissions: Tensor) -> Tensor:
        """Return the evidence at every step. Padding is no evidence."""
        return likelihoods(log_emissions * self.present[..., None], self.ended, self.terminated)

    def filter(self, likelihood: Tensor) -> Beliefs:
        """Return the beliefs that a policy would have held."""
        return run_filter(self.start, self.successors, self.probs, likelihood)

    def smooth(self, beliefs: Beliefs) -> Tensor:
        """Return γ, [steps + 1, episodes, states], with zeros for the padding."""
        return smooth(beliefs, self.successors, self.probs) * self.present[..., None]

    @torch.no_grad()
    def posteriors(self, log_emissions: Tensor) -> Tensor:
        """Return γ under these emissions: the E-step."""
        return self.smooth(self.filter(self.likelihoods(log_emissions)))


def columns_of(states: Tensor, count: int) -> Tensor:
    """Return the number that each of `count` states has in `Episodes.among(states)`."""
    places = torch.arange(len(states), device=states.device)
    return places.new_full((count,), len(states)).index_copy(0, states, places)


def standardise(features: Tensor, present: Tensor, *, images: bool) -> tuple[Tensor, Tensor]:
    """Centre and scale features in place, and return the centre and the scale."""
    flat, weights = features.flatten(0, 1), present.flatten() / present.sum()
    # Taking one observation away first leaves a constant feature at exactly 0.
    first = flat[0].clone()
    mean = weights @ flat.sub_(first)
    variances = weights @ flat.sub_(mean).square()
    if images:
        variances = variances.mean().expand_as(variances)
    else:
        typical = variances.where(variances > 0, torch.nan).nanmedian().nan_to_num(0)
        variances = variances.maximum(typical)
    scale = variances.sqrt().where(variances > 0, 1)
    flat.div_(scale)
    return first + mean, scale
