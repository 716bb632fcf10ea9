"""Plan through a learned model of the latents, and let that model carry hidden objects."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from blockrl.algorithms.core.policy import Memory
from blockrl.algorithms.goal.control import planning
from blockrl.algorithms.goal.networks.actor_critic import mlp
from blockrl.algorithms.pasf_grounded.control.geometry import length, rectified, trust_in
from blockrl.algorithms.pasf_grounded.control.relations import Relations

_ARRIVED = 0.4
"""In contact distances. Nearer its goal than this, an object draws the hand less."""
_DETOUR = 0.3
"""What the way to an object counts against its own distance, in the choice between objects."""
_WIDER = 1.25
"""A heat map so much wider than usual counts as much as the model's prediction."""
_LAST_STEP = 4.0
_NEAR, _NEAR_DISCOUNT = 3.0, 0.5
"""Within so many usual steps of the goal, the discount falls towards this."""
_EFFORT = 0.02
"""The cost of a squared action, in usual steps. It calms the hand at its goal."""
_DRIFT_RATE, _MOST_DRIFT = 0.15, 0.25
"""Of the moving average of the model's error, and the most of that which counts, in usual steps."""


class Planner(nn.Module):
    """Its state is the latents, and then any standardised proprioception.

    Attributes:
        mean: Of the states.
        gain: Standardises them. It is 0 for the objects, which the model knows by their offsets
            from the hand, so that a push which is learned in one place holds in all.
        change: Each number's usual change in a step.
        contact: How far the hand is from an object's middle when it moves that.
        lead: From an object's heading to the way from where the hand should stand to its middle.
        homography: Undoes the camera's slant and perspective in the objects' latents.
        usual_std: Of an object's heat map.
        detour: Gives how much longer than the straight gap the route between two latents is.
        winding: 1 once that has been trained.
    """

    def __init__(self, settings: Mapping[str, Any], size: int, relations: Relations) -> None:
        super().__init__()
        self.settings, axes = settings, relations.axes
        inputs = 2 * size + (len(relations.found) + 2) * axes
        self.model = planning.Ensemble(
            (inputs, *settings["model_hidden"], size), settings["members"]
        ).requires_grad_(False)
        self.table = nn.Buffer(planning.plan_table(settings["plan_steps"], axes))
        self.mean, self.gain, self.change = (nn.Buffer(torch.zeros(size)) for _ in range(3))
        self.contact, self.usual_std = nn.Buffer(torch.ones(())), nn.Buffer(torch.ones(()))
        self.lead = nn.Buffer(torch.zeros(2, axes))
        self.homography = nn.Buffer(torch.eye(2, 3))
        latents = axes + 2 * len(relations.found)
        self.detour = mlp(2 * latents, settings["model_hidden"], 1)
        self.winding = nn.Buffer(torch.zeros(()))
        self.fitted = self.winds = False

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        super()._load_from_state_dict(state, prefix, *rest)
        self.fitted = bool(state[f"{prefix}change"].any())
        self.winds = bool(state[f"{prefix}winding"])

    def rectified(self, relations: Relations, latents: Tensor) -> Tensor:
        """Return an encoder's latents, or labels, as the planner takes them."""
        places = rectified(relations.places(latents), self.homography)
        return torch.cat([latents[..., : relations.axes], places.flatten(-2)], dim=-1)

    def distance(self, latents: Tensor, goals: Tensor) -> Tensor:
        """Return the length of the way. It is the straight gap, unless routes have been learned."""
        straight = length(goals - latents)
        if not self.winds:
            return straight[..., 0]
        both = torch.cat([latents, goals.expand_as(latents)], dim=-1)
        ways: Tensor = straight * (1 + nn.functional.softplus(self.detour(both)))
        return ways[..., 0]

    def blank_memory(self, count: int) -> Memory:
        """Return zeros for so many new episodes."""
        zeros, size = self.table.new_zeros, len(self.change)
        return planning.blank_plan(self.table, count) | {
            "expected_state": zeros(count, size),
            "last_state": zeros(count, size),
            "drift": zeros(count, size),
            "last_action": zeros(count, self.table.shape[-1]),
            "started": zeros(count),
        }

    def predict(
        self,
        model: planning.Ensemble,
        relations: Relations,
        states: Tensor,
        moves: Tensor,
        actions: Tensor,
    ) -> Tensor:
        """Return each member's states now and after each step, [steps + 1, members, batch, size].

        Args:
            model: Its own, or the one in training.
            relations: The actor's.
            states: [batch, size].
            moves: Their last changes.
            actions: The last ones, and then those of the steps, [batch, steps + 1, axes].
        """
        states, moves, actions = (
            x.expand(model.members, *x.shape) for x in (states, moves, actions)
        )
        path, per_move = [states], 0.5 / (self.change + 1e-6)
        for step in range(actions.shape[2] - 1):
            offsets = torch.tanh(relations.reaches(path[-1]) / (1.5 * self.contact))
            inputs = [
                (path[-1] - self.mean) * self.gain,
                (moves * per_move).clamp(-2.5, 2.5),
                (offsets * (2 * relations.found[:, None])).flatten(2),
                actions[:, :, step : step + 2].flatten(2),
            ]
            moves = model.outputs(torch.cat(inputs, dim=-1)) * self.change
            path.append(path[-1] + moves)
        return torch.stack(path)

    def track(
        self, relations: Relations, seen: Tensor, keypoint_std: Tensor, memory: Memory
    ) -> Tensor:
        """Return the states. An object is where the model expects it, as far as it is hidden."""
        hidden = (1 - trust_in(keypoint_std, _WIDER * self.usual_std)) * relations.found
        hidden = (hidden * memory["started"][:, None])[..., None].expand(-1, -1, 2).flatten(1)
        rest = seen.shape[1] - relations.axes - hidden.shape[1]
        weights = nn.functional.pad(hidden, (relations.axes, rest))
        return seen + weights * (memory["expected_state"] - seen)

    def forward(
        self,
        relations: Relations,
        states: Tensor,
        goals: Tensor,
        memory: Memory,
        noise: Tensor | None,
    ) -> tuple[Tensor, Memory]:
        """Return the actions, with the rest of the plans and the drift. With `noise`, explore."""
        moves, drift = self._moves(states, memory), self._drift(states, memory)
        now = states, moves, drift, memory["last_action"][:, None], goals
        costs = partial(self._costs, relations, now, noise is not None)
        sizes = self.settings["plans"], self.settings["plan_rounds"]
        actions, later = planning.plan_ahead(costs, self.table, memory, *sizes, noise)
        return actions, later | {"drift": drift}

    def remember(
        self, relations: Relations, states: Tensor, actions: Tensor, memory: Memory
    ) -> Memory:
        """Return the rest of the memory, given the actions that are taken."""
        both = torch.stack([memory["last_action"], actions], dim=1)
        path = self.predict(self.model, relations, states, self._moves(states, memory), both)
        return {
            "expected_state": path[1].mean(0),
            "last_state": states,
            "last_action": actions,
            "started": torch.ones_like(memory["started"]),
        }

    def _moves(self, states: Tensor, memory: Memory) -> Tensor:
        """Return the last changes, half as seen and half as predicted, which steadies them."""
        moves = (states + memory["expected_state"]) / 2 - memory["last_state"]
        return moves * memory["started"][:, None]

    def _drift(self, states: Tensor, memory: Memory) -> Tensor:
        """Return the model's recent error on the robot, which would hold that short of its goal."""
        most = _MOST_DRIFT * self.change * (self.gain > 0)
        error = (states - memory["expected_state"]).minimum(most).maximum(-most)
        return memory["drift"].lerp(error, _DRIFT_RATE) * memory["started"][:, None]

    def _costs(
        self, relations: Relations, now: tuple[Tensor, ...], exploring: bool, plans: Tensor
    ) -> Tensor:
        count, actions = plans.shape[1], plans.flatten(0, 1)
        states, moves, drift, last, goals = (
            x[:, None].expand(-1, count, *x.shape[1:]).flatten(0, 1) for x in now
        )
        path = self.predict(self.model, relations, states, moves, torch.cat([last, actions], dim=1))
        ahead = torch.arange(len(path), dtype=path.dtype, device=path.device)
        latents = (path + ahead[:, None, None, None] * drift)[..., : goals.shape[1]]
        if relations.objects:
            costs = self._object_costs(relations, latents, goals, exploring)
        else:
            costs = self.distance(latents[1:], goals)
        discount = self._discount(latents[0, 0], goals)
        weights = discount ** ahead[:-1, None]
        weights = torch.cat([weights[:-1], _LAST_STEP * weights[-1:]])
        effort = _EFFORT * length(self.change[: relations.axes])
        total: Tensor = (weights * costs.mean(1)).sum(0) + effort * actions.square().sum((1, 2))
        return total.unflatten(0, (-1, count))

    def _discount(self, latents: Tensor, goals: Tensor) -> Tensor:
        """Return each plan's. Near the goal, later steps' noise would drown the first action."""
        usual = length(self.change[: goals.shape[1]])
        far = (length(goals - latents)[:, 0] / (_NEAR * usual)).clamp(max=1)
        return _NEAR_DISCOUNT + far * (self.settings["gamma"] - _NEAR_DISCOUNT)

    def _object_costs(
        self, relations: Relations, path: Tensor, goals: Tensor, exploring: bool
    ) -> Tensor:
        """Return each step's cost, [steps, members, plans], in the units of the hand's latents."""
        settings, scale, count = self.settings, relations.scale(), relations.objects
        gaps, reaches = goals - path, relations.reaches(path)[..., :count, :]
        ways = scale * relations.places(gaps)[..., :count, :]
        left = length(ways)
        headings = ways / left.maximum(0.5 * self.contact)
        apart = length(reaches - headings @ self.lead)

        # A whole plan approaches the object that is near now, and has far to go.
        waiting = (left[0] / (_ARRIVED * self.contact)).clamp(max=1)
        urgency = (left[0].minimum(self.contact) - _DETOUR * length(reaches[0])) / self.contact
        chosen = waiting * (10 * (urgency + waiting)).softmax(-2)
        costs: Tensor = (left + settings["approach_weight"] * chosen * apart)[1:].sum((-2, -1))
        costs = costs + settings["hand_weight"] * length(gaps[1:, ..., : relations.axes])[..., 0]
        if exploring:
            unsure = planning.disagreement(ways.flatten(-2)).minimum(0.3 * self.contact)
            costs = costs - settings["curiosity"] * unsure
        return costs
