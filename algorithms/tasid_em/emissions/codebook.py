"""Emissions as a table: observations are clustered into codes, with p(code | state) for each."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from blockrl.algorithms.tasid_em.emissions.clustering import Clusters, nearest
from blockrl.algorithms.tasid_em.episodes import Episodes
from blockrl.algorithms.tasid_em.hmm import likelihoods

Guess = Callable[[Episodes], Tensor]
"""Returns an earlier fit's log e."""

_PSEUDO_COUNT = 1.0
_PASSES = 8


class Codebook(nn.Module):
    """e(x | s) = P(code of x | s). The last code is for what is far from every centre."""

    axes: Tensor
    centres: Tensor
    radius: Tensor
    log_chances: Tensor

    def __init__(self, states: int, features: int, components: int, codes: int) -> None:
        super().__init__()
        self.sizes = {"components": components, "codes": codes}
        self.register_buffer("axes", torch.zeros(features, components))
        self.register_buffer("centres", torch.zeros(codes, components))
        self.register_buffer("radius", torch.zeros(()))
        self.register_buffer("log_chances", torch.zeros(codes + 1, states))

    @classmethod
    def of(cls, clusters: Clusters, states: int) -> Self:
        """Return one with these codes, in which all states look alike."""
        features, components = clusters.axes.shape
        book = cls(states, features, components, len(clusters.centres)).to(clusters.axes.device)
        book.axes, book.centres, book.radius = clusters.axes, clusters.centres, clusters.radius
        return book

    def encode(self, features: Tensor) -> Tensor:
        """Return the code of each observation, [rows, batch]."""
        distances, codes = nearest(features @ self.axes, self.centres)
        return codes.where(distances <= self.radius, self.sizes["codes"])

    def forward(self, features: Tensor, steps: Tensor) -> Tensor:
        """Return log e, [rows, batch, states], of [rows, batch, features]."""
        return self.log_chances[self.encode(features)]


def code_probs(counts: Tensor) -> Tensor:
    """Return P(code | state) from soft counts, [codes, states]. An unseen state may show any.

    The shares are sharpened, since a state tends to have one appearance. Otherwise a state would
    borrow its neighbour's code, to explain slips that are not uniform.
    """
    totals, weights = counts.sum(dim=0), counts * (1 + counts)
    sharpened = weights * (totals / weights.sum(dim=0).clamp(min=1e-12))
    return (sharpened + _PSEUDO_COUNT / len(counts)) / (totals + _PSEUDO_COUNT)


class CodebookFit:
    """Baum–Welch on the codes, from two starts. The likelier optimum is kept."""

    def __init__(self, model: Codebook, guess: Guess | None) -> None:
        self.model, self._guess = model, guess

    def run(self, data: Episodes) -> None:
        """Start from flat emissions, and from the guess."""
        coded = _Coded(data, self.model.encode(data.features), len(self.model.log_chances))
        starts = [coded.grown()]
        if self._guess:
            starts.append(coded.m_step(data.posteriors(self._guess(data))))
        optima = [coded.baum_welch(start, _PASSES) for start in starts]
        self.model.log_chances = max(optima, key=lambda optimum: optimum[1])[0].log()

    def finish(self, data: Episodes) -> None:
        """Go on for a few passes."""
        coded = _Coded(data, self.model.encode(data.features), len(self.model.log_chances))
        self.model.log_chances = coded.baum_welch(self.model.log_chances.exp(), 3)[0].log()


class _Coded:
    """Episodes as codes, [steps + 1, episodes].

    A state that holds the agent shows its code once. Were each repeat a new draw, the first
    episode to be ascribed to such a state would shut out all others.
    """

    def __init__(self, data: Episodes, codes: Tensor, kinds: int) -> None:
        self._data, self._codes, self._kinds = data, codes, kinds
        self._repeats = torch.cat([torch.zeros_like(codes[:1]).bool(), codes[1:] == codes[:-1]])
        table = data.successors[0]
        self._holds = (table == torch.arange(len(table), device=table.device)[:, None]).all(dim=1)
        self._holds &= data.ended == 0

    def baum_welch(self, probs: Tensor, passes: int) -> tuple[Tensor, float]:
        """Return the probabilities after so many passes, and the log-likelihood before the last."""
        data, kinds = self._data, self._kinds
        shown = (self._codes + kinds * self._repeats).where(data.present > 0, 2 * kinds)
        rows = shown + (2 * kinds + 1) * (2 * data.terminated).long()
        endings = torch.linspace(0, 1, 3, device=rows.device)[:, None]
        for _ in range(passes):
            repeated = probs.masked_fill(self._holds, 1)
            table = torch.cat([probs, repeated, torch.ones_like(probs[:1])]).log()
            evidence = likelihoods(table, data.ended, endings).flatten(0, 1)[rows]
            beliefs = data.filter(evidence)
            probs = self.m_step(data.smooth(beliefs))
        foreseen = (beliefs.predicted * evidence).sum(dim=2).log() + table.amax(dim=1)[shown]
        return probs, float((foreseen * data.present).sum())

    def m_step(self, posteriors: Tensor) -> Tensor:
        """Return `code_probs` under γ."""
        counts = posteriors.new_zeros(2 * self._kinds, posteriors.shape[2])
        rows = (self._codes + self._kinds * self._repeats).flatten()
        new, repeated = counts.index_add_(0, rows, posteriors.flatten(0, 1)).chunk(2)
        return code_probs(new + repeated * ~self._holds)

    def grown(self) -> Tensor:
        """Fit ever longer beginnings: near the start few states are likely, and settle first."""
        probs, steps = self._data.start.new_ones(self._kinds, len(self._holds)), 1
        while (steps := steps + 1 + steps // 8) < len(self._codes):
            beginnings = _Coded(self._data.beginnings(steps), self._codes[:steps], self._kinds)
            probs = beginnings.baum_welch(probs, 2)[0]
        return probs
