"""The score of a policy in a discrete target, and the episodes that it took to solve it."""

import math
from typing import Any

from blockrl.algorithms.core.collector import RolloutRequest
from blockrl.algorithms.core.method import Metrics, Score
from blockrl.algorithms.core.workers import Evaluator, Workers
from blockrl.algorithms.discrete.collector import DiscreteCollector, join, request_sizes
from blockrl.envs.discrete.contract import DiscreteTaskSpec, Values
from blockrl.envs.discrete.planning import robust_value

SOLVED = 0.95
"""The share of v^ρ that counts as solving a target."""

# The paper picks its baselines' settings by the second.
_MILESTONES = {"episodes_to_solve": SOLVED, "episodes_to_half": 0.5}
_ETA_WARNING = (
    "algo.eta is 0.5: the requested action may be no likelier than another, so TASID's "
    "guarantee does not hold."
)


def evaluate(evaluator: Evaluator[Any, DiscreteTaskSpec], episodes: int | None = None) -> Score:
    """Score the current policy on new episodes.

    Where the target's tables are known, `return` comes from summed advantages and has the exact
    values of four reference policies beside it. Elsewhere it is the mean of sampled returns,
    beside the least that any simulator promises the robust policy.
    """
    count, eta = episodes or evaluator.settings.eval_episodes, evaluator.settings.eta
    sizes = request_sizes(count, evaluator.task_spec.lockstep)
    results = evaluator.evaluate(
        [RolloutRequest(DiscreteCollector.score, count=size) for size in sizes]
    )
    returns, exact = join(results, "returns")["returns"], results[0]["reference_values"]
    score = _mean_and_error("return", returns)
    defined = "successes" in results[0]
    score["success"] = float(join(results, "successes")["successes"].mean()) if defined else None
    if exact:
        robust = exact["robust_return"]
        return score | {"ratio": score["return"] / robust if robust > 0 else None} | exact
    if eta == "auto":
        eta = evaluator.snapshot().description["eta"]
    if eta is not None and not evaluator.task_spec.simulator.is_blank:
        score["simulator_robust_value"] = robust_value(evaluator.task_spec.simulator, eta)
    return score


def is_solved(score: Score, share: float = SOLVED) -> bool:
    """Return whether the return falls short of v^ρ by at most (1 − share)·|v^ρ|."""
    robust = score.get("robust_return")
    return robust is not None and score["return"] >= robust - (1 - share) * abs(robust)


def track(
    workers: Workers[Any, DiscreteTaskSpec], episodes: int | None = None, *, whole: bool = True
) -> Metrics:
    """Score the policy at the end of an iteration, and return the `score/…` columns.

    Args:
        workers: The run. Its notes keep the episode count since which the target has been solved.
        episodes: As for `evaluate`.
        whole: False for a policy that is only partly built, and so solves nothing yet.
    """
    progress, score = workers.progress, evaluate(workers, episodes)
    if workers.settings.needs_eta and workers.settings.eta == 0.5:
        progress.warnings = list(dict.fromkeys([*progress.warnings, _ETA_WARNING]))
    for name, share in _MILESTONES.items():
        if whole and is_solved(score, share):
            progress.notes.setdefault(name, progress.episodes)
        else:
            progress.notes.pop(name, None)
    return {f"score/{k}": score[k] for k in ("return", "ratio") if score.get(k) is not None}


def final_score(workers: Workers[Any, DiscreteTaskSpec], *, whole: bool = True) -> Score:
    """Return `evaluate`, with the episode counts from which no score fell below each milestone.

    Where no exact values are known, it has the return of random play instead.
    """
    progress, score = workers.progress, evaluate(workers)
    if "robust_return" in score:
        for name, share in _MILESTONES.items():
            since = progress.notes.get(name, progress.episodes)
            score[name] = since if whole and is_solved(score, share) else None
        return score
    sizes = request_sizes(workers.settings.eval_episodes, workers.task_spec.lockstep)
    played = workers.evaluate([RolloutRequest(DiscreteCollector.play_at_random, n) for n in sizes])
    return score | _mean_and_error("random", join(played, "returns")["returns"])


def _mean_and_error(name: str, returns: Values) -> Score:
    error = float(returns.std(ddof=1) / math.sqrt(len(returns))) if len(returns) > 1 else None
    return {name: float(returns.mean()), f"{name}_error": error}
