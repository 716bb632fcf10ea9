"""Choose the best settings for each task, by the papers' rules."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

Score = dict[str, Any]

_RULES = {
    "solve": "least median episodes to solve, unsolved seeds as infinite; then the mean return",
    "half": "least median episodes to half the robust value, unsolved seeds as infinite; "
    "then the mean return over training",
    "return": "highest mean return",
    "validation": "least mean distance on the validation domains",
    "train": "least mean distance on the training domains, as there are no validation domains",
}


@dataclass(frozen=True)
class Outcome:
    """A trial, as selection sees it."""

    algo: str
    settings: dict[str, Any]
    score: Score
    """Empty unless the trial finished."""


def task_of(algo: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Return what tells a trial's task from others: only trials on one task are compared."""
    task = {key: value for key, value in settings.items() if _sets_the_task(key)}
    return {"algo.name": algo, **task}


def select(outcomes: list[Outcome]) -> list[dict[str, Any]]:
    """Return each task's best settings, with the figure that chose them.

    A trial without a score counts as the worst possible. Test domains are never read.
    """
    tasks: dict[str, dict[str, list[Score]]] = defaultdict(lambda: defaultdict(list))
    for outcome in outcomes:
        tuned = {key: value for key, value in outcome.settings.items() if is_tuned(key)}
        task = task_of(outcome.algo, outcome.settings)
        tasks[json.dumps(task, sort_keys=True)][json.dumps(tuned, sort_keys=True)].append(
            outcome.score
        )
    groups = []
    for task_text, candidates in tasks.items():
        scored = {text: scores for text, scores in candidates.items() if any(scores)}
        if not scored:
            continue
        rule = _rule(next(score for scores in scored.values() for score in scores if score))
        costs = {text: _cost(rule, scores) for text, scores in scored.items()}
        best = min(costs, key=costs.__getitem__)
        figure = abs(costs[best][0]) if rule != "return" else 0.0 - costs[best][0]
        groups.append(
            {
                "task": json.loads(task_text),
                "best": json.loads(best),
                "rule": _RULES[rule],
                "value": figure if math.isfinite(figure) else None,
                "seeds": sum(map(bool, scored[best])),
            }
        )
    return groups


def is_tuned(key: str) -> bool:
    """Return whether trials that differ in this key compete."""
    return key.startswith("algo.") and not _sets_the_task(key)


def ranks(candidates: list[list[Score]]) -> list[int]:
    """Return how many of the others beat each candidate, given the scores of its seeds."""
    scored = [score for scores in candidates for score in scores if score]
    costs = [_cost(_rule(scored[0]), scores) if scored else (0, 0) for scores in candidates]
    return [sum(other < cost for other in costs) for cost in costs]


def _sets_the_task(key: str) -> bool:
    # Training on the test domains is a reference to compare with, never a setting to choose.
    apart = key in ("algo.name", "algo.train_on", "preset")
    return apart or (key.startswith(("env.", "data.", "from", "stop.")) and key != "env.instance")


def _rule(score: Score) -> str:
    if "do_nothing" in score:
        return "train" if score.get("validation") is None else "validation"
    if "episodes_to_solve" not in score:
        return "return"
    return "half" if "mean_training_return" in score else "solve"  # Only baselines have one.


def _cost(rule: str, scores: list[Score]) -> tuple[float, float]:
    def values(key: str, sign: int = 1) -> list[float]:
        return [math.inf if score.get(key) is None else sign * score[key] for score in scores]

    if rule == "solve":
        return median(values("episodes_to_solve")), fmean(values("return", -1))
    if rule == "half":
        return median(values("episodes_to_half")), fmean(values("mean_training_return", -1))
    return fmean(values(rule, -1 if rule == "return" else 1)), 0.0
