"""A goal method from its parts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import torch

from blockrl.algorithms.core.method import Method, Metrics
from blockrl.algorithms.core.registry.plugins import require_subclass
from blockrl.algorithms.goal.control.controller import SACController
from blockrl.algorithms.goal.evaluation import diagnostics, scoring
from blockrl.algorithms.goal.rollout.collector import GoalCollector, PrivilegedCollector
from blockrl.algorithms.goal.rollout.sampling import GoalWorkers
from blockrl.algorithms.goal.settings.shared import GoalSettings
from blockrl.algorithms.goal.trainer import (
    Augmentation,
    Controller,
    Goals,
    GoalTrainer,
    LossTerm,
    Representation,
    Reward,
)


@dataclass(frozen=True)
class GoalParts:
    """The class for each role, and further loss terms by name. A call makes their trainer."""

    representation: type[Representation[Any]] = Representation
    augmentation: type[Augmentation[Any]] = Augmentation
    goals: type[Goals[Any]] = Goals
    reward: type[Reward[Any]] = Reward
    controller: type[Controller[Any]] = SACController
    losses: Mapping[str, LossTerm] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for base in (Representation, Augmentation, Goals, Reward, Controller):
            role = base.__name__.lower()
            require_subclass(f"A method's `{role}`", getattr(self, role), base)

    def __call__(self, settings: Any, task_spec: Any, device: torch.device) -> GoalTrainer:
        """Return a new trainer."""
        return GoalTrainer(settings, task_spec, device, self)


def goal_method(
    settings: type[GoalSettings],
    training_step: Callable[[GoalWorkers], Metrics],
    parts: GoalParts,
    **others: Any,
) -> Method:
    """Return a method with the shared rollouts and scoring. `others` are fields of `Method`."""
    shared = (scoring.evaluate, diagnostics.final_score, None, diagnostics.score_columns)
    policy = parts.representation.policy_class
    return vary(Method(settings, parts, GoalCollector, policy, training_step, *shared), **others)


def vary(method: Method, **changes: Any) -> Method:
    """Return a copy with other fields of `Method`, or of a goal method's `GoalParts`."""
    if isinstance(parts := method.trainer, GoalParts):
        own = {at.name: changes.pop(at.name) for at in fields(parts) if at.name in changes}
        parts = changes.setdefault("trainer", replace(parts, **own))
        if "representation" in own:
            changes.setdefault("policy", parts.representation.policy_class)
        if parts.reward.privileged != issubclass(method.collector, PrivilegedCollector) and (
            method.collector.__module__.startswith("blockrl.")
        ):
            fitting = PrivilegedCollector if parts.reward.privileged else GoalCollector
            changes.setdefault("collector", fitting)
    return replace(method, **changes)
