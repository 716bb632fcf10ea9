"""One round of sampling: requests to the runners, episodes to the learner."""

import math
from typing import Any

import numpy as np

from blockrl.algorithms.core.collector import RolloutRequest
from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.core.streams import stream
from blockrl.algorithms.core.workers import Workers
from blockrl.algorithms.goal.collector import LOCKSTEP, GoalCollector
from blockrl.algorithms.goal.parts import Goals
from blockrl.algorithms.goal.plan import Round, buffer_layout, learning_domains, plan_round
from blockrl.algorithms.goal.trainer import GoalTrainer
from blockrl.envs.goal.contract import GoalTaskSpec

GoalWorkers = Workers[Any, GoalTaskSpec]

_DRIFT_LIMIT = 1e-3
_DRIFT_WARNING = (
    "Replayed actions led to different true states in different domains (see aligned/drift), so "
    "the encoder is told that different states are one. Run `blockrl check` on this spec."
)


def warm_up(workers: GoalWorkers, most: float = math.inf) -> None:
    """Fill the buffers with random play, of about `most` steps if it would otherwise be more."""
    workers.progress.warnings += [
        str(f) for f in workers.task_spec.findings if f.level == "warning"
    ]
    plan = plan_round(workers.settings, workers.task_spec, warmup=True, most=most)
    collect(workers, plan, random=True)


def steps_left(workers: GoalWorkers) -> float:
    """Return the environment steps that the budget still allows."""
    stop, progress = workers.stop, workers.progress
    by_episodes = ((stop.episodes or math.inf) - progress.episodes) * workers.task_spec.horizon
    return max(min((stop.env_steps or math.inf) - progress.env_steps, by_episodes), 0)


def warmup_steps(workers: GoalWorkers) -> float:
    """Return the warm-up's steps, or half of a budget that would leave no epoch after it."""
    usual = plan_round(workers.settings, workers.task_spec, warmup=True).steps
    left = steps_left(workers)
    return usual if usual < left else left / 2


def collect(workers: GoalWorkers, plan: Round | None = None, *, random: bool = False) -> Metrics:
    """Explore in each domain, play aligned sequences in all of them, and store both."""
    plan = plan or plan_round(workers.settings, workers.task_spec)
    names = learning_domains(workers.settings, workers.task_spec)
    # Episodes are dealt in turn, from where the last epoch stopped.
    explorers = (workers.progress.iteration * plan.explored + np.arange(plan.explored)) % len(names)
    leaders = stream(workers.key("leaders")).integers(len(names), size=plan.aligned)
    domains = np.concatenate([explorers, leaders])
    goals = None if random else workers.learn(Goals.propose_goals, domains.tolist())
    aligned = np.arange(len(domains)) >= plan.explored
    length = buffer_layout(workers.settings, workers.task_spec).aligned_length

    requests = []
    for chosen in (aligned, ~aligned):
        for domain in range(len(names)):
            rows = np.flatnonzero(chosen & (domains == domain))
            for part in (rows[at : at + LOCKSTEP] for at in range(0, len(rows), LOCKSTEP)):
                given = None if goals is None else goals[part]
                if chosen is aligned:
                    request = RolloutRequest(
                        GoalCollector.aligned, domain, len(part), given, random, length
                    )
                else:
                    request = RolloutRequest(
                        GoalCollector.explore, domain, len(part), given, random
                    )
                requests.append(request)
    results = workers.sample(requests)
    workers.learn(GoalTrainer.store, [batch for result in results for batch in result["batches"]])
    return _drift(workers, results)


def _drift(workers: GoalWorkers, results: list[Arrays]) -> Metrics:
    drifts = [result["drift"] for result in results if "drift" in result]
    if not drifts:
        return {}
    if max(drifts) > _DRIFT_LIMIT and _DRIFT_WARNING not in workers.progress.warnings:
        workers.progress.warnings.append(_DRIFT_WARNING)
    return {"aligned/drift": max(drifts)}
