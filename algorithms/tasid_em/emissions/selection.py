"""Fit the emission models, and keep the one, and the table, that predict the episodes best."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from blockrl.algorithms.core.trainer import Trainer
from blockrl.algorithms.tasid_em.emissions.clustering import cluster
from blockrl.algorithms.tasid_em.emissions.codebook import Codebook, CodebookFit, Guess
from blockrl.algorithms.tasid_em.emissions.densities import SharedNetwork, StepGaussians
from blockrl.algorithms.tasid_em.emissions.fitting import GaussianFit, NetworkFit
from blockrl.algorithms.tasid_em.emissions.tiles import Layout, TileFit
from blockrl.algorithms.tasid_em.episodes import Episodes
from blockrl.algorithms.tasid_em.hmm import Beliefs
from blockrl.algorithms.tasid_em.settings import Emission, TASIDEMSettings
from blockrl.algorithms.tasid_em.table import repair as mending
from blockrl.algorithms.tasid_em.validation.diagnostics import better_emission, held_out_gain

Fit = NetworkFit | GaussianFit | CodebookFit | TileFit

_MOST_MEANS = 1 << 25
_CRISP = 0.1
"""Codes that leave less than this share of the variance hold all that an observation says."""
_SETTLED = 64
"""From so many episodes, a codebook that is ahead has no rivals, and the table is doubted."""
_MOST_TRIALS, _MOST_PRUNED = 3, 6
_WORTH_AN_EDIT, _MOST_AN_EPISODE = 10.0, 5.0
"""Nats."""
_CHECKED_ENTRIES = 1 << 25


@dataclass(frozen=True)
class Fitted:
    """A model, with the episodes and the tables that it was fitted on."""

    name: Emission
    fit: Fit
    data: Episodes

    def follow(self, data: Episodes) -> tuple[Tensor, Beliefs]:
        """Return the evidence that the model finds in these episodes, and the beliefs."""
        likelihood = data.likelihoods(self.fit.model(data.features, data.steps()))
        return likelihood, data.filter(likelihood)

    def gain(self, data: Episodes) -> Tensor:
        """Return `held_out_gain`."""
        likelihood, beliefs = self.follow(data)
        return held_out_gain(beliefs.predicted, likelihood, data.present)

    def log_likelihoods(self) -> Tensor:
        """Return that of each of the `newest` episodes, up to a constant."""
        data = newest(self.data)
        emissions = self.fit.model(data.features, data.steps())
        likelihood = data.likelihoods(emissions)
        foreseen = (data.filter(likelihood).predicted * likelihood).sum(dim=2).log()
        return ((foreseen + emissions.amax(dim=2)) * data.present).sum(dim=0)


class Mended(NamedTuple):
    """A fit on the best table that was tried."""

    fitted: Fitted
    contradicted: mending.Edits
    unconfirmed: int
    """The number of moves for which another successor may explain the episodes as well."""


class ModelSelection:
    """One iteration's fits.

    Args:
        settings: The method's.
        data: All episodes, with the tables of the states to fit.
        guess: The last iteration's emissions, if there was one.
        layout: That of the simulator's views, if tiles are to be fitted.
        trainer: Takes the gradient steps.
        images: Whether observations are.
    """

    def __init__(
        self,
        settings: TASIDEMSettings,
        data: Episodes,
        guess: Guess | None,
        layout: Layout | None,
        trainer: Trainer[Any, Any],
        *,
        images: bool,
    ) -> None:
        self._settings, self._data, self._guess = settings, data, guess
        self._layout, self._trainer, self._images = layout, trainer, images
        self._count = count = data.present.shape[1]
        self._cut = count - max(round(settings.held_out * count), 1) if count > 1 else count
        wanted = settings.emission == "codebook"
        if settings.emission == "auto" and layout is None:
            wanted = bool((data.successors == data.successors[0]).all())
        self._clusters = cluster(data.features[data.present > 0]) if wanted else None

    def held_out(self, data: Episodes) -> Episodes:
        """Return the newest episodes, which `fit` does not learn from."""
        return newest(data.select(slice(min(self._cut, self._count - 1), None)))

    def entrants(self, last: Emission | None) -> list[Emission]:
        """Return the models that are worth fitting, given any choice that has done well."""
        if self._layout is not None:
            return ["tiles"]
        if self._settings.emission in ("network", "gaussian"):
            return [self._settings.emission]
        names: list[Emission] = ["network"]
        if self._data.features[:, 0].numel() * len(self._data.start) <= _MOST_MEANS:
            names.append("gaussian")
        if not self._clusters:
            return names
        alone = last == "codebook" and self._count >= _SETTLED and self._clusters.noise < _CRISP
        return ["codebook"] if alone or self._settings.emission != "auto" else [*names, "codebook"]

    def fit(self, name: Emission) -> Fitted:
        """Fit a model to the older episodes."""
        return self._fit(name, self._data, self._guess)

    def new_fit(self, name: Emission, guess: Guess | None = None) -> Fit:
        """Return a model's fit, before its first step."""
        data, settings = self._data, self._settings
        sizes = (len(data.successors) + 1, len(data.start), data.features.shape[2])
        if name == "network":
            network = SharedNetwork(*sizes, settings.hidden).to(data.start.device)
            return NetworkFit(network, settings, self._trainer, images=self._images)
        if name == "gaussian":
            return GaussianFit(StepGaussians(*sizes).to(data.start.device), settings)
        if name == "codebook":
            assert self._clusters is not None
            return CodebookFit(Codebook.of(self._clusters, len(data.start)), guess)
        assert self._layout is not None
        return TileFit(self._layout, guess)

    def winner(self, fits: list[Fitted], gains: dict[Emission, float]) -> Fitted:
        """Return the fit that `better_emission` picks."""
        best = better_emission(gains, max(self._count - self._cut, 1))
        return next(fitted for fitted in fits if fitted.name == best)

    def mend(self, fitted: Fitted, original: Tensor, eta: float) -> Mended:
        """Return the fit on the best table that was tried, and what still speaks against it.

        Args:
            fitted: On the last iteration's table.
            original: The simulator's. It is preferred unless another is clearly better.
            eta: η.
        """
        if self._count < _SETTLED:
            return Mended(fitted, {}, 0)
        fitted = self._simplest(fitted, original)
        contradicted, unconfirmed, proposals = _suspects(fitted, eta)
        tried: list[mending.Edits] = []
        refuted: list[mending.Edits] = []
        while len(tried) < _MOST_TRIALS:
            if (edits := next((e for e in proposals if e and e not in tried), None)) is None:
                break
            tried.append(edits)
            rival = self._refit(fitted, mending.edited(fitted.data.successors, edits))
            if _clearly_better(rival, fitted):
                # It may only have found a better optimum, which the old table has too.
                fitted = self._simplest(rival, fitted.data.successors)
                contradicted, unconfirmed, proposals = _suspects(fitted, eta)
            elif _clearly_better(fitted, rival):
                refuted.append(edits)
        if 1 < len(edits := mending.differences(original, fitted.data.successors)) <= _MOST_PRUNED:
            for move in edits:
                kept = mending.differences(original, fitted.data.successors)
                kept.pop(move)
                fitted = self._simplest(fitted, mending.edited(original, kept))
            contradicted, unconfirmed, _ = _suspects(fitted, eta)
        return Mended(fitted, contradicted, sum(edit not in refuted for edit in unconfirmed))

    def _simplest(self, fitted: Fitted, simpler: Tensor) -> Fitted:
        if torch.equal(simpler, fitted.data.successors):
            return fitted
        other = self._refit(fitted, simpler)
        return fitted if _clearly_better(fitted, other) else other

    def _refit(self, fitted: Fitted, successors: Tensor) -> Fitted:
        data, model = replace(self._data, successors=successors), fitted.fit.model
        return self._fit(fitted.name, data, lambda part: model(part.features, part.steps()))

    def _fit(self, name: Emission, data: Episodes, guess: Guess | None) -> Fitted:
        fit = self.new_fit(name, guess)
        fit.run(data.select(slice(self._cut)))
        return Fitted(name, fit, data)


