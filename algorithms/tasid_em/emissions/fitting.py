"""Expectation maximisation for the network and the Gaussians, from flat emissions."""

from typing import Any

import torch
from torch import Tensor

from blockrl.algorithms.core.trainer import Trainer
from blockrl.algorithms.core.updates.objective import POLICY, Batch, Objective, Terms
from blockrl.algorithms.tasid_em.emissions.densities import (
    SharedNetwork,
    StepGaussians,
    emission_loss,
    fit_gaussians,
    log_normalisers,
)
from blockrl.algorithms.tasid_em.episodes import Episodes
from blockrl.algorithms.tasid_em.settings import TASIDEMSettings


class NetworkFit:
    """Full-batch Adam on Σ γ·log e, with γ refreshed every few steps."""

    def __init__(
        self,
        model: SharedNetwork,
        settings: TASIDEMSettings,
        trainer: Trainer[Any, Any],
        *,
        images: bool,
    ) -> None:
        self.model = model
        self._length = settings.gradient_steps
        self._refresh = settings.refresh_every
        self._pooled = images
        self._penalty = settings.weight_penalty / (10 if images else 1)
        self._trainer = trainer
        self._adam = trainer.adam((model.parameters(), settings.lr), name=POLICY)

    def run(self, data: Episodes) -> None:
        """Take `algo.gradient_steps` steps."""
        self._descend(data, self._length)

    def finish(self, data: Episodes) -> None:
        """Take a quarter as many more."""
        self._descend(data, -(-self._length // 4))

    @torch.enable_grad()
    def _descend(self, data: Episodes, length: int) -> None:
        model, penalty = self.model, self._penalty / data.present.sum()
        posteriors: list[Tensor] = []

        def forward(batch: Batch) -> Batch:
            scores = model.scores(batch["obs"])
            normalisers = log_normalisers(scores, batch["present"], pooled=self._pooled)
            return {"log_emissions": scores - normalisers[:, None]}

        def loss(batch: Batch, outputs: Batch) -> tuple[Tensor, Terms]:
            if not posteriors:
                posteriors.append(data.posteriors(outputs["log_emissions"]))
            size = model.hidden.weight.square().sum() + model.output.weight.square().sum()
            return emission_loss(outputs["log_emissions"], posteriors[0]) + penalty * size, {}

        # These steps are never compiled, since every fit has data of another size.
        objective = Objective(self._adam, forward, loss)
        for step in range(length):
            if step % self._refresh == 0:
                posteriors.clear()
            self._trainer.updater.step(objective, {"obs": data.features, "present": data.present})
        with torch.no_grad():
            scores, steps = model.scores(data.features), len(data.features)
            model.log_normalisers[:] = log_normalisers(scores, data.present, pooled=True)[0]
            model.log_normalisers[:steps] = log_normalisers(
                scores, data.present, pooled=self._pooled
            )


class GaussianFit:
    """Closed-form M-steps. The E-step scores each observation against means that leave it out."""

    def __init__(self, model: StepGaussians, settings: TASIDEMSettings) -> None:
        self.model = model
        self._length = settings.gaussian_passes

    def run(self, data: Episodes) -> None:
        """Make `algo.gaussian_passes` passes."""
        self._iterate(data, self._length)

    def finish(self, data: Episodes) -> None:
        """Make a quarter as many more."""
        self._iterate(data, -(-self._length // 4))

    def _iterate(self, data: Episodes, length: int) -> None:
        model, present, steps = self.model, data.present[..., None], len(data.features)
        centres = (data.features * present).sum(dim=1) / present.sum(dim=1).clamp(min=1)
        centred = (data.features - centres[:, None]) * present
        emissions = model(data.features, data.steps())
        for _ in range(length):
            offsets, variances, emissions = fit_gaussians(centred, data.posteriors(emissions))
        model.means[:steps], model.variances[:steps] = centres[:, None] + offsets, variances
