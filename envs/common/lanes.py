"""A Gymnasium `VectorEnv` as a batch of instances, each of which is a *lane* of it.

A lane is an environment of its own to checks and wrappers. Whoever plays several calls
`reset_together` or `step_together` first, and each lane then returns its row of that one call.
"""

import contextlib
import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from blockrl.envs.common.adapter import Calling, Env

_offered: ContextVar["Lane | None"] = ContextVar("offered", default=None)


class Lane(gymnasium.Env[Any, Any]):
    """One row of a vector environment, which is closed with its first lane."""

    def __init__(self, batch: "_Batch", row: int) -> None:
        self.batch, self.row, vector = batch, row, batch.vector
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self.metadata, self.render_mode = vector.metadata, vector.render_mode
        if batch.has("set_state"):
            self.set_state = batch.set_state
        for name in ("_max_episode_steps", "max_episode_steps"):
            if limit := batch.attribute(name):
                self._max_episode_steps = limit

    @classmethod
    def first(cls, vector: VectorEnv[Any, Any, Any]) -> "Lane":
        """Return the lane that owns the vector environment."""
        return cls(_Batch(vector), 0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """Begin an episode."""
        return self._result(self.batch.reset, seed)

    def step(self, action: Any) -> Any:
        """Take an action."""
        return self._result(self.batch.step, action)

    def render(self) -> Any:
        """Return its row of the vector environment's pictures."""
        pictures = self.batch.pictures()
        return None if pictures is None else pictures[self.row]

    def compute_reward(self, *arguments: Any) -> Any:
        """Return what the vector environment's does, or its first member's."""
        vector: Any = self.batch.vector.unwrapped
        if hasattr(vector, "call"):
            return vector.call("compute_reward", *arguments)[0]
        return vector.compute_reward(*arguments)

    def close(self) -> None:
        """Close the vector environment, if this is its first lane."""
        if self.row == 0:
            self.batch.vector.close()

    def _result(self, call: Callable[[dict[int, Any]], None], value: Any) -> Any:
        if self.row not in self.batch.results:
            call({self.row: value})
        return self.batch.results.pop(self.row)


def offered_lane() -> Lane | None:
    """Return the lane that stands for a new instance, while `next_lane` is making one."""
    return _offered.get()


def next_lane(env: Env, make: Callable[[], Env]) -> Env | None:
    """Return the lane after this one, if there is one, in the wrappers that `make` puts on it."""
    lane = env.unwrapped
    if not isinstance(lane, Lane) or lane.row + 1 == lane.batch.vector.num_envs:
        return None
    token = _offered.set(Lane(lane.batch, lane.row + 1))
    try:
        return make()
    finally:
        _offered.reset(token)


def reset_together(envs: Iterable[Env], seeds: Iterable[int]) -> None:
    """Reset those that are lanes, a batch at a time."""
    for batch, rows in _by_batch(envs, seeds).items():
        batch.reset(rows)


def step_together(envs: Iterable[Env], actions: Iterable[Any]) -> None:
    """Step those that are lanes, a batch at a time."""
    for batch, rows in _by_batch(envs, actions).items():
        batch.step(rows)


def _by_batch(envs: Iterable[Env], values: Iterable[Any]) -> dict["_Batch", dict[int, Any]]:
    found: dict[_Batch, dict[int, Any]] = defaultdict(dict)
    for env, value in zip(envs, values, strict=False):
        if isinstance(lane := env.unwrapped, Lane):
            found[lane.batch][lane.row] = value
    return found


class _Batch:
    """Lanes that are not being played copy the first that is."""

    def __init__(self, vector: VectorEnv[Any, Any, Any]) -> None:
        self.vector = vector
        self.results: dict[int, tuple[Any, ...]] = {}
        self._pictures: Any = None

    def pictures(self) -> Any:
        if self._pictures is None:
            self._pictures = self.vector.render()
        return self._pictures

    def set_state(self, state: Any) -> None:
        """Put every lane in it."""
        vector: Any = self.vector.unwrapped
        self._pictures = None
        if hasattr(vector, "call"):
            vector.call("set_state", state)
        else:
            vector.set_state(np.array([state] * vector.num_envs))

    def has(self, name: str) -> bool:
        vector: Any = self.vector.unwrapped
        members = hasattr(vector, "call") and vector.call("has_wrapper_attr", name)[0]
        return bool(members) or hasattr(vector, name)

    def attribute(self, name: str) -> Any:
        vector: Any = self.vector.unwrapped
        if self.has(name) and not hasattr(vector, name):
            return vector.get_attr(name)[0]
        return getattr(vector, name, None)

    @Calling("reset")
    def reset(self, seeds: dict[int, int | None]) -> None:
        each: Any = self._filled(seeds)
        result = self._pictures = None
        with contextlib.suppress(gymnasium.error.Error, TypeError):  # Some take one seed for all.
            result = self.vector.reset(seed=each)
        observations, info = result or self.vector.reset(seed=each[0])
        seen = self._rows(observations)
        self.results = {row: (seen[row], _row_of(info, row)) for row in seeds}

    @Calling("step")
    def step(self, actions: dict[int, Any]) -> None:
        vector, self._pictures = self.vector, None
        joined = np.array(self._filled(actions), vector.single_action_space.dtype)
        observations, rewards, terminated, truncated, info = vector.step(joined)
        seen, self.results = self._rows(observations), {}
        for row in actions:
            own = _row_of(info, row)
            # Some have begun the next episode already, and keep the end of this one in `info`.
            last, own = own.get("final_obs", seen[row]), own.get("final_info", own)
            self.results[row] = last, rewards[row], bool(terminated[row]), bool(truncated[row]), own
        ended = np.logical_or(terminated, truncated)
        if vector.metadata.get("autoreset_mode") == AutoresetMode.DISABLED and ended.any():
            vector.reset(options={"reset_mask": ended})

    def _filled(self, values: dict[int, Any]) -> list[Any]:
        first = next(iter(values.values()))
        return [values.get(row, first) for row in range(self.vector.num_envs)]

    def _rows(self, observations: Any) -> list[Any]:
        # A copy, since the next call may write into the same arrays.
        return list(iterate(self.vector.observation_space, copy.deepcopy(observations)))


def _row_of(info: Mapping[str, Any], row: int) -> dict[str, Any]:
    """Return one lane's `info`. Gymnasium says under `_key` which lanes have `key`."""
    return {
        key: _row_of(value, row) if isinstance(value, Mapping) else value[row]
        for key, value in info.items()
        if not key.startswith("_") and hasattr(value, "__len__")
        if f"_{key}" not in info or info[f"_{key}"][row]
    }
