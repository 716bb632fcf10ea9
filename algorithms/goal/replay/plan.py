"""How a budget of steps is cut into episodes and buffers.

Settings that are given "a domain" count for each of the task's training domains. A run on the
test domains shares the same totals among those.
"""

from dataclasses import dataclass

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
