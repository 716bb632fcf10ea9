"""Scores of a run that learns from logs. Its environment, if it has one, scores as any does."""

from blockrl.algorithms.core.collector import RolloutRequest
from blockrl.algorithms.core.method import Metrics, Score
from blockrl.algorithms.goal.evaluation import diagnostics, scoring
from blockrl.algorithms.goal.rollout.sampling import GoalWorkers
from blockrl.algorithms.pasf_grounded.collector import GroundedCollector

_OWN = ("recorded", "pasted")
"""The policy's errors, of all that `heading_errors` returns."""
_LATENTS = {"hand": "action sums", "eigenmap": "eigenmap", "time": "time contrast"}


def evaluate(evaluator: scoring.GoalEvaluator, episodes: int | None = None) -> Score:
    """Score a stored policy. With an environment to play in, its logs are not needed."""
    if evaluator.task_spec.playable:
        return scoring.evaluate(evaluator, episodes)
    return _as_score(_held_out(evaluator))


def final_score(workers: GoalWorkers) -> Score:
    """Score the policy in full, and say what acts, and on which latents."""
    held_out, notes = _held_out(workers), workers.progress.notes
    score = diagnostics.final_score(workers) if workers.task_spec.playable else _as_score(held_out)
    latents = _LATENTS.get(notes.get("metric", ""))
    score |= {"controller": workers.settings.controller, "latents": latents}
    return (
        score
        | {"objects": notes.get("objects")}
        | ({"held_out": _own(held_out)} if held_out else {})
    )


def monitor(workers: GoalWorkers) -> Metrics:
    """Score it briefly, where that is due. Held-out episodes cost little, so they always are."""
    if not workers.task_spec.playable:
        return score_columns(workers)
    return diagnostics.monitor(workers) | _columns(_held_out(workers))


def score_columns(workers: GoalWorkers) -> Metrics:
    """Score it briefly."""
    if workers.task_spec.playable:
        return diagnostics.score_columns(workers)
    return scoring.columns(_as_score(held_out := _held_out(workers))) | _columns(held_out)


def _held_out(evaluator: scoring.GoalEvaluator) -> Metrics:
    if not evaluator.settings.logs:
        return {}
    return evaluator.evaluate([RolloutRequest(GroundedCollector.score_held_out)])[0]


def _columns(held_out: Metrics) -> Metrics:
    return {f"held_out/{name}": error for name, error in _own(held_out).items()}


def _as_score(held_out: Metrics) -> Score:
    splits = {"train": held_out["recorded"], "validation": held_out["pasted"], "test": None}
    baselines = {name: value for name, value in held_out.items() if name not in _OWN}
    empty: Score = {"domains": {}, "latent_error_rate": {}}
    return {**splits, **baselines, **empty, "held_out": _own(held_out)}


def _own(held_out: Metrics) -> Metrics:
    return {name: error for name, error in held_out.items() if name in _OWN}
