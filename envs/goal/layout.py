"""What a goal policy reads of an observation, and the arrays that it makes of it.

A *frame* is every camera's image at one step, one below the other: [cameras·size, size, 3]. So
code that works pixel by pixel needs no notion of cameras, and a view of [-1, size, size, 3] parts
them again.
"""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box, Dict
from numpy.typing import NDArray
from pydantic import Field, model_serializer

from blockrl.envs.common.errors import InputError
from blockrl.envs.common.settings import Settings
from blockrl.envs.goal.scaling import Frames, as_rgb, image_axes, inner_bounds, resize

DEFAULT_SIZE = 48
Vectors = NDArray[np.float32]

_ROUNDING = 1e-3
"""How far past black or white a float image may go, as a share of white."""


class Entry(Settings):
    """One array in an environment's observations, as its space describes it."""

    path: tuple[str, ...] = Field(min_length=1)
    """The keys that lead to it."""
    shape: tuple[int, ...]
    dtype: str = "uint8"
    white: float = Field(default=255, gt=0)
    """In an image, the value of full brightness."""

    @property
    def name(self) -> str:
        """What `env.cameras`, `env.proprio` and an ONNX file call it."""
        return self.path[-1] if self.path[0] == "observation" else "_".join(self.path)

    def find(self, observation: Any) -> NDArray[Any]:
        """Return the array as it is."""
        for key in self.path:
            if not isinstance(observation, Mapping) or key not in observation:
                raise InputError(
                    f"The observation has no {self}. It must be a dictionary with the keys of "
                    "the environment's observation_space."
                )
            observation = observation[key]
        return np.asarray(observation)

    def image(self, observation: Any) -> Frames:
        """Return the array as RGB bytes. It may have another size and form than its space."""
        image = self.find(observation)
        floats = image.dtype.kind == "f"
        if not image_axes(image.shape) or not (floats or image.dtype in ("uint8", self.dtype)):
            raise InputError(
                f"{self} is {image.dtype} of shape {image.shape}. Give one grey, RGB or RGBA "
                "image, as uint8 or as floats from 0 to 1."
            )
        white = 1.0 if floats and np.dtype(self.dtype).kind != "f" else self.white
        if image.dtype != np.uint8:
            low, high = image.min(), image.max()
            if not -_ROUNDING * white <= low <= high <= (1 + _ROUNDING) * white:
                raise InputError(
                    f"{self} is {image.dtype} from {low:g} to {high:g}. Give values from 0 to "
                    f"{white:g}, or uint8."
                )
        return as_rgb(image, white)

    def vector(self, observation: Any) -> Vectors:
        """Return the array, flat."""
        values, count = self.find(observation), math.prod(self.shape)
        if values.size != count or values.dtype.kind not in "biuf":
            fault = f"is {values.dtype} of shape {values.shape}"
        elif not np.isfinite(values).all():
            fault = "holds NaN or infinity"
        else:
            return values.astype(np.float32).ravel()
        raise InputError(f"{self} {fault}. Give {count} finite numbers.")

    def __str__(self) -> str:
        first, *rest = self.path
        return repr(first) + "".join(f"[{key!r}]" for key in rest)


class Camera(Settings):
    """Where a camera's image is, and its picture of the goal if it takes one."""

    image: Entry
    goal: Entry | None


class Positions(Settings):
    """Actions that are positions. A learner takes steps from the current one instead."""

    start: int = Field(ge=0)
    """Where the current position begins, in the joined vectors."""
    low: tuple[float, ...]
    """The environment's own bounds."""
    high: tuple[float, ...]

    @property
    def columns(self) -> slice:
        """The current position's."""
        return slice(self.start, self.start + len(self.low))


