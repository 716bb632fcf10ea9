"""A goal task that numpy draws, so that learners can be tried where nothing can render."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict
from numpy.typing import NDArray

_SIDE, _HALF = 48, 3


class Dots(gymnasium.Env[Any, Any]):
    """A white square that moves over a wall of one grey."""

    def __init__(self, wall: int = 0) -> None:
        self._wall = wall
        image = Box(0, 255, (_SIDE, _SIDE, 3), np.uint8)
        self.observation_space = Dict(observation=image, desired_goal=image)
        self.action_space = Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Draw a start and a goal."""
        super().reset(seed=seed)
        self._place, self._goal = self.np_random.uniform(_HALF, _SIDE - _HALF, (2, 2))
        return self._observe()

    def step(self, action: NDArray[np.float32]) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Move by up to two pixels."""
        self._place = np.clip(self._place + 2 * action, _HALF, _SIDE - _HALF)
        observation, info = self._observe()
        return observation, 0.0, False, False, info

    def _observe(self) -> tuple[Any, dict[str, Any]]:
        images = {"observation": self._draw(self._place), "desired_goal": self._draw(self._goal)}
        return images, {"distance": np.linalg.norm(self._place - self._goal) / _SIDE}

    def _draw(self, place: NDArray[np.float64]) -> NDArray[np.uint8]:
        # Edges blend, so that an action that rounds differently changes a pixel by a step at most.
        rows, columns = (_HALF - np.abs(np.arange(_SIDE) - place[:, None])).clip(0, 1)
        grey = self._wall + (255 - self._wall) * np.outer(rows, columns)
        return grey.astype(np.uint8)[..., None].repeat(3, axis=2)
