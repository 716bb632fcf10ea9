"""The lava crossing's settings."""

from typing import TYPE_CHECKING

from pydantic import Field

from blockrl.envs.discrete.settings import TabularSettings
from blockrl.envs.loading import load

if TYPE_CHECKING:
    from blockrl.envs.lava.task import LavaTask


class LavaSettings(TabularSettings):
    """A short crossing between lava or a long safe one, from noisy 56×56 MiniGrid views."""

    name: str = "lava"
    """The environment."""
    height: int = Field(7, ge=7, le=200)
    """Rows of the map, walls included. Those past 7 add a hall, and change neither route."""
    horizon: int = Field(42, ge=1, le=300)
    """Steps in an episode. The safe route takes 14."""

    def build(self) -> "LavaTask":
        """Return the task."""
        task: LavaTask = load("blockrl.envs.lava.task:LavaTask")(self)
        return task
