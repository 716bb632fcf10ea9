"""One round of sampling: requests to the runners, episodes to the learner."""

from typing import Any

import numpy as np

from blockrl.algorithms.core.collector import RolloutRequest
from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.core.streams import stream
from blockrl.algorithms.core.workers import Workers
from blockrl.algorithms.goal.replay.plan import Round, buffer_layout, plan_round
from blockrl.algorithms.goal.rollout.collector import LOCKSTEP, GoalCollector
from blockrl.algorithms.goal.trainer import Goals, GoalTrainer
from blockrl.envs.goal.contract import GoalTaskSpec

GoalWorkers = Workers[Any, GoalTaskSpec]

_DRIFT_LIMIT = 1e-3
_DRIFT_WARNING = (
    "Replayed actions led to different true states in different domains (see aligned/drift), so "
    "the encoder is told that different states are one. Run `blockrl check` on this spec."
)


def warm_up(workers: GoalWorkers) -> None:
    """Fill the buffers with random play."""
    workers.progress.warnings += [
        str(f) for f in workers.task_spec.findings if f.level == "warning"
    ]
    collect(workers, plan_round(workers.settings, workers.task_spec, warmup=True), random=True)


def collect(workers: GoalWorkers, plan: Round | None = None, *, random: bool = False) -> Metrics:
    """Explore in each domain, play aligned sequences in all of them, and store both.

    Where episodes end early, more are played, until the round has the steps that were planned.
    """
    plan = plan or plan_round(workers.settings, workers.task_spec)
    layout = buffer_layout(workers.settings, workers.task_spec)
    # Each of these counts the explored episodes, and then the aligned sequences.
    counts = np.array([plan.explored, plan.aligned])
    wanted = counts * [layout.horizon, layout.domains * layout.aligned_length]
    played, steps, results = 0 * counts, 0 * counts, []
    while counts.any():
        # Episodes are dealt in turn, from where the last epoch stopped.
        first = workers.progress.iteration * plan.explored + played[0]
        for result in _sample(workers, first, int(counts[0]), int(counts[1]), random):
            steps[int("drift" in result)] += result["env_steps"]
            results.append(result)
        played += counts
        # At most twice as many each time, since a few short episodes say little about the next.
        missing = np.ceil((wanted - steps) * played / steps.clip(min=1))
        counts = missing.clip(0, 2 * played).astype(int)
    workers.learn(GoalTrainer.store, *(result["batches"] for result in results))
    return _drift(workers, results)


def _sample(
    workers: GoalWorkers, first: int, explored: int, sequences: int, random: bool
) -> list[Arrays]:
    layout = buffer_layout(workers.settings, workers.task_spec)
    explorers = (first + np.arange(explored)) % layout.domains
    leaders = stream(workers.key("leaders")).integers(layout.domains, size=sequences)
    domains = np.concatenate([explorers, leaders])
    goals = None if random else workers.learn(Goals.propose_goals, domains.tolist())
    aligned = np.arange(len(domains)) >= explored

    requests = []
    for chosen in (aligned, ~aligned):
        for domain in range(layout.domains):
            rows = np.flatnonzero(chosen & (domains == domain))
            for part in (rows[at : at + LOCKSTEP] for at in range(0, len(rows), LOCKSTEP)):
                given = (domain, len(part), None if goals is None else goals[part], random)
                requests.append(
                    RolloutRequest(GoalCollector.aligned, *given, layout.aligned_length)
                    if chosen is aligned
                    else RolloutRequest(GoalCollector.explore, *given)
                )
    return workers.sample(requests, by_reference="batches")


def _drift(workers: GoalWorkers, results: list[Arrays]) -> Metrics:
    drifts = [result["drift"] for result in results if "drift" in result]
    if not drifts:
        return {}
    if max(drifts) > _DRIFT_LIMIT and _DRIFT_WARNING not in workers.progress.warnings:
        workers.progress.warnings.append(_DRIFT_WARNING)
    return {"aligned/drift": max(drifts)}
