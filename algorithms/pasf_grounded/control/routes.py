"""Teach the planner how long the way to a goal is, where latents measure closeness in time.

Such latents lie on a curved surface. The straight gap to a distant goal can stand at right angles
to it, or point the long way round, and a plan that narrows that gap then comes to rest.
"""

import torch
from torch import Tensor
from torch.nn import functional

from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.core.updates.objective import Batch, Objective, Terms
from blockrl.algorithms.goal.trainer import GoalTrainer, Part
from blockrl.algorithms.pasf_grounded.control.policy import GroundedPolicy
from blockrl.algorithms.pasf_grounded.perception.losses import evenly
from blockrl.algorithms.pasf_grounded.settings import PASFGroundedSettings

_PLACES, _NEAREST, _BATCH = 1024, 10, 256
_FLICKER = 0.04


def route_lengths(places: Tensor) -> Tensor:
    """Return those between all places, by way of each one's nearest, or else the straight gaps."""
    from scipy.sparse.csgraph import dijkstra  # Here, since a loaded policy never needs it.

    gaps = torch.cdist(places, places)
    lengths, nearest = gaps.topk(min(1 + _NEAREST, len(places)), largest=False)
    roads = torch.zeros_like(gaps).scatter_(1, nearest, lengths + 1e-6)
    routes = torch.from_numpy(dijkstra(roads.cpu().numpy(), directed=False)).to(gaps)
    return torch.where(routes.isfinite(), routes, gaps)


class RouteFit(Part[PASFGroundedSettings]):
    """Trains the planner's `detour` on the shortest routes through visited states."""

    policy: GroundedPolicy

    def __init__(self, trainer: GoalTrainer) -> None:
        super().__init__(trainer)
        weights = self.policy.planner.detour.parameters()
        self.optimizer = trainer.adam((weights, self.settings.model_lr), name="routes")

    def fit(self, latents: Tensor, updates: int) -> Metrics:
        """Take so many updates, given the latents of all visited states."""
        places, planner = evenly(latents, _PLACES), self.policy.planner
        routes = route_lengths(places)
        planner.winding.fill_(1)
        planner.winds = True

        def draw(count: int) -> Batch:
            shape = 2, count
            ends = torch.randint(len(places), shape, generator=self.noise, device=self.device)
            noise = torch.randn(places[ends].shape, generator=self.noise, device=self.device)
            here, there = places[ends] + _FLICKER * noise
            return {"latents": here, "goals": there, "lengths": routes[ends[0], ends[1]]}

        def forward(batch: Batch) -> Batch:
            return {"lengths": planner.distance(batch["latents"], batch["goals"])}

        def loss(batch: Batch, outputs: Batch) -> tuple[Tensor, Terms]:
            error = functional.smooth_l1_loss(outputs["lengths"], batch["lengths"])
            return error, {"loss/routes": error}

        objective = Objective(self.optimizer, forward, loss, gains=False)
        return self.trainer.train_on_draws(objective, updates, self.trainer.rows(_BATCH), draw)
