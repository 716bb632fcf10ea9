"""Runs of `pasf-grounded` up to format 3, which had no planner and no uncertainty.

They resume with new ones. The stored actor acts until the planner's model has first been fitted.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

_RADIUS = "actor.relations.pusher.radius"


def without_hand_gain(values: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Return its settings. Null chose SAC, and a number chose among laws that are now gone."""
    found = dict(values)
    if found.pop(f"{prefix}hand_gain", 1) is None:
        found.setdefault(f"{prefix}controller", "sac")
    return found


def with_pusher(values: dict[str, Any], weights_file: Path) -> dict[str, Any]:
    """Return a run's spec, which names the pusher if the run had chosen that by itself."""
    if "algo.hand_gain" not in values:
        return values
    try:
        with safe_open(weights_file, "numpy") as weights:
            pushes = weights.get_tensor(_RADIUS) > 0
    except (OSError, SafetensorError):
        return values
    return {"algo.controller": "pusher"} | values if pushes else values


def with_new_weights(state: dict[str, Any], trainer: Any) -> dict[str, Any]:
    """Return a goal learner's state, with the first weights of the policy's new networks."""
    new = ("planner.", "log_error.")
    weights = {k: v for k, v in trainer.policy.state_dict().items() if k.startswith(new)}
    controller = {k: v for k, v in state.get("controller", {}).items() if k != "updates"}
    parts = {"policy": weights | state["policy"], "controller": controller} if weights else {}
    return state | parts