class ObservationLayout(Settings):
    """What an observation holds. Environments, learners and stored policies all follow it."""

    size: int = Field(ge=1)
    frames: int = Field(ge=1)
    """Steps that the policy sees at once."""
    cameras: tuple[Camera, ...] = Field(min_length=1)
    proprio: tuple[Entry, ...] = ()
    positions: Positions | None = None

    @model_serializer(mode="wrap")
    def _without_none(self, dump: Any) -> Any:
        return {key: value for key, value in dump(self).items() if value is not None}

    @classmethod
    def of_rgb(cls, shape: tuple[int, ...], size: int = DEFAULT_SIZE, frames: int = 1) -> Self:
        """Return the layout of Gymnasium's goal dictionary with RGB bytes of this shape."""
        image, goal = (Entry(path=(key,), shape=shape) for key in ("observation", "desired_goal"))
        return cls(size=size, frames=frames, cameras=(Camera(image=image, goal=goal),))

    @property
    def frame_shape(self) -> tuple[int, int, int]:
        """The shape of a frame, and of a goal."""
        return len(self.cameras) * self.size, self.size, 3

    @property
    def proprio_size(self) -> int:
        """The count of numbers in all vectors."""
        return sum(math.prod(entry.shape) for entry in self.proprio)

    @property
    def images(self) -> list[Entry]:
        """Every image that is read: the cameras', then their goals'."""
        goals = [camera.goal for camera in self.cameras if camera.goal]
        return [*(camera.image for camera in self.cameras), *goals]

    def goal_rows(self) -> NDArray[np.bool_]:
        """Return the rows of a goal that show anything. The others are black."""
        return np.repeat([camera.goal is not None for camera in self.cameras], self.size)

    def read_frame(self, observation: Any) -> Frames:
        """Return an observation's frame."""
        return self._joined([self._read(camera.image, observation) for camera in self.cameras])

    def read_goal(self, observation: Any) -> Frames:
        """Return an observation's goal."""
        return self._joined([self._read(camera.goal, observation) for camera in self.cameras])

    def read_proprio(self, observation: Any) -> Vectors:
        """Return an observation's vectors, joined."""
        vectors = [entry.vector(observation) for entry in self.proprio]
        return np.concatenate(vectors) if vectors else np.zeros(0, np.float32)

    def own_actions(self, actions: Vectors, proprio: Vectors) -> Vectors:
        """Return the environment's actions for a learner's, which lie within the task's bounds."""
        if (positions := self.positions) is None:
            return actions
        bounds = inner_bounds(positions.low, positions.high)
        return np.clip(proprio[..., positions.columns] + actions, *bounds)

    def observation(self, frame: Frames, proprio: Vectors, goal: Frames) -> dict[str, Any]:
        """Return an observation that reads as these. Its images are RGB bytes at `size`."""
        views, goals = (
            list(x.reshape(len(self.cameras), self.size, self.size, 3)) for x in (frame, goal)
        )
        goals = [view for view, camera in zip(goals, self.cameras, strict=True) if camera.goal]
        ends = np.cumsum([math.prod(entry.shape) for entry in self.proprio], dtype=int)
        parts = zip(self.proprio, np.split(proprio, ends), strict=False)
        vectors = [values.reshape(entry.shape) for entry, values in parts]
        tree: dict[str, Any] = {}
        for entry, array in zip(
            (*self.images, *self.proprio), views + goals + vectors, strict=True
        ):
            level = tree
            for key in entry.path[:-1]:
                level = level.setdefault(key, {})
            level[entry.path[-1]] = array
        return tree

    def space(self) -> Dict:
        """Return the part of the environment's observation space that is read."""
        tree: dict[str, Any] = {}
        for entry in (*self.images, *self.proprio):
            level = tree
            for key in entry.path[:-1]:
                level = level.setdefault(key, Dict())
            if entry in self.proprio:
                level[entry.path[-1]] = Box(-np.inf, np.inf, entry.shape, np.float32)
            else:
                level[entry.path[-1]] = Box(0, entry.white, entry.shape, np.dtype(entry.dtype).type)
        if "desired_goal" in tree:
            tree["achieved_goal"] = tree["desired_goal"]
        return Dict(tree)

    def _joined(self, views: list[Frames]) -> Frames:
        return np.array(views, np.uint8).reshape(self.frame_shape)

    def _read(self, entry: Entry | None, observation: Any) -> Frames:
        if entry is None:
            return np.zeros((self.size, self.size, 3), np.uint8)
        return resize(entry.image(observation), self.size)
