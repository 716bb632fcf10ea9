"""The cross-entropy method, through the learned model."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.linalg import vector_norm

from blockrl.algorithms.core.policy import Memory
from blockrl.algorithms.goal.control import planning
from blockrl.algorithms.mpc.model import POSITION, Dynamics, Scales
from blockrl.algorithms.state_goal.policy import StatePolicy


class Planner(StatePolicy):
    """Its memory is the rest of its last plan."""

    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__(description)
        sizes = self.action_size, description["hidden"], description["members"]
        self.dynamics, self.scales = Dynamics(self.layout, *sizes), Scales(self.layout)
        self.table = nn.Buffer(planning.plan_table(description["plan_steps"], self.action_size))

    def blank_memory(self, count: int) -> Memory:
        """Return zeros for so many new episodes."""
        return planning.blank_plan(self.table, count)

    def step(
        self, states: Tensor, goals: Tensor, memory: Memory, noise: Tensor | None = None
    ) -> tuple[Tensor, Memory]:
        """Improve the last plan, and return its first actions."""
        costs = partial(self.costs, states, goals, exploring=noise is not None)
        sizes = self.description["plans"], self.description["plan_rounds"]
        return planning.plan_ahead(costs, self.table, memory, *sizes, noise)

    def costs(self, states: Tensor, goals: Tensor, plans: Tensor, exploring: bool) -> Tensor:
        """Return the cost of each of the plans, [batch, plans, steps, axes]."""
        settings, size, count = self.description, self.layout.goal_size, plans.shape[1]
        states, goals = (x[:, None].expand(-1, count, -1).flatten(0, 1) for x in (states, goals))
        path = [states.expand(self.dynamics.members, -1, -1)]
        for actions in plans.flatten(0, 1).unbind(1):
            path.append(self.dynamics(path[-1], actions, self.standardise, self.scales))
        imagined = torch.stack(path)
        achieved = imagined[..., -size:]
        ways = goals - achieved[1:]
        left = vector_norm(ways, dim=-1, keepdim=True)
        heading = (ways / left.maximum(0.5 * self.scales.contact))[..., :POSITION]
        apart = vector_norm(imagined[1:] @ self.scales.offset - self.scales.lead * heading, dim=-1)
        costs = left[..., 0] + settings["approach_weight"] * apart
        if exploring:
            disagreement = planning.disagreement(achieved).minimum(0.3 * self.scales.contact)
            costs = costs - settings["curiosity"] * disagreement
        ahead = torch.arange(len(costs), dtype=costs.dtype, device=costs.device)
        weights = settings["gamma"] ** ahead
        weights = torch.cat([weights[:-1], weights[-1:] / (1 - settings["gamma"])])
        return (weights @ costs.mean(1)).unflatten(0, (-1, count))
