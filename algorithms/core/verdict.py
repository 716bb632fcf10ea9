"""Whether a finished run learned anything, and if not, the likeliest cause."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from blockrl.algorithms.core.method import Score
from blockrl.algorithms.core.problem import Problem
from blockrl.algorithms.core.settings import PresetName
from blockrl.envs.discrete.planning import repeated_action_values, robust_value

LEARNED = 0.9
"""A policy has learned if it leaves less than this share of each baseline's way to the best."""

_BASELINES = {
    "do_nothing": "doing nothing",
    "random": "random play",
    "constant": "the best constant action",
}
_TOO_FAST = 10
_OTHERWISE = {
    "goal": "what counts is hard to see, or seldom moved by random play. Look at the contact sheet "
    "of `blockrl check`, and raise env.size, algo.warmup_steps or stop.",
    "state_goal": "play seldom moves the achieved goal, or the observations leave out part of the "
    "state, such as speeds. Raise algo.warmup_hold, algo.warmup_steps or stop.",
    "discrete": "too few episodes meet a reward, or the observations do not tell the states apart. "
    "Raise stop, and read `blockrl check`.",
}


class Verdict(NamedTuple):
    """`learned` speaks of the domains that it trained in."""

    learned: bool
    warning: str | None


def judge(
    problem: Problem, preset: PresetName, task_spec: Any, score: Score, warnings: Sequence[str]
) -> Verdict:
    """Hold a final score against doing nothing and random play.

    Args:
        problem: The run's.
        preset: Whose settings and budget are known to work.
        task_spec: Its task's.
        score: As in `summary.json`.
        warnings: Those of the checks and of the method that bear on learning, the earliest first.
    """
    if problem.algo.kind != "discrete":
        shortfall = _goal_shortfall(score, getattr(problem.algo, "train_on", "train"))
    else:
        shortfall = _discrete_shortfall(score, task_spec)
    if shortfall:
        cause = _likeliest_cause(problem, preset, warnings)
        return Verdict(False, f"The run learned nothing: {shortfall}. Likeliest cause: {cause}")
    if problem.algo.kind == "goal" and (shortfall := _goal_shortfall(score, "test")):
        remedy = "Give it more varied training domains."
        return Verdict(True, f"The policy does not carry over: {shortfall}. {remedy}")
    return Verdict(True, None)


def _goal_shortfall(score: Score, split: str) -> str | None:
    found, margin = score.get(split), 2 * score.get("standard_error", 0)
    for key, baseline in _BASELINES.items():
        value = score.get(key, math.inf)
        if found is not None and found >= min(LEARNED * value, value - margin):
            if "held_out" in score and not score.get("domains"):
                result = f"its heading error on held-out episodes is {found:.3g}"
            else:
                where = f"in the {split} domains " * ("domains" in score)
                result = f"{where}it ends {found:.3g} from the goal"
            luck = ", given the noise of so few episodes" * (found < LEARNED * value)
            return f"{result}, little or no better than {baseline} at {value:.3g}{luck}"
    return None


def _discrete_shortfall(score: Score, task_spec: Any) -> str | None:
    simulator, found = task_spec.simulator, score["return"]
    error = 2 * math.hypot(score.get("return_error") or 0, score.get("random_error") or 0) + 1e-9
    promised = score.get("robust_return", score.get("simulator_robust_value"))
    if simulator.is_blank:  # Nothing says what can be earned, so any clear gain counts.
        promised = found
    promised = robust_value(simulator, 0.0) if promised is None else promised
    # Where repeating one action does as well as a plan, it is the thing to learn.
    repeated = () if simulator.is_blank else repeated_action_values(simulator)
    idle = [value for value in repeated if value < promised - error]
    for name, value in (
        ("random play", score.get("random")),
        ("one repeated action", max(idle, default=None)),
    ):
        if value is not None and found - value <= max(error, (1 - LEARNED) * (promised - value)):
            return f"it returns {found:.3g}, little or no better than {name} at {value:.3g}"
    return None


def _likeliest_cause(problem: Problem, preset: PresetName, warnings: Sequence[str]) -> str:
    settings = problem.algo
    usual = settings.preset_given(preset, problem.env, vars(settings))
    for name, value in settings:
        default = usual.algo.get(name, type(settings).model_fields[name].default)
        if (
            name.endswith(("lr", "learning_rate"))
            and isinstance(default, float)
            and (value or 0) > _TOO_FAST * default
        ):
            return f"algo.{name} is {value:g}, where {default:g} is usual. Lower it."
    if preset == "smoke":
        return "preset=smoke only shows that things run. Use preset=cpu."
    if warnings:
        return warnings[-1]
    for name, limit in problem.stop:
        if limit and limit < (budget := getattr(usual.stop, name) or 0):
            return f"stop.{name} is {limit:,}, of the usual {budget:,}. Resume with a larger one."
    return _OTHERWISE[settings.kind]
