"""The `env` section for a user's own target."""

import contextlib
import inspect
import re
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import gymnasium
from pydantic import Field, PositiveInt, field_validator, model_validator

from blockrl.envs.benchmarks.packages import OwnGenerator
from blockrl.envs.common.adapter import Env, own_time_limit
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.loading import UserEnvSettings, installed_package, load
from blockrl.envs.common.settings import Kind
from blockrl.envs.discrete.contract import Simulator
from blockrl.envs.discrete.settings import Eta
from blockrl.envs.discrete.simulators import programs
from blockrl.envs.discrete.simulators.table import read_simulator
from blockrl.envs.discrete.user_task import GymnasiumTarget, Slippery

_PROGRAM = re.compile(r"[\w.]+:[\w/-]+|([\w-]+/)?[\w-]+-v\d+")
_GRIDWORLDS = "blockrl.envs.discrete.minigrid.table"
GRIDWORLD_ETA = 0.1
_LONGEST_HORIZON, _UNLIMITED_HORIZON = 10_000, 500
_listed: dict[str, Any] = {}
"""MiniGrid's listings, by settings, or why there is none: each takes seconds."""


class UserTargetSettings(UserEnvSettings):
    """Your own target: any Gymnasium environment with discrete actions."""

    kind: ClassVar[Kind] = "discrete"
    randomisable: ClassVar[bool] = False

    simulator: Path | str | Literal[False] | None = None
    """A CSV table, `module:function`, a deterministic environment, or false: PPO needs none."""
    simulator_kwargs: dict[str, Any] = {}
    """Keyword arguments for a simulator that is a function or an environment."""
    strict_table: bool = True
    """Refuse a table with two readings. False: it is Windows-1252, and commas only part cells."""
    start: list[str] = []
    """The state that episodes start in, or a list. Left out: where the simulator's resets lead."""
    horizon: int | None = Field(None, ge=1, le=_LONGEST_HORIZON)  # type: ignore[assignment]
    """The most steps in an episode. Left out: its time limit, or twice MiniGrid's longest route."""
    eta: Eta | None = None
    """Replace this share of the actions by uniform ones. Left out: none, or 0.1 for MiniGrid."""
    maps: PositiveInt | None = None
    """Keep to so many of a MiniGrid environment's maps. Left out: all."""
    instances: int = Field(32, ge=1, le=1024)
    """Copies of the environment that a runner steps together. Lower it if they are large."""

    @field_validator("start", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        starts = (
            value
            if isinstance(value, list)
            else list(value)
            if isinstance(value, tuple)
            else [value]
        )
        return [_written(start) if isinstance(start, list | tuple) else start for start in starts]

    @field_validator("simulator")
    @classmethod
    def _file_or_program(cls, value: Any) -> Any:
        return Path(value) if isinstance(value, str) and not _PROGRAM.fullmatch(value) else value

    @model_validator(mode="after")
    def _suits_its_simulator(self) -> Self:
        if isinstance(self.simulator, Path) and not self.start:
            raise InputError("env.start is required.")
        if self.simulator and self.horizon is None:
            raise InputError("env.horizon is required.")
        return self

    def anchored(self, folder: Path) -> Self:
        """Return a copy with absolute paths."""
        settings, simulator = super().anchored(folder), self.simulator
        if not simulator:
            return settings
        if isinstance(simulator, Path) or (folder / simulator).is_file():
            simulator = (folder / Path(simulator).expanduser()).resolve()
        return settings.model_copy(update={"simulator": simulator})

    def completed(self, folder: Path) -> Self:
        """Return a copy with a horizon, MiniGrid's η, and whether there is a simulator."""
        if self.horizon and self.simulator is not None:
            return self
        with super().make() as env:
            eta = GRIDWORLD_ETA if self.eta is None and _is_gridworld(env) else self.eta
            limit = own_time_limit(env) or getattr(env.unwrapped, "max_steps", _UNLIMITED_HORIZON)
        found = {"simulator": False, "horizon": self.horizon or min(limit, _LONGEST_HORIZON)}
        if self.simulator is None:
            with contextlib.nullcontext() if self.maps else contextlib.suppress(InputError):
                listing = self._gridworld()
                found = {"horizon": self.horizon or listing.horizon(eta or 0)}
        return self.model_copy(update=found | {"eta": eta})

    def require_simulator(self) -> None:
        """Raise `InputError`, with the cause, if there is none."""
        if self.completed(Path.cwd()).simulator is False:
            self._gridworld()
            raise InputError("env.simulator is false, but this method plans in one. Leave it out.")

    def references(self) -> list[str]:
        """Return the target's name, and that of a simulator that is a program."""
        return [self.name, *([self.simulator] if isinstance(self.simulator, str) else [])]

    def make(self, extra: Any = None) -> Env:
        """Return a new instance. MiniGrid's shows pixels, unless it is given a simulator."""
        env = super().make(extra)
        if not self.simulator and _is_gridworld(env):
            listed = self.simulator is None
            env = (self._gridworld().target if listed else load(f"{_GRIDWORLDS}:in_pixels"))(env)
        elif self.simulator is False and installed_package(env):
            env = OwnGenerator(env)
        return Slippery(env, self.eta) if self.eta else env

    def build(self) -> GymnasiumTarget:
        """Return the task. Environments are made when they are first needed."""
        settings = self.completed(Path.cwd())
        return GymnasiumTarget(settings.make, settings._simulator, self.instances)

    def _simulator(self, actions: range) -> Simulator:
        assert self.horizon is not None
        sizes, simulator = (self.start, self.horizon, actions), self.simulator
        if simulator is False:
            return Simulator.blank(self.horizon, len(actions))
        if isinstance(simulator, Path):
            return read_simulator(simulator, *sizes, strict=self.strict_table)
        if simulator is not None and (function := self._function(simulator)):
            if not self.start:
                raise InputError("env.start is required, since env.simulator is a function.")
            kwargs = self.simulator_kwargs
            return programs.function_simulator(lambda s, a: function(s, a, **kwargs), *sizes)
        if simulator is not None:
            with self._made(simulator, self.simulator_kwargs, "simulator") as env:
                if not _is_gridworld(env):
                    return programs.env_simulator(env, *sizes)
        programs.require_actions(self._gridworld().actions, actions)
        listed: Simulator = self._gridworld().simulator(self.horizon)
        return listed if simulator is None else replace(listed, views=None)

    def _function(self, reference: str) -> Any:
        """Return the callable that `reference` names, if it must be given a state and an action."""
        module, _, name = reference.rpartition(":")
        found = getattr(self._import(module, "simulator"), name, None) if module else None
        if not callable(found) or (isinstance(found, type) and issubclass(found, gymnasium.Env)):
            return None
        try:
            inspect.signature(found).bind(**self.simulator_kwargs)
        except TypeError:
            return found
        return None

    def _gridworld(self) -> Any:
        """Return the listing of the simulator, or else of the target itself."""
        own = not self.simulator
        name, kwargs = (self.name, self.kwargs) if own else (self.simulator, self.simulator_kwargs)
        if (key := repr((name, kwargs, self.maps, self.module_dir))) not in _listed:
            make = partial(self._made, str(name), kwargs, "name" if own else "simulator")
            with make() as env:
                if not _is_gridworld(env):
                    raise InputError(
                        "env.simulator is required: a table, `module:function`, or a deterministic "
                        "environment. Only MiniGrid's environments, and ppo and ppo-rnd, need none."
                    )
            try:
                _listed[key] = load(f"{_GRIDWORLDS}:Gridworld")(make, self.maps)
            except InputError as error:
                _listed[key] = error
        if isinstance(_listed[key], InputError):
            raise _listed[key]
        return _listed[key]


def _is_gridworld(env: Env) -> bool:
    return "minigrid" in sys.modules and bool(load(f"{_GRIDWORLDS}:is_gridworld")(env))


def _written(state: Any) -> str:
    """Return a state that a spec gives as a list, as Python writes a tuple."""
    if not isinstance(state, list | tuple):
        return repr(getattr(state, "plain", state))
    return f"({', '.join(map(_written, state))}{',' * (len(state) == 1)})"