def newest(data: Episodes) -> Episodes:
    """Return as many of the newest episodes as a check can hold over all their states."""
    return data.select(
        slice(-max(_CHECKED_ENTRIES // data.present[:, 0].numel() // len(data.start), 8), None)
    )


def _suspects(
    fitted: Fitted, eta: float
) -> tuple[mending.Edits, list[mending.Edits], list[mending.Edits]]:
    """Return the contradicted moves, an edit for each unconfirmed one, and sets of edits to try."""
    data, model = newest(fitted.data), fitted.fit.model
    likelihood, beliefs = fitted.follow(data)
    posteriors = data.smooth(beliefs)
    codes = model.encode(data.features) if isinstance(model, Codebook) else None
    contradicted = mending.contradictions(data, likelihood, posteriors, codes, eta)
    unmatched = {} if codes is None else mending.unmatched(data, posteriors, codes)
    firsts = [dict(list(edits.items())[:1]) for edits in (contradicted, unmatched)]
    by_step = isinstance(model, SharedNetwork | StepGaussians)
    doubted = mending.unconfirmed(data, likelihood, posteriors, eta) if by_step else {}
    unconfirmed = [{move: successor} for move, successor in doubted.items()]
    return contradicted, unconfirmed, [unmatched, contradicted, *firsts, *unconfirmed]


def _clearly_better(fitted: Fitted, other: Fitted) -> bool:
    """Whether it explains many episodes better. One alone, however long, counts for little."""
    gaps = fitted.log_likelihoods() - other.log_likelihoods()
    gaps = gaps.clamp(-_MOST_AN_EPISODE, _MOST_AN_EPISODE)
    return bool(gaps.sum() > _WORTH_AN_EDIT + 2 * gaps.square().sum().sqrt())
