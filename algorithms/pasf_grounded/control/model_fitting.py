"""Fit the planner's model to the teacher's labels, which are far steadier than the encoder's."""

import copy
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional

from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.core.updates.objective import POLICY, Batch, Objective, Terms
from blockrl.algorithms.goal.control.planning import contact_probs
from blockrl.algorithms.goal.trainer import GoalTrainer, Part
from blockrl.algorithms.pasf_grounded.control.policy import GroundedPolicy
from blockrl.algorithms.pasf_grounded.perception import losses
from blockrl.algorithms.pasf_grounded.perception.representation import GroundedRepresentation
from blockrl.algorithms.pasf_grounded.segmentation.objects import visibility
from blockrl.algorithms.pasf_grounded.settings import PASFGroundedSettings

_AVERAGING = 0.02
_GUESSED = 0.5
"""The weight of a hidden object's label."""


class ModelFit(Part[PASFGroundedSettings]):
    """Trains `model`. The planner has a moving average of its weights."""

    policy: GroundedPolicy

    def __init__(self, trainer: GoalTrainer) -> None:
        super().__init__(trainer)
        self.model = copy.deepcopy(self.policy.planner.model).requires_grad_()
        self.optimizer = trainer.adam(
            (self.model.parameters(), self.settings.model_lr), name=POLICY
        )

    def fit(self, updates: int, moving: Tensor) -> Metrics:
        """Measure the scales anew, and take so many updates.

        Args:
            updates: How many. The first fit takes three times as many.
            moving: Whether each aligned step moves an object.
        """
        grounded = cast(GroundedRepresentation, self.trainer.representation)
        planner, relations = self.policy.planner, self.policy.actor.relations
        steps, first = grounded.states.steps(), grounded.states.first
        slots = first + torch.arange(self.buffer.aligned_slots, device=self.device)
        proprio = self.policy.context.scaled(self.trainer.proprio[slots])
        labels, seen = (
            torch.cat([planner.rectified(relations, latents), proprio], dim=1)
            for latents in (grounded.labels(slots - first), grounded.latents[slots])
        )
        objects = slice(relations.axes, relations.axes + 2 * relations.objects)

        weights, states = labels.isfinite().float(), labels.nan_to_num()
        weights[:, objects] *= visibility(grounded.finder.shown).clamp(min=_GUESSED)[:, None]
        moves = (labels[steps + 1] - labels[steps]).nan_to_num()
        self._measure(states[steps], moves, objects)
        # The planner will be given the encoder's changes, which flicker.
        flicker = 0.75 * (seen[steps + 1] - seen[steps] - moves).abs().median(0).values

        probs = torch.full_like(steps, 1 / len(steps), dtype=torch.float32)
        if relations.objects:
            cells = states[steps, objects] * relations.scale() / (1.5 * planner.contact)
            probs = probs.lerp(contact_probs(cells, moving) / 2, self.settings.contact_share)
            probs = probs * weights[steps, objects].amin(1) + 1e-9
        totals = probs.double().cumsum(0)
        offsets = torch.arange(-1, self.settings.unroll + 1, device=self.device)

        def draw(count: int) -> Batch:
            starts = first + steps[losses.draw_rows(totals, count, self.noise)]
            earlier, last = self.buffer.stacked(starts, 2)[:, 1:], self.buffer.last[starts, None]
            window = (starts[:, None] + offsets).maximum(earlier).minimum(last)
            real = (window[:, 1:] > window[:, :-1])[..., None]
            path = states[window - first]
            noise = torch.randn(path[:, 0].shape, generator=self.noise, device=self.device)
            return {
                "states": path[:, 1:],
                "moves": path[:, 1] - path[:, 0] + flicker * noise,
                "actions": self.buffer.actions[window[:, :-1]] * real,
                "weights": weights[window[:, 2:] - first] * real[:, 1:],
            }

        objective = Objective(
            self.optimizer, self._predict, self._loss, after=self._average, gains=False
        )
        if not planner.fitted:  # Its weights may be another run's.
            self.model.load_state_dict(planner.model.state_dict())
            updates, planner.fitted = 3 * updates, True
        rows = self.trainer.rows(self.settings.model_batch)
        return self.trainer.train_on_draws(objective, updates, rows, draw)

    def _measure(self, states: Tensor, moves: Tensor, objects: slice) -> None:
        planner, relations = self.policy.planner, self.policy.actor.relations
        size = self.policy.actor.latent_size
        deviation, mean = torch.std_mean(states, dim=0, correction=0)
        planner.mean.copy_(mean)
        planner.gain.copy_(1 / deviation.clamp(min=0.1))[objects] = 0
        # Distances mix a group's latents, so those share a scale.
        squares = moves.square().mean(0)
        groups = squares[:size].tensor_split([objects.start] if relations.objects else [])
        for group in groups:
            group.copy_((group > 0) * group.sum() / (group > 0).sum().clamp(min=1))
        planner.change.copy_(squares.sqrt() + 1e-6)

    def _predict(self, batch: Batch) -> Batch:
        now = batch["states"][:, 0], batch["moves"], batch["actions"]
        path = self.policy.planner.predict(self.model, self.policy.actor.relations, *now)
        return {"predicted": path[1:].permute(1, 2, 0, 3)}

    def _loss(self, batch: Batch, outputs: Batch) -> tuple[Tensor, Terms]:
        """Huber's, and nearly quadratic: the median of an uncertain push is no movement at all."""
        ahead = torch.arange(1, self.settings.unroll + 1, device=self.device)[:, None]
        scales = self.policy.planner.change * ahead.sqrt()
        errors = (outputs["predicted"] - batch["states"][:, 1:]) / scales
        huber = functional.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none")
        loss = (huber * batch["weights"]).mean()
        return loss, {"loss/dynamics": loss}

    def _average(self) -> None:
        self.policy.planner.model.follow(self.model, _AVERAGING)
