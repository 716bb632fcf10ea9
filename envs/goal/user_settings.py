"""The keys of `env` that every goal environment of a user's has."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from blockrl.envs.common.adapter import Env
from blockrl.envs.common.loading import UserEnvSettings
from blockrl.envs.common.settings import Settings
from blockrl.envs.goal.robot.connection import connect
from blockrl.envs.goal.settings import GoalEnvSettings, as_list

Entries = Annotated[list[dict[str, Any] | str], BeforeValidator(as_list)]


class UserDomains(Settings):
    """Keyword arguments on top of `kwargs`. For a scene: a domain's name, or your own pictures."""

    train: Entries = Field(default=[{}], min_length=1)
    """The domains to learn in."""
    validation: Entries = []
    """The domains to tune on."""
    test: Entries = []
    """The domains to report on."""


class GoalEnvMaker(GoalEnvSettings, UserEnvSettings):
    """Makes instances of a user's goal environment."""

    domains: UserDomains = UserDomains()
    """The domains of each split. One reset seed must give one true start in all of them."""
    scene: bool | None = None
    """Photograph its MuJoCo scene. Left out: if it has one, and observes no image."""
    goal_images: Path | None = None
    """On one robot: a photograph of a goal, or a folder of them. Left out: earlier frames."""

    def make(self, extra: Mapping[str, Any] | None = None) -> Env:
        """Return a new instance, or the connection to the one robot."""
        make = functools.partial(super().make, extra)
        key = repr((self.name, {**self.kwargs, **(extra or {})}))
        return connect(key, make) if self.one_robot and not self.scene else make()

    def make_first(self) -> Env:
        """Return a new instance, in the first training domain. A scene's serves any domain."""
        first = self.domains.train[0]
        return self.make(None if self.scene or isinstance(first, str) else first)
