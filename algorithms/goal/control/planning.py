"""What every planner shares: an ensemble for its model, and the cross-entropy method."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.linalg import vector_norm
from torch.nn import functional

from blockrl.algorithms.core.policy import Memory

_TABLE, _KNOTS = 2039, 4
_SPREAD, _LEAST_SPREAD, _ACTION_NOISE = 0.6, 0.05, 0.15
_GENTLE = 0.07
"""The spread of the plans that are drawn round rest. The wide ones alone never settle on a goal."""


class Ensemble(nn.Module):
    """Networks of one shape. Each layer of all members is one batched product."""

    def __init__(self, sizes: Sequence[int], members: int) -> None:
        super().__init__()
        shapes = list(pairwise(sizes))
        weights = [torch.randn(members, *shape) * (1.5 / shape[0]) ** 0.5 for shape in shapes]
        self.weights = nn.ParameterList([*weights[:-1], 0.1 * weights[-1]])
        self.biases = nn.ParameterList(torch.zeros(members, 1, after) for _, after in shapes)
        self.members = members

    def outputs(self, hidden: Tensor) -> Tensor:
        """Return each member's, given its own inputs, [members, batch, numbers]."""
        *inner, last = zip(self.weights, self.biases, strict=True)
        for weight, bias in inner:
            hidden = functional.silu(torch.baddbmm(bias, hidden, weight))
        return torch.baddbmm(last[1], hidden, last[0])

    @torch.no_grad()
    def follow(self, trained: "Ensemble", rate: float) -> None:
        """Move the weights so far towards another's, to keep a moving average of those."""
        for average, weight in zip(self.parameters(), trained.parameters(), strict=True):
            average.lerp_(weight, rate)


def plan_table(steps: int, axes: int) -> Tensor:
    """Return smooth random plans, [rows, steps, axes]. A policy stores them, so that it repeats."""
    knots = torch.randn(_TABLE, axes, _KNOTS)
    return functional.interpolate(knots, steps, mode="linear", align_corners=True).mT.contiguous()


def blank_plan(table: Tensor, count: int) -> Memory:
    """Return the memory of so many new episodes: the rest of a plan, and a row of the table."""
    return {"plan": table.new_zeros(count, *table.shape[1:]), "drawn": table.new_zeros(count)}


def plan_ahead(
    costs: Callable[[Tensor], Tensor],
    table: Tensor,
    memory: Memory,
    count: int,
    rounds: int,
    noise: Tensor | None,
) -> tuple[Tensor, Memory]:
    """Improve the last plan by the cross-entropy method. Return its first actions, and the rest.

    Args:
        costs: Maps plans, [batch, count, steps, axes], to [batch, count].
        table: From `plan_table`.
        memory: As the last step left it.
        count: Plans a round.
        rounds: How many.
        noise: Standard normal, [batch, axes], for exploring.
    """
    plan, drawn = memory["plan"], memory["drawn"]
    spread, rows = torch.full_like(plan, _SPREAD), torch.arange(count - 1, device=plan.device)
    for _ in range(rounds):
        draws = table[(drawn.long()[:, None] + rows) % _TABLE]
        varied = (plan[:, None] + spread[:, None] * draws[:, count // 8 :]).clamp(-1, 1)
        plans = torch.cat([plan[:, None], varied, _GENTLE * draws[:, : count // 8]], dim=1)
        best = costs(plans).topk(max(count // 8, 2), largest=False).indices
        elite = plans.gather(1, best[..., None, None].expand(-1, -1, *plan.shape[1:]))
        plan, spread = elite[:, : count // 16 or 1].mean(1), elite.std(1) + _LEAST_SPREAD
        drawn = (drawn + count) % _TABLE
    actions = plan[:, 0] if noise is None else (plan[:, 0] + _ACTION_NOISE * noise).clamp(-1, 1)
    return actions, {"plan": torch.cat([plan[:, 1:], plan[:, -1:]], dim=1), "drawn": drawn}


def disagreement(places: Tensor) -> Tensor:
    """Return how far members differ on each step's movement, given [steps + 1, members, …]."""
    moves = places[1:] - places[:-1]
    spreads: Tensor = vector_norm(moves - moves.mean(1, keepdim=True), dim=-1)
    return spreads.mean(1, keepdim=True)


def contact_probs(cells: Tensor, moving: Tensor) -> Tensor:
    """Return two distributions over steps, summed: those that move an object, and its rare places.

    Args:
        cells: The objects' places, in units within which places count as one, [steps, axes].
        moving: Whether each step moves one. The two steps before it count too.
    """
    _, cell, counts = cells.round().long().cpu().unique(True, True, True, dim=0)
    soon = (moving | moving.roll(-1) | moving.roll(-2)).float()
    rare = soon * counts[cell].to(soon).rsqrt()
    return soon / soon.sum().clamp(min=1) + rare / rare.sum().clamp(min=1e-6)
