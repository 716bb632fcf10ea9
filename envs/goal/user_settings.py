"""The `env` section for a user's own goal environment."""

import contextlib
import sys
from typing import Annotated, Any

from pydantic import Field

from blockrl.envs.errors import InputError
from blockrl.envs.goal.contract import SPLITS
from blockrl.envs.goal.task import GymnasiumGoalTask
from blockrl.envs.loading import UserEnvSettings
from blockrl.envs.rendering import choose_backend
from blockrl.envs.settings import Settings

Horizon = Annotated[int, Field(ge=1, le=10_000)]


class UserDomains(Settings):
    """Each entry is keyword arguments for the environment, on top of `kwargs`."""

    train: list[dict[str, Any]] = Field(default=[{}], min_length=1)
    """The domains to learn in, each as keyword arguments."""
    validation: list[dict[str, Any]] = []
    """The domains to tune on."""
    test: list[dict[str, Any]] = []
    """The domains to report on."""


class UserGoalSettings(UserEnvSettings):
    """Your own goal environment: continuous actions, a goal dict of images, `info["distance"]`."""

    kind = "goal"

    horizon: Horizon = 50
    """Steps an episode. One that ends sooner stands still for the rest."""
    domains: UserDomains = UserDomains()
    """The domains of each split. One reset seed must give one true start in all of them."""

    def check(self) -> None:
        """Make one environment, and check its spaces."""
        with contextlib.closing(self.build()) as task:
            _ = task.facts

    def build(self) -> GymnasiumGoalTask:
        """Return the task. Environments are made when they are first needed."""
        splits = {split: getattr(self.domains, split) for split in SPLITS}
        return GymnasiumGoalTask(self.make, splits, self.horizon)

    def _import(self, module_name: str) -> Any:
        module = super()._import(module_name)
        # A module that has loaded OpenGL has made its own choice, and one that imports mujoco
        # need not render with it.
        if "mujoco" in sys.modules and "OpenGL" not in sys.modules:
            with contextlib.suppress(InputError):
                choose_backend()
        return module
