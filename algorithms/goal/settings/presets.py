"""What a preset gives every goal method alike: environment steps, SAC's size, and scoring."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from blockrl.algorithms.core.settings import Preset, PresetName, Stop
from blockrl.envs.common.settings import EnvSettings
from blockrl.envs.registry import bundled_name

_BUNDLED_DOMAINS = 3
_SMOKE_EPOCHS = 3
_TETHER = 0.12


@dataclass(frozen=True, kw_only=True)
class PerTask:
    """A value for each Sawyer task. A user's environment gets Reach's, whose budget is smallest."""

    reach: Any
    door: Any
    push: Any
    pickup: Any


def reach_or(reach: Any, others: Any) -> PerTask:
    """Return one value for Reach, and another for the tasks with an object."""
    return PerTask(reach=reach, door=others, push=others, pickup=others)


def goal_preset(name: PresetName, env: EnvSettings, own: Mapping[str, Mapping[str, Any]]) -> Preset:
    """Return a method's `own` values for this preset, on top of the shared ones."""
    if name == "smoke":
        shared, stop = _smoke(env), Stop(iterations=_SMOKE_EPOCHS)
    else:
        shared = _stretch(_on_task(env, _CPU if name == "cpu" else _PAPER), env)
        stop = Stop(env_steps=shared.pop("env_steps"))
        shared["warmup_tether"] = _TETHER * _may_leave_the_picture(env)
    return Preset(shared | _on_task(env, own.get(name, {})), stop)


_PAPER = {
    "env_steps": PerTask(reach=35_000, door=150_000, push=400_000, pickup=280_000),
    "warmup_steps": reach_or(2000, 3000),
    "epoch_steps": 900,
    "eval_every": PerTask(reach=2, door=5, push=10, pickup=10),
}
_CPU = {
    "env_steps": reach_or(19_800, 39_600),
    "warmup_steps": reach_or(3000, 6000),
    "warmup_hold": 5,
    "epoch_steps": reach_or(900, 1800),
    "hidden": (128, 128),
    "relative_goal": True,
    "gamma": 0.9,
    "tau": 0.02,
    "eval_episodes": 48,
    "ler_states": 256,
    "eval_every": 2,
    "progress_episodes": 6,
    "diagnostics_every": 8,
}


def _may_leave_the_picture(env: Any) -> bool:
    """Walls keep a Sawyer in view. Several frames suggest torques, and one robot has no start."""
    return not (bundled_name(env.name) or env.frames > 1 or env.one_robot)


def _on_task(env: EnvSettings, values: Mapping[str, Any]) -> dict[str, Any]:
    task = "push" if env.name == "push-two" else env.name
    return {
        key: vars(value).get(task, value.reach) if isinstance(value, PerTask) else value
        for key, value in values.items()
    }


def _stretch(budget: dict[str, Any], env: Any) -> dict[str, Any]:
    """Return a budget that keeps its epochs under more training domains or longer episodes."""
    learning = budget["env_steps"] - _BUNDLED_DOMAINS * budget["warmup_steps"]
    factor = math.ceil(_BUNDLED_DOMAINS * env.horizon / budget["epoch_steps"])
    warmup = max(budget["warmup_steps"], env.horizon)
    return {
        **budget,
        "warmup_steps": warmup,
        "epoch_steps": factor * budget["epoch_steps"],
        "env_steps": len(env.domains.train) * warmup + factor * learning,
    }


def _smoke(env: Any) -> dict[str, Any]:
    horizon = env.horizon
    return {
        "warmup_steps": horizon,
        "epoch_steps": 3 * horizon,
        "replay_frames": 3 * horizon,
        "hidden": (16, 16),
        "sac_updates": 3,
        "sac_batch": 12,
        "eval_episodes": 1,
        "ler_states": 3,
        "eval_every": _SMOKE_EPOCHS,
        "progress_episodes": 1,
    }
