"""The loop of both methods: play, store, train."""

import math
from collections.abc import Callable
from typing import Any

import torch

from blockrl.algorithms.core.collector import Manner, RolloutRequest
from blockrl.algorithms.core.cost import Planned, Schedule, Work, total_work
from blockrl.algorithms.core.method import Method, Metrics
from blockrl.algorithms.core.settings import Stop
from blockrl.algorithms.core.updates.objective import POLICY
from blockrl.algorithms.goal.rollout.sampling import GoalWorkers
from blockrl.algorithms.state_goal import scoring
from blockrl.algorithms.state_goal.collector import StateCollector, request_sizes
from blockrl.algorithms.state_goal.policy import StatePolicy
from blockrl.algorithms.state_goal.settings import StateSettings
from blockrl.algorithms.state_goal.trainer import StateTrainer
from blockrl.envs.common.tally import STEPS, updates_of


def training_step(workers: GoalWorkers) -> Metrics:
    """Play an epoch, and learn from all that is stored. The first epoch is the warm-up."""
    settings, iteration = workers.settings, workers.progress.iteration
    if iteration:
        steps = collect(workers, settings.epoch_steps, "exploring")
    else:
        steps = min(collect(workers, settings.warmup_steps, "random"), settings.epoch_steps)
    metrics = workers.learn(StateTrainer.fit, math.ceil(settings.updates_per_step * steps))
    due = (iteration + 1) % settings.eval_every == 0
    return metrics | (scoring.score_columns(workers) if due else {})


def collect(workers: GoalWorkers, steps: int, manner: Manner) -> int:
    """Play and store whole episodes of at least so many steps, and return how many."""
    progress, results, before = workers.progress, [], workers.progress.env_steps
    while (missing := before + steps - progress.env_steps) > 0:
        usual = progress.env_steps / progress.episodes if progress.episodes else None
        sizes = request_sizes(math.ceil(missing / (usual or workers.task_spec.horizon)))
        requests = [RolloutRequest(StateCollector.explore, size, manner) for size in sizes]
        results += workers.sample(requests, by_reference="batches")
    workers.learn(StateTrainer.store, *(result["batches"] for result in results))
    return progress.env_steps - before


def schedule(workers: GoalWorkers, stop: Stop) -> Schedule:
    """Return the steps and the updates that are left, if no episode ends early."""
    settings, horizon = workers.settings, workers.task_spec.horizon
    warmup, epoch = (
        Work(count := math.ceil(steps / horizon), count * horizon)
        for steps in (settings.warmup_steps, settings.epoch_steps)
    )
    left = range(workers.progress.iteration, total_work([warmup], stop, epoch).iterations)
    scores = sum((done + 1) % settings.eval_every == 0 for done in left)
    scored = (scores * settings.progress_episodes + settings.eval_episodes) * horizon
    steps = len(left) * epoch.env_steps
    return {
        STEPS: Planned(
            steps + 2 * scored, lambda n: collect(workers, 4 * n * horizon, "exploring")
        ),
        updates_of(POLICY): Planned(
            settings.updates_per_step * steps, lambda n: workers.learn(StateTrainer.fit, 8 * n)
        ),
    }


def state_method(
    settings: type[StateSettings],
    trainer: Callable[[Any, Any, torch.device], StateTrainer[Any]],
    policy: type[StatePolicy],
    collector: type[StateCollector] = StateCollector,
) -> Method:
    """Return a method with the shared loop and scoring."""
    shared = (
        training_step,
        scoring.evaluate,
        scoring.evaluate,
        None,
        scoring.score_columns,
        schedule,
    )
    return Method(settings, trainer, collector, policy, *shared)
