"""Scores on the environment's own goals, by its own success."""

import numpy as np

from blockrl.algorithms.core.collector import Manner, RolloutRequest
from blockrl.algorithms.core.method import Metrics, Score
from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.goal.evaluation.scoring import (
    GoalEvaluator,
    scoring_seeds,
    standard_error,
    success_rate,
)
from blockrl.algorithms.state_goal.collector import LOCKSTEP, StateCollector


def evaluate(evaluator: GoalEvaluator, episodes: int | None = None) -> Score:
    """Score the policy, beside doing nothing and random play."""
    count = episodes or evaluator.settings.eval_episodes
    random = _outcomes(evaluator, count, "random")["distances"]
    return _score(evaluator, count) | {"random": float(random.mean())}


def score_columns(evaluator: GoalEvaluator) -> Metrics:
    """Score the policy briefly."""
    score = _score(evaluator, evaluator.settings.progress_episodes)
    return {
        f"score/{key}": score[key] for key in ("train", "do_nothing", "success") if key in score
    }


def _score(evaluator: GoalEvaluator, episodes: int) -> Score:
    found, still = (_outcomes(evaluator, episodes, manner) for manner in ("greedy", None))
    score = {
        "train": float(found["distances"].mean()),
        "do_nothing": float(still["distances"].mean()),
        "standard_error": standard_error(still["distances"] - found["distances"]),
    }
    if not np.isnan([found["successes"], still["successes"]]).all():
        score["success"] = success_rate(found["successes"], still["successes"])
        score["do_nothing_success"] = float(np.nan_to_num(still["successes"]).mean())
    if not np.isnan(found["benchmark_scores"]).any():
        score["benchmark"] = float(found["benchmark_scores"].mean())
        score["do_nothing_benchmark"] = float(still["benchmark_scores"].mean())
    return score


def _outcomes(evaluator: GoalEvaluator, episodes: int, manner: Manner | None) -> Arrays:
    seeds = scoring_seeds(evaluator, episodes)
    groups = (seeds[at : at + LOCKSTEP] for at in range(0, episodes, LOCKSTEP))
    found = evaluator.evaluate([RolloutRequest(StateCollector.evaluate, g, manner) for g in groups])
    return {key: np.concatenate([result[key] for result in found]) for key in found[0]}
