"""Scores in every domain: the final true distance, success, and the latent error rate."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockrl.algorithms.core.collector import RolloutRequest
from blockrl.algorithms.core.method import Metrics, Score
from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.core.streams import stream
from blockrl.algorithms.core.workers import Evaluator
from blockrl.algorithms.goal.rollout.collector import GoalCollector, chunk_seeds, draw_seeds
from blockrl.envs.goal.contract import SPLITS, GoalTaskSpec

GoalEvaluator = Evaluator[Any, GoalTaskSpec]
Latents = NDArray[np.float32]

_GOAL_EPISODES, _LONE_STATES = 2, 3


@dataclass(frozen=True)
class Evaluation:
    """One evaluation. Its dictionaries go by domain."""

    score: Score
    latents: dict[str, Latents]
    """Row i shows the same true state in every domain."""
    films: dict[str, Arrays]
    """The first episode's `film` and `goal`, if they were asked for."""


def latent_error_rate(latents: Latents, reference: Latents) -> float:
    """How far a domain's codes lie from the reference domain's (Han et al., 2021).

        LER = mean_s ‖μ_s − μ°_s‖ / max(‖μ_s‖, 0.01)

    Args:
        latents: μ, [states, latents].
        reference: μ°, of the same states.
    """
    gaps = np.linalg.norm(latents - reference, axis=-1)
    return float(np.mean(gaps / np.maximum(np.linalg.norm(latents, axis=-1), 0.01)))


def success_rate(successes: NDArray[Any], doing_nothing: NDArray[Any]) -> float:
    """Return the share solved of the episodes that doing nothing does not solve, or 0 of none."""
    counted = np.nan_to_num(successes[doing_nothing != 1])
    return float(counted.sum() / max(len(counted), 1))


def standard_error(gains: NDArray[np.float64]) -> float:
    """Return that of the mean of each episode's gain over doing nothing. One alone is all error."""
    return float(gains.std(ddof=1) / len(gains) ** 0.5 if len(gains) > 1 else abs(*gains))


def domain_names(task_spec: GoalTaskSpec) -> list[str]:
    """Return every domain, split after split."""
    return [name for split in SPLITS for name in task_spec.domains.get(split, ())]


def scoring_seeds(evaluator: GoalEvaluator, count: int) -> list[int]:
    """Return reset seeds that follow the run's seed alone, so that methods meet the same goals."""
    return draw_seeds(stream((evaluator.seed, "scoring")), count)


def evaluate(evaluator: GoalEvaluator, episodes: int | None = None) -> Score:
    """Score the policy on so many episodes a domain."""
    settings = evaluator.settings
    count = episodes or settings.eval_episodes
    score = evaluate_domains(evaluator, count, settings.ler_states).score
    return score | {"random": random_distance(evaluator, count)}


def evaluate_domains(
    evaluator: GoalEvaluator, episodes: int, states: int, *, film: bool = False
) -> Evaluation:
    """Play the same episodes in every domain, and encode the same states."""
    names = domain_names(evaluator.task_spec)
    groups = chunk_seeds(scoring_seeds(evaluator, episodes))
    if evaluator.task_spec.goals_from_play:
        random_distance(evaluator, _GOAL_EPISODES)
    if evaluator.task_spec.one_robot and len(names) == 1:
        states = min(states, _LONE_STATES)  # Each takes a reset, and there is nothing to compare.
    requests = [
        RolloutRequest(GoalCollector.do_nothing, domain=names[0], seeds=seeds) for seeds in groups
    ]
    for name in names:
        requests += [
            RolloutRequest(GoalCollector.evaluate, domain=name, seeds=seeds, film=film)
            for seeds in groups
        ]
    requests += [
        RolloutRequest(GoalCollector.embed, domain=name, seeds=scoring_seeds(evaluator, states))
        for name in names
    ]
    results = evaluator.evaluate(requests)

    played, embedded = results[: -len(names)], results[-len(names) :]
    finals, successes, benchmark = (
        np.concatenate([result[key] for result in played]).reshape(-1, episodes)
        for key in ("distances", "successes", "benchmark_scores")
    )
    do_nothing, *means = finals.mean(axis=1).tolist()
    distances = dict(zip(names, means, strict=True))
    latents = {name: result["latents"] for name, result in zip(names, embedded, strict=True)}
    trained = evaluator.task_spec.domains.get(evaluator.settings.train_on) or names
    gains = finals[0] - finals[[1 + names.index(name) for name in trained]].mean(axis=0)
    reference = trained[0]
    errors = {
        name: latent_error_rate(codes, latents[reference])
        for name, codes in latents.items()
        if name != reference
    }
    score = {
        **_by_split(distances, evaluator.task_spec),
        "do_nothing": do_nothing,
        "standard_error": standard_error(gains),
        "domains": distances,
        "latent_error_rate": _by_split(errors, evaluator.task_spec),
    }
    if not np.isnan(successes).all():
        score["do_nothing_success"] = float(np.nan_to_num(successes[0]).mean())
        rates = [success_rate(domain, successes[0]) for domain in successes[1:]]
        score["success"] = _by_split(dict(zip(names, rates, strict=True)), evaluator.task_spec)
    if not np.isnan(benchmark).any():
        score["do_nothing_benchmark"], *earned = benchmark.mean(axis=1).tolist()
        own = dict(zip(names, earned, strict=True))
        as_it_comes = {"own": own.get(evaluator.task_spec.own_domain or "")}
        score["benchmark"] = as_it_comes | _by_split(own, evaluator.task_spec)
    films = dict(zip(names, played[len(groups) :: len(groups)], strict=True)) if film else {}
    return Evaluation(score, latents, films)


def random_distance(evaluator: GoalEvaluator, episodes: int) -> float:
    """Return the final distance of random play, in the episodes that score a policy."""
    domain = domain_names(evaluator.task_spec)[0]
    requests = [
        RolloutRequest(GoalCollector.play_at_random, domain=domain, seeds=seeds)
        for seeds in chunk_seeds(scoring_seeds(evaluator, episodes))
    ]
    return float(np.concatenate([r["distances"] for r in evaluator.evaluate(requests)]).mean())


def columns(score: Score) -> Metrics:
    """Return a score as columns of `progress.csv`."""
    found = {
        **{f"score/{name}": score[name] for name in (*SPLITS, "do_nothing")},
        **{f"distance/{name}": value for name, value in score["domains"].items()},
        **{f"success/{split}": value for split, value in score.get("success", {}).items()},
        **{f"ler/{split}": value for split, value in score["latent_error_rate"].items()},
    }
    return {name: value for name, value in found.items() if value is not None}


def _by_split(values: dict[str, float], task_spec: GoalTaskSpec) -> dict[str, float | None]:
    means: dict[str, float | None] = {}
    for split in SPLITS:
        found = [values[name] for name in task_spec.domains.get(split, ()) if name in values]
        means[split] = float(np.mean(found)) if found else None
    return means
