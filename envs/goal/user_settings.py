"""The keys of `env` that every goal environment of a user's has."""

import contextlib
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field

from blockrl.envs.benchmarks.packages import make_goal_env
from blockrl.envs.common.adapter import Env
from blockrl.envs.common.findings import Finding
from blockrl.envs.common.loading import UserEnvSettings
from blockrl.envs.common.settings import Settings
from blockrl.envs.goal.positions import SENSED, find_reading, hidden_part, overlooked
from blockrl.envs.goal.robot.connection import connect
from blockrl.envs.goal.settings import GoalEnvSettings, as_list

Entries = Annotated[list[dict[str, Any] | str], BeforeValidator(as_list)]

_readings: dict[str, str | None] = {}
"""By settings: a sweep's trials would each play to find theirs."""


class UserDomains(Settings):
    """Keyword arguments on top of `kwargs`. For a scene: a domain's name, or your own pictures."""

    train: Entries = Field(default=[{}], min_length=1)
    """The domains to learn in."""
    validation: Entries = []
    """The domains to tune on."""
    test: Entries = []
    """The domains to report on."""


class ContinuousEnvMaker(UserEnvSettings):
    """Makes instances of a goal environment, of images or of states."""

    positions: str | Literal[False] | None = None
    """The reading that actions command, as `agent_pos` or `observation[0:3]`. Left out: sought."""
    max_step: float | None = Field(default=None, gt=0, le=1)
    """Where actions are positions: the longest step, as a share of their range. Left out: 0.08."""

    def make(self, extra: Mapping[str, Any] | None = None) -> Env:
        """Return a new instance. A known benchmark's is adapted."""
        plain = super().make
        return make_goal_env(
            self.name, lambda **more: plain({**(extra or {}), **more}), getattr(self, "size", None)
        )

    def probed(self) -> Self:
        """Return a copy that names the reading that actions command, if they are positions."""
        if self.positions is not None or self.one_robot:
            return self
        if (key := repr(self)) not in _readings:
            _readings[key] = None
            # The checks before a run meet whatever goes wrong here, and report it.
            with contextlib.suppress(Exception), self.make_first() as env:
                _readings[key] = self._find_reading(env)
        return self.model_copy(update={"positions": _readings[key]}) if _readings[key] else self

    def _find_reading(self, env: Env) -> str | None:
        return find_reading(env, among_states=self.kind == "state_goal")


class GoalEnvMaker(GoalEnvSettings, ContinuousEnvMaker):
    """Makes instances of a user's goal environment."""

    domains: UserDomains = UserDomains()
    """The domains of each split. One reset seed must give one true start in all of them."""
    scene: bool | Literal["rendered"] | None = None
    """true: photograph its MuJoCo scene. rendered: use its own pictures. Left out: as it needs."""
    goal_images: Path | None = None
    """On one robot: a photograph of a goal, or a folder of them. Left out: earlier frames."""

    def make(self, extra: Mapping[str, Any] | None = None) -> Env:
        """Return a new instance, or the connection to the one robot."""
        make = functools.partial(super().make, extra)
        key = repr((self.name, {**self.kwargs, **(extra or {})}))
        return connect(key, make) if self.one_robot and not self.scene else make()

    def probed(self) -> Self:
        """Return a copy whose policy reads the position that actions command, if they do."""
        settings = super().probed()
        if self.scene and hidden_part(settings.positions):
            name = SENSED
        elif settings.positions and not self.positions:
            name = str(settings.positions)
        else:
            return settings
        if name in self.proprio:
            return settings
        return settings.model_copy(update={"proprio": [*self.proprio, name]})

    def overlooked(self) -> list[Finding]:
        """Return a warning if a scene's actions are positions that its policy may not read."""
        if self.positions is not None or self.instances == 1:
            return []
        with self.make_first() as env:
            return overlooked(env)

    def make_first(self) -> Env:
        """Return a new instance, in the first training domain. A scene's serves any domain."""
        first = self.domains.train[0]
        return self.make(None if self.scene or isinstance(first, str) else first)
