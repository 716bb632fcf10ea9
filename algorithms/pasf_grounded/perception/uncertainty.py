"""Teach the policy how far off its reading of the robot is, so that it can stop when it is lost."""

from typing import cast

import torch
from torch import Tensor

from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.core.updates.objective import Batch, Objective, Terms
from blockrl.algorithms.goal.control.sac import euclidean
from blockrl.algorithms.goal.trainer import GoalTrainer, Part
from blockrl.algorithms.pasf_grounded.augmentation.corruptions import Corrupted
from blockrl.algorithms.pasf_grounded.control.policy import GroundedPolicy
from blockrl.algorithms.pasf_grounded.perception.labelled import Labelled
from blockrl.algorithms.pasf_grounded.settings import PASFGroundedSettings

_PASSES, _BATCH, _RATE = 4, 128, 1e-3
_FIRST_PASSES, _FIRST_UPDATES = 24, 1200
"""A first fit on few frames takes more passes, or it would call a sound encoder blind."""
_EMPTY = 8
"""One batch of frames in so many shows scenery alone."""
_FLOOR = 0.01


class Uncertainty(Part[PASFGroundedSettings]):
    """Trains `policy.log_error` on the acting encoder's errors in corrupted frames.

    An error is measured in spreads of the robot's latents, so a blind guess has about 1.
    """

    policy: GroundedPolicy

    def __init__(self, trainer: GoalTrainer) -> None:
        super().__init__(trainer)
        weights = self.policy.log_error.parameters()
        self.optimizer = trainer.adam((weights, _RATE), name="uncertainty")

    def fit(self, grounded: Labelled, batches: int, first: bool) -> Metrics:
        """Read so many batches of frames, and take a few updates for each."""
        if not batches:
            return {}
        evidence, errors = self._measure(grounded, batches)

        def draw(count: int) -> Batch:
            rows = torch.randint(len(errors), (count,), generator=self.noise, device=self.device)
            return {"evidence": evidence[rows], "errors": errors[rows]}

        def forward(batch: Batch) -> Batch:
            return {"log_error": self.policy.log_error(batch["evidence"])[:, 0]}

        def loss(batch: Batch, outputs: Batch) -> tuple[Tensor, Terms]:
            # An exponential distribution's negative log-likelihood, which is least at its mean.
            log_error = outputs["log_error"]
            mean = (log_error + batch["errors"] * (-log_error).exp()).mean()
            return mean, {"loss/uncertainty": mean}

        objective = Objective(self.optimizer, forward, loss, gains=False)
        rows = self.trainer.rows(_BATCH)
        updates = _PASSES * batches
        if first and batches >= _EMPTY:  # Fewer would be learned by heart.
            updates = max(updates, min(_FIRST_PASSES * batches, _FIRST_UPDATES))
        return self.trainer.train_on_draws(objective, updates, rows, draw)

    @torch.no_grad()
    def _measure(self, grounded: Labelled, batches: int) -> tuple[Tensor, Tensor]:
        augmentation, steps = self.trainer.augmentation, grounded.states.steps()
        own = slice(self.policy.actor.relations.axes if grounded.finder.count else None)
        spread = grounded.labels(steps)[:, own].nan_to_num().var(0, correction=0).sum().sqrt()
        shape = batches, 2 * self.trainer.rows(self.settings.pairs)
        drawn = steps[torch.randint(len(steps), shape, generator=self.noise, device=self.device)]
        evidence, errors = [], []
        augmentation.renew()
        for index, states in enumerate(drawn):
            empty = index % _EMPTY == 1 and isinstance(augmentation, Corrupted)
            show = cast(Corrupted, augmentation).show_scenery if empty else augmentation.show
            frames = show(states + grounded.states.first, self.noise)
            reading = self.policy.encoder.read(self.trainer.as_frames_or_goals(frames))
            gaps = (reading.latents - grounded.labels(states))[:, own].nan_to_num()
            evidence.append(reading.evidence)
            errors.append((euclidean(gaps) / (spread + 1e-6)).clamp(min=1 if empty else _FLOOR))
        return torch.cat(evidence), torch.cat(errors)
