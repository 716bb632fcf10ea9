"""Save and restore a MiniGrid environment with its wrappers, and step it from any saved state."""

import copy
import statistics
from collections import deque
from collections.abc import Hashable
from typing import Any, NamedTuple, cast

import gymnasium
import numpy as np
from gymnasium import wrappers
from minigrid.core.world_object import Box, Door

from blockrl.envs.common import adapter
from blockrl.envs.common.adapter import Env

_BOOKKEEPING = (
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.RecordVideo,
    wrappers.TimeLimit,
)
_OBSERVING = (gymnasium.ObservationWrapper, wrappers.FrameStackObservation)
_MOST_TRIES = 200
_MUTABLE = (list, dict, set, deque, np.ndarray)


class State(NamedTuple):
    """All that tells one state from another."""

    grid: int
    """The number of its arrangement of things, of its mission, and of its wrappers' flags."""
    x: int
    y: int
    direction: int
    carrying: Any

    def __str__(self) -> str:
        held = f" with the {self.carrying[0]}" if self.carrying else ""
        return f"{self.x},{self.y}{'>v<^'[self.direction]}{held} in grid {self.grid}"


Outcome = tuple[State, float, bool]
"""The next state, the reward, and whether the episode terminates."""


class _Scene(NamedTuple):
    """A moment in one map. Its objects are the map's own, which its rules may tell by identity."""

    world: dict[str, Any]
    cells: list[Any]
    doors: list[tuple[Any, bool, bool]]
    wrappers: list[dict[str, Any]]


class Scenes:
    """The first moment at which each state was met. It makes `env` useless for anything else.

    Attributes:
        wrappers: Those that may change a start, a move, a reward or a termination.
        lead: How far the commonest outcome of a move must lead the others. At 1, it is tried once.
        pace: The steps of the world in one action, which are several if a wrapper repeats it.
    """

    def __init__(self, env: Env, like: "Scenes | None" = None) -> None:
        """Take over `env`. Its states are named as those of the scenes that it is `like`."""
        while isinstance(env, _BOOKKEEPING + _OBSERVING) and not _overrides(env):
            env = env.env
        self.env, self.wrappers = env, [w for w in layers(env) if not isinstance(w, _BOOKKEEPING)]
        self.world = cast(Any, env.unwrapped)
        if not isinstance(env, gymnasium.Wrapper):
            self.world.gen_obs = lambda: None  # Drawing the view is most of a step's time.
        self.lead = self.pace = 1
        self._grids: dict[Hashable, int] = like._grids if like else {}
        self._scenes: dict[Hashable, _Scene] = {}

    def state(self) -> State:
        """Return the current state."""
        world = self.world
        flags = [n for w in self.wrappers for n, value in vars(w).items() if value is True]
        grid = (world.mission, *flags, *[cell and _thing(cell) for cell in world.grid.grid])
        number = self._grids.setdefault(grid, len(self._grids))
        pose = map(int, (*world.agent_pos, world.agent_dir))
        return State._make((number, *pose, _thing(world.carrying)))

    def save(self) -> State:
        """Return the current state, to which `restore` can come back from now on."""
        if (state := self.state()) not in self._scenes:
            cells = list(self.world.grid.grid)
            doors = [(at, at.is_open, at.is_locked) for at in cells if isinstance(at, Door)]
            own = {name: value for name, value in vars(self.world).items() if name != "_np_random"}
            memories = [_copied(vars(wrapper)) for wrapper in self.wrappers]
            self._scenes[state] = _Scene(own, cells, doors, memories)
        return state

    def restore(self, state: Hashable, step: int = 0) -> Any:
        """Return the world, put into a saved state after so many actions."""
        world, scene = self.world, self._scenes[state]
        vars(world).update(scene.world, step_count=step * self.pace)
        world.grid.grid[:] = scene.cells
        for door, is_open, is_locked in scene.doors:
            door.is_open, door.is_locked = is_open, is_locked
        for wrapper, memory in zip(self.wrappers, scene.wrappers, strict=True):
            wrapper.__dict__ = _copied(memory)
        return world

    def step(self, state: Hashable, action: int, step: int = 0) -> Outcome:
        """Return the usual outcome of a move. Any other is a slip."""
        rewards: dict[tuple[State, bool], list[float]] = {}
        for _ in range(_MOST_TRIES):
            self.restore(state, step)
            _, reward, terminated, _, _ = adapter.step(self.env, action)
            rewards.setdefault((self.save(), bool(terminated)), []).append(float(reward))
            *_, second, most = sorted([0, *map(len, rewards.values())])
            if most - second >= self.lead:
                break
        (after, terminated), paid = max(rewards.items(), key=lambda item: len(item[1]))
        return after, statistics.mode(paid), terminated


def layers(env: Env) -> list[Any]:
    """Return the wrappers, the outermost first."""
    return [env, *layers(env.env)] if isinstance(env, gymnasium.Wrapper) else []


def _overrides(wrapper: Any) -> bool:
    """Whether a user's subclass of a harmless wrapper has a `step` or a `reset` of its own."""
    methods = type(wrapper).step, type(wrapper).reset
    return any(not method.__module__.startswith("gymnasium.") for method in methods)


def _copied(attributes: dict[str, Any]) -> dict[str, Any]:
    return {k: copy.copy(v) if isinstance(v, _MUTABLE) else v for k, v in attributes.items()}


def _thing(thing: Any) -> Any:
    if isinstance(thing, Door):
        return thing.encode()
    if isinstance(thing, Box):
        return thing.type, thing.color, _thing(thing.contains)
    return thing and (thing.type, thing.color)
