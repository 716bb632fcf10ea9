"""Label the aligned states where that is easy: in their cutouts, which show no scenery or noise."""

from functools import partial

import torch
from torch import Tensor

from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.core.updates.objective import Batch, Objective, Terms
from blockrl.algorithms.goal.networks.encoders import by_camera
from blockrl.algorithms.goal.networks.spatial_softmax import PointNetwork
from blockrl.algorithms.goal.trainer import GoalTrainer, Part
from blockrl.algorithms.pasf_grounded.perception import losses
from blockrl.algorithms.pasf_grounded.perception.eigenmap import eigenmap
from blockrl.algorithms.pasf_grounded.perception.stages import in_stages
from blockrl.algorithms.pasf_grounded.perception.states import AlignedStates
from blockrl.algorithms.pasf_grounded.settings import PASFGroundedSettings

_STAGE = 50
"""Updates that share a learning rate."""
_VISIBLE = 8
"""The least change of a cutout's channel that counts, of 255."""
_TIME_GAP = 3
_TIME_SPREAD = 1.5
_WEIGHTS = {"loss/hand": 1.0, "loss/time": 0.1, "loss/anchor": 0.1}


class HandTeacher(Part[PASFGroundedSettings]):
    """Learns two kinds of latents: one an action, which sums it, and others that measure time."""

    def __init__(self, trainer: GoalTrainer, states: AlignedStates) -> None:
        self._states = states
        super().__init__(trainer)
        self._sizes = [len(trainer.task_spec.action_low), self.policy.actor.latent_size]
        layout, channels = trainer.task_spec.layout, max(self.settings.channels // 2, 2)
        self.network = PointNetwork(layout, 4, sum(self._sizes), channels).to(self.device)
        self.optimizer = trainer.adam((self.network.parameters(), self.settings.lr), name="teacher")
        self.outputs = torch.zeros(
            (self.buffer.aligned_slots, sum(self._sizes)), device=self.device
        )
        """Both kinds, for each state."""
        self.gains = torch.ones(sum(self._sizes), device=self.device)
        self.origin = torch.zeros_like(self.gains)
        self.summing = True

    def fit(self, updates: int, peak_lr: float, terms: list[str]) -> Metrics:
        """Train for one cycle of the rate, and label every state anew.

        Args:
            updates: How many.
            peak_lr: The cycle's highest rate.
            terms: Any of `hand`, `time`, and `anchor`, which holds the labels where they were.
        """
        states, steps = self._states, self._states.steps()
        rows = self.trainer.rows(self.settings.pairs)
        gap = self.settings.longest_gap if "hand" in terms else _TIME_GAP

        def draw() -> Batch:
            drawn = torch.randint(len(steps), (rows,), generator=self.noise, device=self.device)
            both, actions = states.pairs(steps[drawn], gap, self.noise)
            return {"states": both, "actions": actions}

        def forward(batch: Batch) -> Batch:
            return {"latents": self._read(batch["states"])}

        def loss(batch: Batch, read: Batch) -> tuple[Tensor, Terms]:
            both, actions, outputs = batch["states"], batch["actions"], read["latents"]
            hands, times = outputs.split(self._sizes, dim=1)
            before, after = hands.chunk(2)
            found = {
                "hand": losses.huber(after - before, losses.STEP * actions.sum(1)).mean(),
                "time": losses.time_contrast(*times.chunk(2)),
                "anchor": losses.huber(
                    outputs * self.gains, self.outputs[both] * self.gains
                ).mean(),
            }
            chosen = {f"loss/{name}": found[name] for name in terms}
            return torch.stack([_WEIGHTS[name] * x for name, x in chosen.items()]).sum(), chosen

        objective = Objective(self.optimizer, forward, loss, draw, gains=False)
        stage = partial(self.trainer.train, objective, tolerant=True)
        totals = in_stages(self.optimizer, updates, _STAGE, losses.one_cycle(peak_lr), stage)
        self.trainer.average_norms(self.network)
        self.label(states.every())
        return totals

    @torch.no_grad()
    def label(self, states: Tensor) -> None:
        """Fill `outputs` for these states."""
        for chunk in states.split(64):
            self.outputs[chunk] = self._read(chunk)

    def fit_spectral_embedding(self) -> None:
        """Put the states' eigenmap in place of their labels of time, for `anchor` to teach."""
        states, (first, size) = self._states, self._sizes
        self.outputs[states.every(), first:] = eigenmap(states.cutouts, states.episodes(), size)
        self.settle(None)
        self.outputs *= self.gains
        self.gains.sign_()

    def explained(self) -> Tensor:
        """Return the share of each summing latent's motion that its action explains.

        Pairs that look the same say nothing on that: the robot is out of view, or against a wall.
        """
        generator = self.trainer.common_generator()
        both, actions = self._states.pairs(
            self._states.steps(), self.settings.longest_gap, generator
        )
        before, after = self.outputs[both, : self._sizes[0]].chunk(2)
        cutouts, pairs = self._states.cutouts, both.view(2, -1).split(256, dim=1)
        gaps = [(cutouts[a].short() - cutouts[b]).abs().flatten(1).amax(1) for a, b in pairs]
        moved = torch.cat(gaps) > _VISIBLE
        return losses.explained((after - before)[moved], actions.sum(1)[moved])

    def settle(self, axes: Tensor | None) -> None:
        """Keep the summing latents of these axes, or with None those of time. Centre them."""
        outputs, self.summing = self.outputs[self._states.steps()], axes is not None
        hands, times = self.gains.zero_().split(self._sizes)
        self.origin.copy_(outputs.mean(0))
        if axes is None:
            times += _TIME_SPREAD / outputs[:, len(hands) :].var(0).sum().sqrt().clamp(min=1e-6)
        else:
            hands += axes

    def latents(self, states: Tensor) -> Tensor:
        """Return the latents that it has settled on."""
        both = (self.outputs[states] - self.origin) * self.gains
        latents: Tensor = both.split(self._sizes, dim=-1)[not self.summing]
        return latents

    def _read(self, states: Tensor) -> Tensor:
        planes = by_camera(self._states.cutouts.index_select(0, states)).permute(0, 3, 1, 2)
        outputs: Tensor = self.network(planes / 128)[0]
        return outputs
