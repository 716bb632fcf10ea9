"""A goal task that numpy draws, so that learners can be tried where nothing can render."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict
from numpy.typing import NDArray

_SIDE, _HALF = 48, 3
_WHITE, _ORANGE = np.array([[255, 255, 255], [250, 110, 0]])


class Dots(gymnasium.Env[Any, Any]):
    """A white square that moves over a wall of one grey. With `block`, it pushes an orange one."""

    def __init__(self, wall: int = 0, block: bool = False) -> None:
        self._wall, self._count = wall, 1 + block
        image = Box(0, 255, (_SIDE, _SIDE, 3), np.uint8)
        self.observation_space = Dict(observation=image, desired_goal=image)
        self.action_space = Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Draw a start and a goal."""
        super().reset(seed=seed)
        self._places, self._goal = self.np_random.uniform(_HALF, _SIDE - _HALF, (2, self._count, 2))
        return self._observe()

    def step(self, action: NDArray[np.float32]) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Move by up to two pixels."""
        ahead = (self._places - self._places[0]) @ action >= 0
        touching = np.abs(self._places - self._places[0]).max(axis=1) < 2 * _HALF
        moves = 2 * np.outer(ahead & touching, action)
        self._places = np.clip(self._places + moves, _HALF, _SIDE - _HALF)
        observation, info = self._observe()
        return observation, 0.0, False, False, info

    def _observe(self) -> tuple[Any, dict[str, Any]]:
        images = {"observation": self._draw(self._places), "desired_goal": self._draw(self._goal)}
        return images, {"distance": np.linalg.norm(self._places[-1] - self._goal[-1]) / _SIDE}

    def _draw(self, places: NDArray[np.float64]) -> NDArray[np.uint8]:
        image = np.full((_SIDE, _SIDE, 3), float(self._wall))
        for place, colour in zip(places, (_WHITE, _ORANGE), strict=False):
            # Edges blend, so an action that rounds differently changes a pixel by a step at most.
            rows, columns = (_HALF - np.abs(np.arange(_SIDE) - place[:, None])).clip(0, 1)
            image += (colour - image) * np.outer(rows, columns)[..., None]
        return image.astype(np.uint8)


class DotPositions(Dots):
    """The same task, observed as the squares' positions. The last square is the one that counts."""

    def __init__(self, block: bool = False) -> None:
        super().__init__(block=block)
        goal, places = (Box(0, 1, (2 * count,), np.float32) for count in (1, self._count))
        self.observation_space = Dict(observation=places, achieved_goal=goal, desired_goal=goal)

    def step(self, action: NDArray[np.float32]) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Move by up to two pixels."""
        seen, *_ = super().step(action)
        reward = float(self.compute_reward(seen["achieved_goal"], seen["desired_goal"], {}))
        return seen, reward, False, False, {"is_success": reward == 0}

    def compute_reward(self, achieved: Any, desired: Any, info: Any) -> Any:
        """Return 0 near the goal, and else −1."""
        return (np.linalg.norm(achieved - desired, axis=-1) < _HALF / _SIDE) - 1.0

    def _observe(self) -> tuple[Any, dict[str, Any]]:
        places, goals = ((x / _SIDE).astype(np.float32) for x in (self._places, self._goal))
        seen = {"observation": places.flatten(), "achieved_goal": places[-1]}
        return seen | {"desired_goal": goals[-1]}, {}
