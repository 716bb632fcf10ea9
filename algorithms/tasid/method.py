"""TASID's loop. An iteration fits the inverse model of one step."""

import math
import time

import numpy as np

from blockrl.algorithms.core.collector import Job
from blockrl.algorithms.core.crew import Crew
from blockrl.algorithms.core.method import Cost, Method, Metrics, Score
from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.core.settings import Stop
from blockrl.algorithms.discrete import scoring
from blockrl.algorithms.discrete.collector import job_sizes, join
from blockrl.algorithms.tasid.collector import TASIDCollector
from blockrl.algorithms.tasid.policy import TASIDPolicy
from blockrl.algorithms.tasid.settings import TASIDSettings
from blockrl.algorithms.tasid.trainer import FEWEST_TRANSITIONS, TASIDTrainer
from blockrl.envs.discrete.contract import DiscreteFacts, Indices
from blockrl.envs.discrete.observations import Shrinker
from blockrl.envs.discrete.planning import robust_policy

TASIDCrew = Crew[TASIDSettings, DiscreteFacts, TASIDTrainer]

# A partial policy is scored for the curve alone: seldom, and on few episodes.
_PARTIAL_SCORES = 10
_PARTIAL_SHARE = 1 / 8
_TIMED_ITERATIONS = 2


def training_step(crew: TASIDCrew) -> Metrics:
    """Collect transitions at the next step, and fit its inverse model.

    With several starts, the first iteration also clusters first observations, and every round
    of steps ends with a test of what it supposed.
    """
    settings, simulator = crew.settings, crew.facts.simulator
    progress, notes = crew.progress, crew.progress.notes
    if progress.finished:
        return scoring.track(crew)
    starts, round_, step = len(simulator.starts), notes.get("round", 0), notes.get("step", 0)

    count = settings.n_d * starts
    data = _sample(crew, "transitions", count, ("pairs", "actions", "states"), step=step)
    pairs, actions = data["pairs"], data["actions"]
    metrics = {"fit/step": step + 1, "fit/running": len(actions) / count}
    enough = len(actions) >= max(FEWEST_TRANSITIONS, settings.min_running * count)
    if enough:
        if starts > 1 and progress.iteration == 0:
            metrics |= crew.learner.fit_clusters(pairs, actions)
        elif settings.max_transitions:
            rows = rows_in_turn(data["states"])[: settings.max_transitions]
            pairs, actions = pairs[rows], actions[rows]
        metrics |= crew.learner.fit_inverse_model(round_, step, pairs, actions)

    # If next to no episode lasts this long, later steps have nothing to learn from either.
    if enough and step + 1 < simulator.horizon:
        notes.update(round=round_, step=step + 1)
    else:
        if starts > 1:
            _test_supposed_starts(crew, round_)
        notes.update(round=round_ + 1, step=0)
    left = (starts - notes["round"]) * simulator.horizon - notes["step"]
    progress.finished, progress.planned_iterations = left == 0, progress.iteration + 1 + left
    return metrics | _score_now_and_then(crew)


def final_score(crew: TASIDCrew) -> Score:
    """Return the score. The policy is whole only at the end, so solving takes every episode."""
    return scoring.final_score(crew, whole=crew.progress.finished)


def estimate(crew: TASIDCrew, stop: Stop) -> Cost:
    """Time the first iterations, and scale them to the steps of the robust route."""
    settings, simulator = crew.settings, crew.facts.simulator
    starts, started = len(simulator.starts), time.perf_counter()
    rows = [crew.iterate(training_step) for _ in range(_TIMED_ITERATIONS)]
    # The last row leaves out the costs of starting up.
    steps = max(rows[-1]["env_steps"] - rows[-2]["env_steps"], 1)
    step_s, fit_s = rows[-1]["time/sampling_s"] / steps, rows[-1]["time/learning_s"]

    route, episodes = _route_length(crew), settings.n_d * starts
    # Slips keep a few episodes running for about twice the route.
    lengths = np.tile(np.minimum(1 + np.arange(min(simulator.horizon, 2 * route)), route), starts)
    lengths = lengths[: stop.iterations][: stop.episodes and math.ceil(stop.episodes / episodes)]
    env_steps = min(episodes * int(lengths.sum()), stop.env_steps or math.inf)
    env_steps += 4 * settings.eval_episodes * route
    shrinker = Shrinker(crew.facts.observation, settings.image_size)
    return Cost(
        seconds=time.perf_counter() - started + env_steps * step_s + len(lengths) * fit_s,
        buffer_bytes=2 * episodes * math.prod(shrinker.shape) * shrinker.dtype.itemsize,
        checkpoint_bytes=sum(array.nbytes for array in crew.snapshot().weights.values()),
    )


def rows_in_turn(states: Indices) -> Indices:
    """Return all rows: the first of every state, then the second of every state, and so on."""
    by_state = np.argsort(states, kind="stable")
    turns = np.arange(len(states)) - np.searchsorted(states[by_state], states[by_state])
    return by_state[np.argsort(turns, kind="stable")]


def _sample(crew: TASIDCrew, job: str, count: int, names: tuple[str, ...], **extra: int) -> Arrays:
    jobs = [Job(job, count=size, **extra) for size in job_sizes(count, crew.facts.lockstep)]
    return join(crew.sample(jobs), *names)


def _test_supposed_starts(crew: TASIDCrew, round_: int) -> None:
    """Note each cluster's mean return, and go to the next round, or else to each one's best."""
    starts = len(crew.facts.simulator.starts)
    trials = _sample(crew, "trials", crew.settings.n_t * starts, ("clusters", "returns"))
    totals = np.bincount(trials["clusters"], trials["returns"], minlength=starts)
    counts = np.bincount(trials["clusters"], minlength=starts)
    means = [float(total / n) if n else None for total, n in zip(totals, counts, strict=True)]
    by_round = crew.progress.notes.setdefault("trial_returns", [])
    by_round.append(means)
    if round_ + 1 < starts:
        crew.learner.follow([round_ + 1] * starts)
        return
    best = np.nan_to_num(np.array(by_round, dtype=float), nan=-np.inf).argmax(axis=0)
    crew.learner.follow(best.tolist())
    if len(set(((np.arange(starts) + best) % starts)[counts > 0])) < starts:
        crew.progress.warnings.append(
            "The clusters of first observations do not match the starts one to one, so some "
            "starts may be played wrongly. Raise algo.n_d, algo.n_t or algo.cluster_restarts."
        )


def _score_now_and_then(crew: TASIDCrew) -> Metrics:
    simulator, progress = crew.facts.simulator, crew.progress
    if progress.finished:
        return scoring.track(crew)
    if progress.iteration % math.ceil(len(simulator.starts) * simulator.horizon / _PARTIAL_SCORES):
        return {}
    return scoring.track(crew, math.ceil(crew.settings.eval_episodes * _PARTIAL_SHARE), whole=False)


def _route_length(crew: TASIDCrew) -> int:
    """Return the steps for which an episode with no slips is followed."""
    simulator = crew.facts.simulator
    actions, state = robust_policy(simulator, crew.settings.eta or 0), simulator.starts[0]
    over = (simulator.settled() & crew.settings.skip_settled) | simulator.ended
    for step in range(1, simulator.horizon):
        state = simulator.successors[step - 1, state, actions[step - 1, state]]
        if over[step, state]:
            return step
    return simulator.horizon


METHOD = Method(
    trainer=TASIDTrainer,
    collector=TASIDCollector,
    policy=TASIDPolicy,
    training_step=training_step,
    evaluate=scoring.evaluate,
    final_score=final_score,
    estimate=estimate,
)
