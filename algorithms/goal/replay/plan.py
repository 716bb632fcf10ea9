"""How a budget of steps is cut into episodes and buffers.

Settings that are given "a domain" count for each of the task's training domains. A run on the
test domains shares the same totals among those.
"""

import math
from dataclasses import dataclass

from blockrl.algorithms.core.cost import Work, total_work
from blockrl.algorithms.core.settings import Stop
from blockrl.algorithms.goal.replay.buffer import Layout
from blockrl.algorithms.goal.settings.shared import GoalSettings
from blockrl.envs.datasets.settings import LOGS
from blockrl.envs.goal.contract import GoalTaskSpec


@dataclass(frozen=True)
class Round:
    """One round of sampling."""

    explored: int
    """Episodes, over all domains."""
    aligned: int
    """Action sequences, each of which is played in every domain."""
    steps: int


def learning_domains(settings: GoalSettings, task_spec: GoalTaskSpec) -> tuple[str, ...]:
    """Return the domains whose frames the learner gets."""
    return (LOGS,) if settings.logs else task_spec.domains[settings.train_on]


def per_domain(amount: int, settings: GoalSettings, task_spec: GoalTaskSpec) -> int:
    """Return what each learning domain gets of `amount` a training domain."""
    given = 1 if settings.logs else len(task_spec.domains["train"])
    return max(amount * given // len(learning_domains(settings, task_spec)), 1)


def buffer_layout(settings: GoalSettings, task_spec: GoalTaskSpec) -> Layout:
    """Return the sizes of each learning domain's buffers."""
    alignment = settings.alignment()
    horizon = alignment.length if settings.logs else task_spec.horizon
    return Layout(
        domains=len(learning_domains(settings, task_spec)),
        horizon=horizon,
        replay_steps=per_domain(settings.replay_frames, settings, task_spec),
        aligned_length=min(alignment.length, horizon),
        aligned_steps=per_domain(alignment.frames, settings, task_spec) if alignment.share else 0,
    )


def plan_round(
    settings: GoalSettings,
    task_spec: GoalTaskSpec,
    *,
    warmup: bool = False,
    all_aligned: bool = False,
) -> Round:
    """Return an epoch's sampling, or the warm-up's, which is all aligned if any of it is."""
    layout, share = buffer_layout(settings, task_spec), settings.alignment().share
    steps = (
        settings.warmup_steps * len(task_spec.domains["train"]) if warmup else settings.epoch_steps
    )
    sequence = layout.domains * layout.aligned_length
    all_aligned |= warmup
    aligned = max(round(steps * (1 if all_aligned else share) / sequence), 1) if share else 0
    explored = max(round((steps - aligned * sequence) / layout.horizon), 0)
    if not aligned:
        # Every domain needs an episode before the first update.
        explored = max(explored, layout.domains if warmup else 1)
    elif all_aligned:
        explored = 0
    return Round(explored, aligned, explored * layout.horizon + aligned * sequence)


def count_epochs(settings: GoalSettings, task_spec: GoalTaskSpec, stop: Stop) -> int:
    """Return the epochs of a whole run, if no episode ends early."""
    domains = len(learning_domains(settings, task_spec))

    def work(warmup: bool) -> Work:
        plan = plan_round(settings, task_spec, warmup=warmup)
        return Work(plan.explored + plan.aligned * domains, plan.steps, iterations=int(not warmup))

    return max(total_work([work(True)], stop, work(False)).iterations, 1)


def filled_slots(settings: GoalSettings, task_spec: GoalTaskSpec, stop: Stop) -> int:
    """Return how many frames the buffers hold at the end of a run. Logs may fill them all."""
    layout = buffer_layout(settings, task_spec)
    explored = layout.domains * math.ceil(layout.replay_steps / layout.horizon)
    sequences = math.ceil(layout.aligned_steps / layout.aligned_length)
    if settings.logs:
        explored = 0
    else:
        first, later = (plan_round(settings, task_spec, warmup=on) for on in (True, False))
        epochs = count_epochs(settings, task_spec, stop)
        explored = min(explored, first.explored + epochs * later.explored)
        sequences = min(sequences, first.aligned + epochs * later.aligned)
    aligned = sequences * layout.domains * (layout.aligned_length + 2)
    return explored * (layout.horizon + 2) + aligned
