"""A goal method from its parts."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

from blockrl.algorithms.core.method import Method, Metrics
from blockrl.algorithms.goal import diagnostics, scoring
from blockrl.algorithms.goal.collector import GoalCollector, PrivilegedCollector
from blockrl.algorithms.goal.policy import GoalPolicy
from blockrl.algorithms.goal.sampling import GoalWorkers
from blockrl.algorithms.goal.settings import GoalSettings
from blockrl.algorithms.goal.trainer import GoalParts


def goal_method(
    settings: type[GoalSettings],
    training_step: Callable[[GoalWorkers], Metrics],
    parts: GoalParts,
    **others: Any,
) -> Method:
    """Return a method with the shared rollouts and scoring. `others` are fields of `Method`."""
    shared = (scoring.evaluate, diagnostics.final_score, None, diagnostics.score_columns)
    return vary(
        Method(settings, parts, GoalCollector, GoalPolicy, training_step, *shared), **others
    )


def vary(method: Method, **changes: Any) -> Method:
    """Return a copy with other fields of `Method`, or of a goal method's `GoalParts`."""
    if isinstance(parts := method.trainer, GoalParts):
        own = {at.name: changes.pop(at.name) for at in fields(parts) if at.name in changes}
        parts = changes.setdefault("trainer", replace(parts, **own))
        if parts.reward.privileged != issubclass(method.collector, PrivilegedCollector) and (
            method.collector.__module__.startswith("blockrl.")
        ):
            fitting = PrivilegedCollector if parts.reward.privileged else GoalCollector
            changes.setdefault("collector", fitting)
    return replace(method, **changes)
