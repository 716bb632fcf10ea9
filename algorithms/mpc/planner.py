"""The cross-entropy method, through the learned model."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.linalg import vector_norm
from torch.nn import functional

from blockrl.algorithms.core.policy import Memory
from blockrl.algorithms.mpc.model import POSITION, Dynamics, Scales
from blockrl.algorithms.state_goal.policy import StatePolicy

_TABLE, _KNOTS = 2039, 4
_SPREAD, _LEAST_SPREAD, _ACTION_NOISE = 0.6, 0.05, 0.15
_GENTLE = 0.07
"""The spread of the plans that are drawn round rest. The wide ones alone never settle on a goal."""


class Planner(StatePolicy):
    """Its memory is the rest of its last plan. Plans come from a stored table, so it repeats."""

    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__(description)
        sizes = self.action_size, description["hidden"], description["members"]
        self.dynamics, self.scales = Dynamics(self.layout, *sizes), Scales(self.layout)
        knots = torch.randn(_TABLE, self.action_size, _KNOTS)
        lines = functional.interpolate(
            knots, description["plan_steps"], mode="linear", align_corners=True
        )
        self.table = nn.Buffer(lines.mT.contiguous())

    def blank_memory(self, count: int) -> Memory:
        """Return zeros for so many new episodes."""
        plan = self.table.new_zeros(count, *self.table.shape[1:])
        return {"plan": plan, "drawn": plan.new_zeros(count)}

    def step(
        self, states: Tensor, goals: Tensor, memory: Memory, noise: Tensor | None = None
    ) -> tuple[Tensor, Memory]:
        """Improve the last plan, and return its first actions."""
        plan, drawn, count = memory["plan"], memory["drawn"], self.description["plans"]
        spread, rows = torch.full_like(plan, _SPREAD), torch.arange(count - 1, device=plan.device)
        for _ in range(self.description["plan_rounds"]):
            draws = self.table[(drawn.long()[:, None] + rows) % _TABLE]
            varied = (plan[:, None] + spread[:, None] * draws[:, count // 8 :]).clamp(-1, 1)
            plans = torch.cat([plan[:, None], varied, _GENTLE * draws[:, : count // 8]], dim=1)
            costs = self.costs(states, goals, plans, exploring=noise is not None)
            best = costs.topk(max(count // 8, 2), largest=False).indices
            elite = plans.gather(1, best[..., None, None].expand(-1, -1, *plan.shape[1:]))
            plan, spread = elite[:, : count // 16 or 1].mean(1), elite.std(1) + _LEAST_SPREAD
            drawn = (drawn + count) % _TABLE
        actions = plan[:, 0] if noise is None else (plan[:, 0] + _ACTION_NOISE * noise).clamp(-1, 1)
        return actions, {"plan": torch.cat([plan[:, 1:], plan[:, -1:]], dim=1), "drawn": drawn}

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
            moves = achieved[1:] - achieved[:-1]
            disagreement = vector_norm(moves - moves.mean(1, keepdim=True), dim=-1).mean(
                1, keepdim=True
            )
            costs = costs - settings["curiosity"] * disagreement.minimum(0.3 * self.scales.contact)
        ahead = torch.arange(len(costs), dtype=costs.dtype, device=costs.device)
        weights = settings["gamma"] ** ahead
        weights = torch.cat([weights[:-1], weights[-1:] / (1 - settings["gamma"])])
        return (weights @ costs.mean(1)).unflatten(0, (-1, count))
