"""What a Gymnasium environment must offer the goal methods, and what to say if it does not."""

import math
import reprlib
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from blockrl.envs.common.errors import InputError
from blockrl.envs.goal.contract import GoalTaskSpec
from blockrl.envs.goal.layout import Entry

_VAST = 1e9
"""A bound this large, such as the largest float32, is a way to write "no limit"."""


def check_actions(space: gymnasium.Space[Any]) -> Box:
    """Return the action space, or raise `InputError`."""
    if not isinstance(space, Box) or len(space.shape) != 1 or np.dtype(space.dtype).kind != "f":
        raise InputError(
            f"env: the action space is {space}. Goal methods need continuous actions: "
            "make it a Box of floats with shape (axes,)."
        )
    if np.abs([space.low, space.high]).astype(np.float64).max(initial=0) >= _VAST:
        raise InputError(
            f"env: the action space {space} is unbounded. Policies act between bounds: "
            "give every axis the low and high that it really takes."
        )
    return space


def check_widths(task_spec: GoalTaskSpec) -> None:
    """Raise `InputError` for an action axis that can take one value alone."""
    for axis, (low, high) in enumerate(
        zip(task_spec.action_low, task_spec.action_high, strict=True)
    ):
        if not low < high:
            raise InputError(
                f"env: action axis {axis} has the bounds {low:g} and {high:g}, so no policy can "
                "move it. Give it the range that it really takes, as with a MuJoCo actuator's "
                "ctrlrange, or take it out of the action space."
            )


def check_image(observation: Any, entry: Entry) -> None:
    """Raise `InputError` unless one of an observation's images is as its space promised."""
    image = entry.find(observation)
    both_floats = image.dtype.kind == np.dtype(entry.dtype).kind == "f"
    if image.shape != entry.shape or not (both_floats or image.dtype == entry.dtype):
        raise InputError(
            f"env: the observation's {entry} is {image.dtype} of shape {image.shape}, but "
            f"observation_space promises {entry.dtype} of shape {entry.shape}. Return what the "
            "space says from both reset() and step()."
        )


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
            "return it as one finite number from step()."
        )
    return distance


def own_verdict(info: Mapping[str, Any]) -> dict[str, Any]:
    """Return what an `info` says of the environment's own goal."""
    given = {key: info[key] for key in ("distance", "benchmark_score") if key in info}
    return given | {"is_success": read_success(info)}


def read_success(info: Mapping[str, Any]) -> bool | None:
    """Return whether the environment counts this step a success, if it says."""
    for key in ("is_success", "success"):
        flag = info.get(key)
        if isinstance(flag, int | float | np.generic | np.ndarray) and np.size(flag) == 1:
            return bool(flag)
    return None
