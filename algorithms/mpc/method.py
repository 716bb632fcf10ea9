"""Fit the model to stored play, above all to the steps in which the object moves."""

import copy
from dataclasses import replace

import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn import functional

from blockrl.algorithms.core.method import Metrics, Score
from blockrl.algorithms.core.updates.objective import POLICY, Batch, Objective, Terms
from blockrl.algorithms.goal.control.planning import contact_probs
from blockrl.algorithms.goal.evaluation.scoring import GoalEvaluator
from blockrl.algorithms.mpc.effector import find_effector
from blockrl.algorithms.mpc.model import POSITION
from blockrl.algorithms.mpc.planner import Planner
from blockrl.algorithms.mpc.settings import MPCSettings
from blockrl.algorithms.state_goal import scoring
from blockrl.algorithms.state_goal.method import state_method
from blockrl.algorithms.state_goal.policy import spaces_of, spread
from blockrl.algorithms.state_goal.trainer import StateTrainer
from blockrl.envs.goal.contract import GoalTaskSpec
from blockrl.envs.state_goal.layout import StateLayout

_PLANNING = {
    *("hidden", "members", "gamma", "plans", "plan_steps", "plan_rounds"),
    *("approach_weight", "curiosity"),
}
_AVERAGING = 0.01
_MOVING = 0.3


class ModelTrainer(StateTrainer[MPCSettings]):
    """Trains `dynamics`. The planner has a moving average of its weights."""

    policy: Planner

    def __init__(
        self, settings: MPCSettings, task_spec: GoalTaskSpec, device: torch.device
    ) -> None:
        super().__init__(settings, task_spec, device, task_spec.layout.proprio_size)
        planning = settings.model_dump(mode="json", include=_PLANNING)
        self.policy = Planner(spaces_of(task_spec) | planning).to(device)
        self.dynamics = copy.deepcopy(self.policy.dynamics)
        self.policy.requires_grad_(False)
        self.optimizer = self.adam((self.dynamics.parameters(), settings.lr), name=POLICY)

    def fit(self, updates: int) -> Metrics:
        """Measure the scales anew, and take so many gradient steps."""
        buffer, size = self.buffer, self.policy.layout.goal_size
        before, after = self.states(buffer.steps), self.states(buffer.steps + 1)
        self.policy.scales.change.copy_(spread(after - before, size))
        moves = vector_norm((after - before)[:, -size:], dim=-1)
        moving = moves > _MOVING * moves.square().mean().sqrt()
        self._find_effector(after, moving)
        self._measure_lead(before[moving], after[moving])
        cells = before[:, -size:] / (1.5 * self.policy.scales.contact)
        cumulative = (1 / len(moving) + contact_probs(cells, moving)).double().cumsum(0)

        def draw(count: int) -> Batch:
            shares = torch.rand(count, generator=self.noise, device=self.device).double()
            rows = torch.searchsorted(cumulative, shares * cumulative[-1])
            return self._windows(buffer.steps[rows.clamp_(max=len(cumulative) - 1)])

        objective = Objective(self.optimizer, self._predict, self._loss, after=self._average)
        return self.train_on_draws(objective, updates, self.rows(self.settings.batch_size), draw)

    def _find_effector(self, states: Tensor, moving: Tensor) -> None:
        scales, size = self.policy.scales, self.policy.layout.goal_size
        axes, steps = scales.offset.shape[1], self.buffer.steps
        onsets = moving & ~moving.roll(1) & (steps == steps.roll(1) + 1)
        found = find_effector(states[:, :-size], states[:, -size:][:, :axes], onsets)
        if found and not scales.offset.any():
            scales.offset[-size:][:axes] += torch.eye(axes, device=self.device)
            scales.offset[found.start :][:axes] -= torch.eye(axes, device=self.device)
            scales.contact.fill_(found.contact)

    def _measure_lead(self, before: Tensor, after: Tensor) -> None:
        scales, size = self.policy.scales, self.policy.layout.goal_size
        headings = functional.normalize((after - before)[:, -size:][:, :POSITION], dim=-1)
        if len(leads := (before @ scales.offset * headings).sum(-1).cpu()):
            scales.lead.copy_(leads.quantile(0.25).clamp(min=0))

    def _windows(self, slots: Tensor) -> Batch:
        steps = slots[:, None] + torch.arange(self.settings.unroll + 1, device=self.device)
        last = self.buffer.last[slots, None]
        return {
            "states": self.states(steps.minimum(last)),
            "actions": self.buffer.actions[steps[:, :-1].minimum(last - 1)],
            "real": (steps[:, 1:] <= last).float(),
        }

    def _predict(self, batch: Batch) -> Batch:
        policy, path = self.policy, [batch["states"][:, 0].expand(self.settings.members, -1, -1)]
        for actions in batch["actions"].unbind(1):
            path.append(self.dynamics(path[-1], actions, policy.standardise, policy.scales))
        return {"predicted": torch.stack(path[1:], dim=2)}

    def _loss(self, batch: Batch, outputs: Batch) -> tuple[Tensor, Terms]:
        errors = (outputs["predicted"] - batch["states"][:, 1:]) / (
            self.policy.scales.change + 1e-6
        )
        losses = functional.smooth_l1_loss(
            errors, torch.zeros_like(errors), reduction="none", beta=0.1
        )
        losses = losses * batch["real"][..., None]
        state, goal = losses.mean(), losses[..., -self.policy.layout.goal_size :].mean()
        return state + goal, {"loss/state": state, "loss/achieved_goal": goal}

    def _average(self) -> None:
        self.policy.dynamics.follow(self.dynamics, _AVERAGING)


def evaluate(evaluator: GoalEvaluator, episodes: int | None = None) -> Score:
    """Score the policy, and name the numbers that it took for the effector."""
    snapshot = evaluator.snapshot()
    offset = snapshot.weights["scales.offset"]
    layout = StateLayout.model_validate(snapshot.description["layout"])
    found = layout.name_of(offset[:, 0].argmin(), offset.shape[1])
    return scoring.evaluate(evaluator, episodes) | {"effector": found if offset.any() else None}


METHOD = replace(
    state_method(MPCSettings, ModelTrainer, Planner), evaluate=evaluate, final_score=evaluate
)
