"""The lava crossing as a Gymnasium environment."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockrl.envs.common.errors import InputError
from blockrl.envs.common.validation import validate
from blockrl.envs.discrete.tabular import TabularEnv
from blockrl.envs.tasks.lava.layout import poses
from blockrl.envs.tasks.lava.task import LavaSettings
from blockrl.envs.tasks.lava.world import CrossingWorld


class LavaEnv(TabularEnv):
    """`blockrl/LavaCrossing-v0`. It takes the fields of `LavaSettings`; `instance` is 0."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}
    horizon_terminates = False

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        if render_mode not in (None, "rgb_array"):
            raise InputError(f"render_mode must be 'rgb_array' or None, got {render_mode!r}.")
        checked = validate(LavaSettings, settings)
        super().__init__(checked.build())
        self.render_mode = render_mode
        self._world = CrossingWorld(checked.height)
        self._world.reset(seed=0)
        self._poses = poses(self._world.rows)

    def render(self) -> Any:
        """Return the whole map from above."""
        if self.render_mode is None:
            return None
        self._world.place(self._poses[self._states[0]])
        frame: NDArray[np.uint8] = self._world.get_frame()
        return frame
