"""TASID-EM: play, refit the emissions on everything, double the data, and repeat."""

import math
import time

from blockrl.algorithms.core.collector import Job
from blockrl.algorithms.core.crew import Crew
from blockrl.algorithms.core.method import Cost, Method, Metrics
from blockrl.algorithms.core.settings import Stop
from blockrl.algorithms.discrete import scoring
from blockrl.algorithms.discrete.collector import job_sizes, join
from blockrl.algorithms.tasid_em.collector import FilterCollector
from blockrl.algorithms.tasid_em.policy import FilterPolicy
from blockrl.algorithms.tasid_em.settings import TASIDEMSettings
from blockrl.algorithms.tasid_em.trainer import (
    STORED,
    FilterTrainer,
    buffer_episodes,
    working_bytes,
)
from blockrl.envs.discrete.contract import DiscreteFacts
from blockrl.envs.discrete.observations import Shrinker

FilterCrew = Crew[TASIDEMSettings, DiscreteFacts, FilterTrainer]

_MOST_SHORTFALL = 0.05


def training_step(crew: FilterCrew) -> Metrics:
    """Double the episodes, refit, and say if the fit is poor."""
    _collect(crew, _next_batch(crew, crew.progress.episodes, crew.stop))
    fit = crew.learner.refit()
    crew.progress.warnings = fit_warnings(fit, crew.settings.eta or 0.0)
    return fit | scoring.track(crew)


def fit_warnings(fit: Metrics, eta: float) -> list[str]:
    """Return what a user should know of a fit, given the metrics of `refit`."""
    warnings = []
    if fit["fit/shortfall"] > _MOST_SHORTFALL:
        warnings.append(
            "The fit is poor: the policy cannot tell the simulator's states apart well enough. "
            f"In a rehearsal with slips at algo.eta={eta:g}, it lost {fit['fit/shortfall']:.0%} "
            "of what the robust policy gains over random play. Raise stop.episodes; for images, "
            "raise algo.image_size; and check that observations show the state."
        )
    # Three standard errors, and a little for steps that a good fit decodes wrongly.
    allowed = eta + 3 * math.sqrt(eta * (1 - eta) / fit["fit/held_out_steps"]) + 0.02
    if fit["fit/slip_rate"] > allowed:
        warnings.append(
            f"The fit is poor: {fit['fit/slip_rate']:.0%} of held-out steps seem not to follow "
            f"the simulator, but algo.eta is {eta:g}. Check the simulator's table, or raise "
            "algo.eta or stop.episodes."
        )
    return warnings


def estimate(crew: FilterCrew, stop: Stop) -> Cost:
    """Time fits on few episodes and on more, and add up the run's iterations."""
    settings, horizon = crew.settings, crew.facts.simulator.horizon
    few, more = 4, 24
    _collect(crew, few)
    crew.learner.refit()
    fixed = _seconds_to_refit(crew)
    started = time.process_time()
    _collect(crew, more)
    to_play = (time.process_time() - started) / more
    to_fit = max(_seconds_to_refit(crew) - fixed, fixed / 10) / more

    length, limit = crew.progress.env_steps / (few + more), buffer_episodes(settings, crew.facts)
    episodes = min(stop.episodes or math.inf, (stop.env_steps or math.inf) / length)
    seconds, played, iterations = 0.0, 0, 0
    while played < episodes and iterations < (stop.iterations or math.inf):
        count = _next_batch(crew, played, stop)
        played, iterations = played + count, iterations + 1
        seconds += (count + settings.eval_episodes) * to_play + fixed + min(played, limit) * to_fit

    shrinker = Shrinker(crew.facts.observation, settings.image_size)
    kept = min(played, limit)
    stored = kept * (horizon + 1) * math.prod(shrinker.shape) * shrinker.dtype.itemsize
    weights = sum(array.nbytes for array in crew.snapshot().weights.values())
    return Cost(seconds, kept * working_bytes(settings, crew.facts), stored + weights)


def _collect(crew: FilterCrew, count: int) -> None:
    jobs = [Job("explore", count=size) for size in job_sizes(count, crew.facts.lockstep)]
    crew.learner.add(join(crew.sample(jobs), *STORED))


def _next_batch(crew: FilterCrew, played: int, stop: Stop) -> int:
    count = min(played or crew.settings.first_episodes, buffer_episodes(crew.settings, crew.facts))
    left = (stop.episodes or 0) - played
    return min(count, left) if left > 0 else count


def _seconds_to_refit(crew: FilterCrew) -> float:
    started = time.process_time()
    crew.learner.refit()
    return time.process_time() - started


METHOD = Method(
    trainer=FilterTrainer,
    collector=FilterCollector,
    policy=FilterPolicy,
    training_step=training_step,
    evaluate=scoring.evaluate,
    final_score=scoring.final_score,
    estimate=estimate,
)
