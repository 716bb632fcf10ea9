"""What a preset gives every goal method alike: environment steps, SAC's size, and scoring."""

import math
from collections.abc import Mapping
from typing import Any

from blockrl.algorithms.core.settings import Preset, PresetName, Stop
from blockrl.envs.settings import EnvSettings

_TASKS = ("reach", "door", "push", "pickup")
_BUNDLED_DOMAINS = 3
_SMOKE_EPOCHS = 3


def by_task(env: EnvSettings, table: Mapping[str, tuple[Any, Any, Any, Any]]) -> dict[str, Any]:
    """Return a task's column of values for Reach, Door, Push and Pickup.

    A user's environment gets Reach's, whose budget is the smallest.
    """
    column = _TASKS.index(env.name) if env.name in _TASKS else 0
    return {name: values[column] for name, values in table.items()}


def goal_preset(name: PresetName, env: EnvSettings, own: Mapping[str, Any]) -> Preset:
    """Return a method's `own` values on top of the shared ones."""
    if name == "smoke":
        shared, stop = _smoke(env), Stop(iterations=_SMOKE_EPOCHS)
    else:
        shared = _stretch(by_task(env, _CPU_BUDGET if name == "cpu" else _PAPER_BUDGET), env)
        stop = Stop(env_steps=shared.pop("env_steps"))
        shared |= _CPU_SHARED if name == "cpu" else {}
    return Preset({**shared, **own}, stop)


_PAPER_BUDGET = {
    "env_steps": (35_000, 150_000, 400_000, 280_000),
    "warmup_steps": (2000, 3000, 3000, 3000),
    "epoch_steps": (900, 900, 900, 900),
    "eval_every": (2, 5, 10, 10),
}
_CPU_BUDGET = {
    "env_steps": (19_800, 39_600, 39_600, 39_600),
    "warmup_steps": (3000, 6000, 6000, 6000),
    "warmup_hold": (5, 5, 5, 5),
    "epoch_steps": (900, 1800, 1800, 1800),
}
_CPU_SHARED = {
    "hidden": (128, 128),
    "relative_goal": True,
    "discount": 0.9,
    "tau": 0.02,
    "eval_episodes": 48,
    "ler_states": 256,
    "eval_every": 2,
    "progress_episodes": 6,
    "diagnostics_every": 8,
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
