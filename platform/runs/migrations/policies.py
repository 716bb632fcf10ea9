"""Policies of formats 1 to 4."""

from typing import Any

import numpy as np
import torch

from blockrl.envs.goal.layout import ObservationLayout

_PEAKED = 8
_FORMAT_4_LEADING = 0.8


def migrate_policy(
    algo: str, description: dict[str, Any], weights: dict[str, Any]
) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """Return the method whose policy class acts for a stored one, its description and weights."""
    if "image_shape" in description and "action_low" in description:  # It had one RGB camera.
        layout = ObservationLayout.of_rgb(description["image_shape"], size=48)
        description = {"layout": layout.model_dump(mode="json")} | description
    if algo == "pasf-grounded" and description["encoder"] == "keypoints":
        algo = "pasf"  # Format 1's had the plain actor.
    return algo, description, with_homography(with_idle_weights(weights))


def with_idle_weights(state: dict[str, Any]) -> dict[str, Any]:
    """Return nested weights with the zeros that early format 2 lacks: no pusher, and no peaks."""
    state = {_renamed(key): value for key, value in state.items()}
    found = {k: with_idle_weights(v) if type(v) is dict else v for k, v in state.items()}
    for key, value in state.items():
        shapes: dict[str, tuple[int, ...]] = {}
        if str(key).endswith("relations.contact"):
            prefix, axes = f"{key.removesuffix('contact')}pusher.", value.shape[1]
            shapes = {"centre": (3, axes), "plane": (axes, 2), "radius": (), "usual_std": ()}
        elif f".{key}".endswith(".network.used"):
            prefix, shapes = (
                key.removesuffix("network.used"),
                {"from_peaks": (_PEAKED, 2, len(value))},
            )
        for name, shape in shapes.items():
            zeros = np.zeros(shape, np.float32)
            found.setdefault(
                prefix + name, torch.tensor(zeros) if torch.is_tensor(value) else zeros
            )
    return found


def with_homography(weights: dict[str, Any]) -> dict[str, Any]:
    """Return a policy's weights. Format 4 took places as they were, and shortened its lead."""
    if "planner.lead" not in weights or "planner.homography" in weights:
        return weights
    lead, same = weights["planner.lead"], torch.eye(2, 3)
    return weights | {
        "planner.lead": _FORMAT_4_LEADING * lead,
        "planner.homography": same if torch.is_tensor(lead) else same.numpy(),
    }


def _renamed(key: Any) -> Any:
    return key.replace("pusher.doubt", "pusher.usual_std") if isinstance(key, str) else key
