"""The parts of the `env` section that are a MuJoCo scene's. Nothing here imports MuJoCo."""

from typing import Literal

from pydantic import Field, PositiveFloat

from blockrl.envs.common.settings import Settings
from blockrl.envs.goal.settings import Names
from blockrl.envs.goal.user_settings import GoalEnvMaker

OVERVIEW = "overview"
"""What `env.cameras` calls the camera of `env.view`."""


class View(Settings):
    """A camera, in the terms of MuJoCo's free one. Whatever is left out is chosen."""

    lookat: tuple[float, float, float] | None = None
    """The point in the middle of the picture."""
    distance: PositiveFloat | None = None
    """From the camera to that point. The field of view is 45°."""
    azimuth: float | None = None
    """The direction in which it looks, in degrees from the x axis."""
    elevation: float | None = Field(default=None, ge=-90, le=90)
    """In degrees: -90 looks straight down."""

    def is_complete(self) -> bool:
        """Return whether nothing is left to choose."""
        return all(value is not None for _, value in self)


class SceneSettings(GoalEnvMaker):
    """The keys that only a scene reads."""

    view: View | None = None
    """A scene's camera `overview`. Whatever is left out is chosen to frame what moves."""
    body: str | None = None
    """The body, site or geom that counts. Left out: the one that achieved_goal follows."""
    goals: Literal["own", "play"] | None = None
    """Photograph a scene's own goals, or states of random play. Left out: its own, if any."""
    hide: Names | None = None
    """A scene's bodies, geoms and sites not to draw. Left out: its goal markers."""
