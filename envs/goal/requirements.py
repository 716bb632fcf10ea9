"""What a Gymnasium environment must offer the goal methods, and what to say if it does not."""

import math
import reprlib
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from blockrl.envs.errors import InputError
from blockrl.envs.goal.contract import Frames

_IMAGE_KEYS = ("observation", "desired_goal")


def check_spaces(env: gymnasium.Env[Any, Any]) -> tuple[Box, tuple[int, int, int]]:
    """Return the action space and the images' shape, or raise `InputError`."""
    return _action_space(env.action_space), _image_shape(env.observation_space)


def read_image(observation: Any, key: str, shape: tuple[int, int, int]) -> Frames:
    """Return one of an observation's images, which must be as its space promised."""
    image = np.asarray(observation.get(key)) if isinstance(observation, Mapping) else np.array(None)
    if image.shape != shape or image.dtype != np.uint8:
        found = f"{image.dtype} of shape {image.shape}" if image.ndim else "missing"
        raise InputError(
            f"env: observation[{key!r}] is {found}, but observation_space promises uint8 of "
            f"shape {shape}. Return what the space says from both reset() and step()."
        )
    return image


def read_distance(info: Mapping[str, Any]) -> float:
    """Return `info["distance"]`, which must be one finite number."""
    try:
        distance = float(np.asarray(info["distance"]).item())
    except (KeyError, TypeError, ValueError):
        distance = math.nan
    if not math.isfinite(distance):
        found = reprlib.repr(info["distance"]) if "distance" in info else "missing"
        raise InputError(
            f'env: info["distance"] is {found}. Scores need the true distance to the goal: '
            "return it as one finite number from both reset() and step()."
        )
    return distance


def _action_space(space: gymnasium.Space[Any]) -> Box:
    if not isinstance(space, Box) or len(space.shape) != 1 or np.dtype(space.dtype).kind != "f":
        raise InputError(
            f"env: the action space is {space}. Goal methods need continuous actions: "
            "make it a Box of floats with shape (axes,)."
        )
    if not space.is_bounded():
        raise InputError(
            f"env: the action space {space} is unbounded. Policies act between bounds: "
            "give every axis a finite low and high."
        )
    return space


def _image_shape(space: gymnasium.Space[Any]) -> tuple[int, int, int]:
    if not isinstance(space, Dict) or not set(_IMAGE_KEYS) <= set(space.keys()):
        raise InputError(
            f"env: the observation space is {space}. Goal methods need Gymnasium's goal Dict: "
            "'observation', 'achieved_goal' and 'desired_goal', each an RGB image."
        )
    shapes = []
    for key in _IMAGE_KEYS:
        shape = space[key].shape or ()
        if len(shape) != 3 or shape[2] != 3 or space[key].dtype != np.uint8:
            raise InputError(
                f"env: observation_space[{key!r}] is {space[key]}. Goal methods learn from RGB "
                "images: make it Box(0, 255, (height, width, 3), uint8)."
            )
        shapes.append((shape[0], shape[1], shape[2]))
    if shapes[0] != shapes[1]:
        raise InputError(
            f"env: observations have shape {shapes[0]} and goals {shapes[1]}. One encoder reads "
            "both: render them with the same camera and size."
        )
    return shapes[0]
