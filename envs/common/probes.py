"""Try a user's environment for what any method needs of it, whatever its spaces."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np

from blockrl.envs.common import adapter
from blockrl.envs.common.adapter import Env
from blockrl.envs.common.findings import Finding

_SEEDS = 6
_STEPS = 8
_LONGEST = 200
_ALONE = (
    "Episodes are played one at a time, as env.instances=1 does. If processes cannot share it "
    "either, set resources.runners=0, and in a sweep sweep.max_concurrent=1."
)


def shared_state(env: Env, make: Callable[[], Env]) -> Finding | None:
    """Return a warning if a second copy cannot be opened beside `env`, or disturbs it."""
    try:
        other = make()
    except Exception as error:
        text = f"A second copy of the environment does not open ({type(error).__name__}: {error})."
        return Finding("warning", text, _ALONE, hinders=False)
    if other.unwrapped is env.unwrapped:
        return Finding(
            "warning", "env.name gives the same environment twice.", _ALONE, hinders=False
        )
    with other:
        if (disturbed := _gap(env, other)) and disturbed > 2 * _gap(env):
            text = "Copies of the environment share a simulator, or other state: stepping one "
            return Finding(
                "warning", f"{text}changes what another observes.", _ALONE, hinders=False
            )
    return None


def remembering_wrapper(env: Env) -> str | None:
    """Return the name of a wrapper under which episodes repeat, and above which they do not."""
    name = None
    while isinstance(env, gymnasium.Wrapper) and _gap(env):
        name, env = type(env).__name__, env.env
    return name if name and not _gap(env) else None


def time_limit(env: Env, horizon: int) -> Finding | None:
    """Return a warning if episodes are cut before the horizon."""
    layer, cuts = env, []
    while isinstance(layer, gymnasium.Wrapper):
        if isinstance(layer, gymnasium.wrappers.TimeLimit):
            cuts.append((layer._max_episode_steps, "The wrapper TimeLimit"))
        layer = layer.env
    for count, (_, truncated) in enumerate(_episode(env, 0, min(horizon, _LONGEST))):
        cuts += [(count, "The environment")] * bool(truncated)
    steps, who = min(cuts, key=lambda cut: cut[0], default=(horizon, ""))
    if steps >= horizon:
        return None
    text = f"{who} cuts episodes after {steps} steps, but env.horizon is {horizon}."
    return Finding("warning", text, f"Set env.horizon={steps}, or lift the time limit.")


def _gap(env: Env, other: Env | None = None) -> float:
    """Return how far episodes lie from their replays, between whose steps `other` plays its own."""
    total = 0.0
    for seed in range(_SEEDS):
        first, again = list(_episode(env, seed, _STEPS)), []
        between = _episode(other, seed + _SEEDS, _STEPS) if other else iter(())
        for seen in _episode(env, seed, _STEPS):
            again.append(seen)
            next(between, None)
        for (a, _), (b, _) in zip(first, again, strict=False):
            total += np.nansum(np.abs(a - b)) if a.shape == b.shape else 1
    return total


def _episode(env: Env, seed: int, steps: int) -> Iterator[tuple[Any, bool]]:
    """Yield each observation's numbers with its reward, and whether it was `truncated`."""
    actions = copy.deepcopy(env.action_space)
    actions.seed(seed)
    yield numbers(adapter.reset(env, seed=seed)[0]), False
    for _ in range(steps):
        observation, reward, terminated, truncated, _ = adapter.step(env, actions.sample())
        yield numbers((observation, reward)), truncated
        if terminated or truncated:
            return


def numbers(value: Any) -> Any:
    """Return all the numbers in an observation, as one new vector."""
    if isinstance(value, Mapping | tuple):
        parts = value.values() if isinstance(value, Mapping) else value
        return np.concatenate([np.zeros(0, np.float32), *map(numbers, parts)])
    array = np.ravel(value)
    return array.astype(np.float32) if array.dtype.kind in "biuf" else np.zeros(0, np.float32)
