"""The policy's encoder learns the teacher's labels from corrupted frames."""

import copy
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import get_ema_multi_avg_fn

from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.core.updates.objective import Batch, Objective, Terms
from blockrl.algorithms.goal.networks.actor_critic import full_precision
from blockrl.algorithms.goal.networks.encoders import by_camera
from blockrl.algorithms.goal.networks.spatial_softmax import SpatialSoftmaxEncoder, standardised
from blockrl.algorithms.goal.trainer import EncoderBatch, GoalTrainer, Part
from blockrl.algorithms.pasf_grounded.augmentation.corruptions import Corrupted, moved_places
from blockrl.algorithms.pasf_grounded.perception import losses
from blockrl.algorithms.pasf_grounded.perception.labelled import Labelled
from blockrl.algorithms.pasf_grounded.perception.stages import in_stages
from blockrl.algorithms.pasf_grounded.settings import PASFGroundedSettings

_STAGE = 100
"""Updates that share a learning rate, and a stock of random pictures."""
_HALVED = 3000
"""Updates after which the rate is half its peak."""
_WINDOW = 0.04
"""The share of all updates so far over which the weights that act are averaged."""
_NEAR = 3
_WEIGHTS = {"loss/latents": 1.0, "loss/gaps": 1.0, "loss/outline": 2.0, "loss/maps": 0.05}


class Student(Part[PASFGroundedSettings]):
    """Sees pairs of states, near and far, as a policy sees a frame and its goal.

    The policy gets a running mean of its weights. So it is sound after any epoch, and the rate's
    schedule need not know the budget.
    """

    def __init__(self, trainer: GoalTrainer) -> None:
        super().__init__(trainer)
        self._acting = cast(SpatialSoftmaxEncoder, self.policy.encoder).network
        self.network = copy.deepcopy(self._acting)
        self.outline = nn.Linear(self.settings.channels, 4).to(self.device)
        """Gives the foreground's share of each quarter of a cell."""
        weights = [*self.network.parameters(), *self.outline.parameters()]
        self.optimizer = trainer.adam((weights, self.settings.lr), name="student")
        self.updates = 0

    def adopt(self, state: dict[str, Any]) -> None:
        """Go on from the weights that act, at the rate of a run that is well under way."""
        super().adopt(state)
        self.network.load_state_dict(self._acting.state_dict())
        self.updates = _HALVED

    def use(self, latents: Tensor) -> None:
        """Keep all latents at 0 but these."""
        for network in (self.network, self._acting):
            network.used.copy_(latents)

    def follow_peaks(self, objects: int, first: int, gain: Tensor) -> None:
        """Read so many objects, from latent `first` on, at their maps' peaks."""
        weights = cast(SpatialSoftmaxEncoder, self.policy.encoder).from_peaks.zero_().flatten(0, 1)
        weights[: 2 * objects, first:].diagonal().copy_(gain)

    def fit(self, grounded: Labelled, updates: int) -> Metrics:
        """Take so many updates, and return the means of the loss's terms."""
        steps = grounded.states.steps()
        probs = grounded.state_probs(steps).cumsum(0)
        means, weights = (_floats(network) for network in (self._acting, self.network))
        rows = self.trainer.rows(self.settings.pairs)

        def draw() -> Batch:
            first, far = steps[losses.draw_rows(probs, 2 * rows, self.noise)].chunk(2)
            both, _ = grounded.states.pairs(first, _NEAR, self.noise)
            both[rows::2] = far[::2]
            slots = both + grounded.states.first
            with full_precision(both):
                shown = self.trainer.augmentation.show(slots, self.noise)
            return {"slots": slots, "frames": self.trainer.as_frames_or_goals(shown)}

        def average() -> None:
            decay = 1 - 1 / (1 + _WINDOW * self.updates)
            get_ema_multi_avg_fn(decay)(means, weights, self.updates)

        def rate(_: float) -> float:
            rising = 1.0 if self.updates else 0.5
            return rising * self.settings.lr / (1 + self.updates / _HALVED)

        def stage(count: int) -> Metrics:
            self.trainer.augmentation.renew()
            loss = partial(self._loss, grounded)
            # Its time goes to convolutions and warps, at which torch's eager kernels are better.
            objective = Objective(self.optimizer, self._forward, loss, draw, average, gains=False)
            terms = self.trainer.train(objective, count, tolerant=True)
            self.updates += count
            return terms

        totals = in_stages(self.optimizer, updates, _STAGE, rate, stage)
        self.trainer.average_norms(self.network)
        return totals

    def _forward(self, batch: Batch) -> Batch:
        latents, maps, features = self.network(standardised(batch["frames"]))
        logits = functional.pixel_shuffle(self.outline(features).permute(0, 3, 1, 2), 2).float()
        return {"latents": latents, "maps": maps, "outline": logits}

    def _loss(self, grounded: Labelled, batch: Batch, outputs: Batch) -> tuple[Tensor, Terms]:
        augmentation, slots, shown = self.trainer.augmentation, batch["slots"], batch["frames"]
        latents, maps, logits = outputs["latents"], outputs["maps"], outputs["outline"]
        both = slots - grounded.states.first
        with full_precision(both):
            errors = (latents - grounded.labels(both)).nan_to_num()
            terms = {
                "loss/latents": losses.huber(errors, torch.zeros_like(errors)).mean(),
                "loss/gaps": losses.huber(*errors.chunk(2)).mean(),
            }
            if isinstance(augmentation, Corrupted):
                opacity, cameras = augmentation.opacity, len(maps) // len(both)
                if cameras > 1:  # One that was blackened shows no foreground.
                    opacity = opacity * by_camera(shown).amax((1, 2, 3), keepdim=True).sign()
                shares = functional.avg_pool2d(opacity, 2)
                logits = logits[:, :, : shares.shape[2], : shares.shape[3]]
                terms["loss/outline"] = functional.binary_cross_entropy_with_logits(logits, shares)
                if count := grounded.finder.count:
                    places = grounded.finder.places[both, :count]
                    places = moved_places(places, augmentation.moves[::cameras])
                    own = maps[::cameras, :count]
                    terms["loss/maps"] = losses.map_error(own, places, self.network.grid)
            total = torch.stack([_WEIGHTS[name] * term for name, term in terms.items()]).sum()
        return self.trainer.representation.with_loss_terms(
            total, terms, EncoderBatch(slots, shown, latents)
        )


def _floats(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
