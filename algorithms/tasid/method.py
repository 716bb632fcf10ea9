"""TASID's loop. An iteration fits the inverse model of one step."""

import math

import numpy as np

from blockrl.algorithms.core.collector import RolloutRequest
from blockrl.algorithms.core.cost import CLOCK, Work, total_work
from blockrl.algorithms.core.method import Metrics, Score
from blockrl.algorithms.core.settings import Stop
from blockrl.algorithms.core.workers import Workers
from blockrl.algorithms.discrete import scoring
from blockrl.algorithms.discrete.collector import join, request_sizes
from blockrl.algorithms.discrete.method import discrete_method
from blockrl.algorithms.tasid.collector import TASIDCollector
from blockrl.algorithms.tasid.policy import TASIDPolicy
from blockrl.algorithms.tasid.settings import TASIDSettings
from blockrl.algorithms.tasid.trainer import FEWEST_TRANSITIONS, TASIDTrainer
from blockrl.envs.discrete.contract import DiscreteTaskSpec
from blockrl.envs.discrete.planning import robust_policy

TASIDWorkers = Workers[TASIDSettings, DiscreteTaskSpec]

# A partial policy is scored for the curve alone: seldom, and on few episodes.
_PARTIAL_SCORES = 10
_PARTIAL_SHARE = 1 / 8


def training_step(workers: TASIDWorkers) -> Metrics:
    """Collect transitions at the next step, and fit its inverse model.

    With several starts, the first iteration also clusters first observations, and every round
    of steps ends with a test of what it supposed.
    """
    settings, simulator = workers.settings, workers.task_spec.simulator
    progress, notes = workers.progress, workers.progress.notes
    if progress.finished:
        return scoring.track(workers)
    starts, round_, step = len(simulator.starts), notes.get("round", 0), notes.get("step", 0)

    count = settings.n_d * starts
    requests = [RolloutRequest(TASIDCollector.transitions, n, step) for n in _sizes(workers, count)]
    data = workers.sample(requests, by_reference="pairs")
    running, most = sum(len(part["actions"]) for part in data), settings.max_transitions
    metrics = {"fit/step": step + 1, "fit/running": running / count}
    enough = running >= max(FEWEST_TRANSITIONS, settings.min_running * count)
    if enough:
        if starts > 1 and progress.iteration == 0:
            metrics, most = metrics | workers.learn(TASIDTrainer.fit_clusters, data), None
        metrics |= workers.learn(TASIDTrainer.fit_inverse_model, round_, step, data, most)

    # If next to no episode lasts this long, later steps have nothing to learn from either.
    if enough and step + 1 < simulator.horizon:
        notes.update(round=round_, step=step + 1)
    else:
        if starts > 1:
            _test_supposed_starts(workers, round_)
        notes.update(round=round_ + 1, step=0)
    left = (starts - notes["round"]) * simulator.horizon - notes["step"]
    progress.finished, progress.planned_iterations = left == 0, progress.iteration + 1 + left
    return metrics | _score_now_and_then(workers)


def final_score(workers: TASIDWorkers) -> Score:
    """Return the score. The policy is whole only at the end, so solving takes every episode."""
    return scoring.final_score(workers, whole=workers.progress.finished)


def estimate(workers: TASIDWorkers, stop: Stop) -> float:
    """Time the first iterations, and scale them to the steps of the robust route."""
    settings, simulator = workers.settings, workers.task_spec.simulator
    starts = len(simulator.starts)
    first = workers.iterate(training_step)
    started, timed = CLOCK(), workers.iterate(training_step)  # It has no costs of starting up.
    step_s = timed["time/sampling_s"] / max(timed["env_steps"] - first["env_steps"], 1)
    fit_s = CLOCK() - started - timed["time/sampling_s"]

    route, episodes = _route_length(workers), settings.n_d * starts
    # Slips keep a few episodes running for about twice the route.
    lengths = np.tile(np.minimum(1 + np.arange(min(simulator.horizon, 2 * route)), route), starts)
    iterations = (Work(episodes, n, n * step_s + fit_s) for n in (episodes * lengths).tolist())
    return total_work(iterations, stop).seconds + 4 * settings.eval_episodes * route * step_s


def _sizes(workers: TASIDWorkers, count: int) -> list[int]:
    return request_sizes(count, workers.task_spec.lockstep)


def _test_supposed_starts(workers: TASIDWorkers, round_: int) -> None:
    """Note each cluster's mean return, and go to the next round, or else to each one's best."""
    starts = len(workers.task_spec.simulator.starts)
    sizes = _sizes(workers, workers.settings.n_t * starts)
    played = workers.sample([RolloutRequest(TASIDCollector.trials, size) for size in sizes])
    trials = join(played, "clusters", "returns")
    totals = np.bincount(trials["clusters"], trials["returns"], minlength=starts)
    counts = np.bincount(trials["clusters"], minlength=starts)
    means = [float(total / n) if n else None for total, n in zip(totals, counts, strict=True)]
    by_round = workers.progress.notes.setdefault("trial_returns", [])
    by_round.append(means)
    if round_ + 1 < starts:
        workers.learn(TASIDTrainer.follow, [round_ + 1] * starts)
        return
    best = np.nan_to_num(np.array(by_round, dtype=float), nan=-np.inf).argmax(axis=0)
    workers.learn(TASIDTrainer.follow, best.tolist())
    if len(set(((np.arange(starts) + best) % starts)[counts > 0])) < starts:
        workers.progress.warnings.append(
            "The clusters of first observations do not match the starts one to one, so some "
            "starts may be played wrongly. Raise algo.n_d, algo.n_t or algo.cluster_restarts."
        )


def _score_now_and_then(workers: TASIDWorkers) -> Metrics:
    simulator, progress = workers.task_spec.simulator, workers.progress
    if progress.finished:
        return scoring.track(workers)
    if progress.iteration % math.ceil(len(simulator.starts) * simulator.horizon / _PARTIAL_SCORES):
        return {}
    return scoring.track(
        workers, math.ceil(workers.settings.eval_episodes * _PARTIAL_SHARE), whole=False
    )


def _route_length(workers: TASIDWorkers) -> int:
    """Return the steps for which an episode with no slips is followed."""
    simulator = workers.task_spec.simulator
    actions, state = robust_policy(simulator, workers.settings.eta or 0), simulator.starts[0]
    over = (simulator.settled() & workers.settings.skip_settled) | simulator.ended
    for step in range(1, simulator.horizon):
        state = simulator.successors[step - 1, state, actions[step - 1, state]]
        if over[step, state]:
            return step
    return simulator.horizon


METHOD = discrete_method(
    TASIDSettings,
    TASIDTrainer,
    TASIDPolicy,
    training_step,
    collector=TASIDCollector,
    final_score=final_score,
    estimate=estimate,
)
