"""The score of a policy in a discrete target, and the episodes that it took to solve it."""

import math
from typing import Any

from blockrl.algorithms.core.collector import Job
from blockrl.algorithms.core.crew import Crew, Prober
from blockrl.algorithms.core.method import Metrics, Score
from blockrl.algorithms.discrete.collector import job_sizes, join
from blockrl.envs.discrete.contract import DiscreteFacts
from blockrl.envs.discrete.planning import robust_value

SOLVED = 0.95
"""The share of v^ρ that counts as solving a target."""

# The paper picks its baselines' settings by the second.
_MILESTONES = {"episodes_to_solve": SOLVED, "episodes_to_half": 0.5}
_ETA_WARNING = (
    "algo.eta is 0.5: the requested action may be no likelier than another, so TASID's "
    "guarantee does not hold."
)


def evaluate(prober: Prober[Any, DiscreteFacts], episodes: int | None = None) -> Score:
    """Score the current policy on new episodes.

    Where the target's tables are known, `return` comes from summed advantages and has the exact
    values of four reference policies beside it. Elsewhere it is the mean of sampled returns,
    beside the least that the simulator promises the robust policy.
    """
    count, eta = episodes or prober.settings.eval_episodes, prober.settings.eta
    sizes = job_sizes(count, prober.facts.lockstep)
    results = prober.probe([Job("score", count=size) for size in sizes])
    returns, exact = join(results, "returns")["returns"], results[0]["yardsticks"]
    score: Score = {
        "return": float(returns.mean()),
        "return_error": float(returns.std(ddof=1) / math.sqrt(count)) if count > 1 else None,
    }
    if exact:
        robust = exact["robust_return"]
        return score | {"ratio": score["return"] / robust if robust > 0 else None} | exact
    if eta is not None:
        score["simulator_robust_value"] = robust_value(prober.facts.simulator, eta)
    return score


def is_solved(score: Score, share: float = SOLVED) -> bool:
    """Return whether the return falls short of v^ρ by at most (1 − share)·|v^ρ|."""
    robust = score.get("robust_return")
    return robust is not None and score["return"] >= robust - (1 - share) * abs(robust)


def track(
    crew: Crew[Any, DiscreteFacts, Any], episodes: int | None = None, *, whole: bool = True
) -> Metrics:
    """Score the policy at the end of an iteration, and return the `score/…` columns.

    Args:
        crew: The run. Its notes keep the episode count since which the target has been solved.
        episodes: As for `evaluate`.
        whole: False for a policy that is only partly built, and so solves nothing yet.
    """
    progress, score = crew.progress, evaluate(crew, episodes)
    if crew.settings.needs_eta and crew.settings.eta == 0.5:
        progress.warnings = list(dict.fromkeys([*progress.warnings, _ETA_WARNING]))
    for name, share in _MILESTONES.items():
        if whole and is_solved(score, share):
            progress.notes.setdefault(name, progress.episodes)
        else:
            progress.notes.pop(name, None)
    return {f"score/{k}": score[k] for k in ("return", "ratio") if score.get(k) is not None}


def final_score(crew: Crew[Any, DiscreteFacts, Any], *, whole: bool = True) -> Score:
    """Return `evaluate`, with the episode counts from which no score fell below each milestone."""
    progress, score = crew.progress, evaluate(crew)
    if "robust_return" in score:
        for name, share in _MILESTONES.items():
            since = progress.notes.get(name, progress.episodes)
            score[name] = since if whole and is_solved(score, share) else None
    return score
