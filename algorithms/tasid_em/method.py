"""TASID-EM: play, refit the emissions on everything, double the data, and repeat."""

from collections.abc import Iterator

from blockrl.algorithms.core.collector import RolloutRequest
from blockrl.algorithms.core.cost import Work, seconds_of, total_work
from blockrl.algorithms.core.method import Metrics, Score
from blockrl.algorithms.core.settings import Stop
from blockrl.algorithms.core.workers import Workers
from blockrl.algorithms.discrete import scoring
from blockrl.algorithms.discrete.collector import request_sizes
from blockrl.algorithms.discrete.method import discrete_method
from blockrl.algorithms.tasid_em.collector import FilterCollector
from blockrl.algorithms.tasid_em.policy import FilterPolicy
from blockrl.algorithms.tasid_em.settings import TASIDEMSettings
from blockrl.algorithms.tasid_em.trainer import FilterTrainer, buffer_episodes
from blockrl.algorithms.tasid_em.validation import checks
from blockrl.envs.discrete.contract import DiscreteTaskSpec

FilterWorkers = Workers[TASIDEMSettings, DiscreteTaskSpec]


def training_step(workers: FilterWorkers) -> Metrics:
    """Double the episodes, refit, say if the fit is poor, and end if it is good."""
    progress, last = workers.progress, workers.progress.notes.get("fit")
    stuck = bool(last and checks.is_stuck(last))
    _collect(workers, _next_batch(workers, progress.episodes))
    fit = workers.learn(FilterTrainer.refit, stuck)
    progress.warnings = checks.fit_warnings(fit, workers.settings.eta)
    if fit["fit/mended"] or fit["fit/contradicted"]:
        found = workers.learn(FilterTrainer.disagreements)
        progress.warnings += checks.table_warnings(workers.task_spec, *found)
    progress.notes["fit"] = fit
    if workers.settings.stop_early and last:
        progress.planned_iterations = progress.iteration + 3
        progress.finished = checks.is_enough(fit, last, workers.settings.eta)
    return fit | scoring.track(workers)


def final_score(workers: FilterWorkers) -> Score:
    """Return the shared score, with the last fit's `trust` and its estimate of `eta`."""
    fit = workers.progress.notes.get("fit", {})
    return scoring.final_score(workers) | {key: fit.get(f"fit/{key}") for key in ("trust", "eta")}


def estimate(workers: FilterWorkers, stop: Stop) -> float:
    """Time fits on few episodes and on more, and add up the run's iterations."""
    settings, few, more = workers.settings, 4, 24
    _collect(workers, few)
    workers.learn(FilterTrainer.refit)
    fixed = seconds_of(lambda: workers.learn(FilterTrainer.refit))
    to_play = seconds_of(lambda: _collect(workers, more)) / more
    to_fit = max(seconds_of(lambda: workers.learn(FilterTrainer.refit)) - fixed, fixed / 10) / more
    length = workers.progress.env_steps / (few + more)
    limit = buffer_episodes(settings, workers.task_spec)

    def iterations() -> Iterator[Work]:
        played = 0
        while True:
            played += (count := _next_batch(workers, played))
            playing = (count + settings.eval_episodes) * to_play
            yield Work(count, count * length, playing + fixed + min(played, limit) * to_fit)

    return total_work(iterations(), stop).seconds


def _collect(workers: FilterWorkers, count: int) -> None:
    requests = [
        RolloutRequest(FilterCollector.explore, count=size)
        for size in request_sizes(count, workers.task_spec.lockstep)
    ]
    workers.learn(FilterTrainer.add, *workers.sample(requests, by_reference="observations"))


def _next_batch(workers: FilterWorkers, played: int) -> int:
    """Return the next iteration's episodes. No budget cuts them, so a run extends exactly."""
    settings = workers.settings
    return min(played or settings.first_episodes, buffer_episodes(settings, workers.task_spec))


METHOD = discrete_method(
    TASIDEMSettings,
    FilterTrainer,
    FilterPolicy,
    training_step,
    collector=FilterCollector,
    final_score=final_score,
    estimate=estimate,
)
