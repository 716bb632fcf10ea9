"""From an observation space and the `env` keys to a layout, and what that does to the rest."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, MultiBinary

from blockrl.envs.common.errors import InputError, suggest
from blockrl.envs.common.findings import Finding
from blockrl.envs.goal.layout import Camera, Entry, ObservationLayout
from blockrl.envs.goal.scaling import image_axes, image_sides
from blockrl.envs.goal.settings import GoalEnvSettings

Space = gymnasium.Space[Any]
Path = tuple[str, ...]

STATE_KEYS = ("observation", "achieved_goal", "desired_goal")
"""Vectors under these are hidden from a policy that sees images."""

_GOAL_NAMES = ("desired_goal_{}", "goal_{}", "{}_goal")
_ONE_ROBOT = " One robot needs no goal image: for that, set env.instances=1."
_FORMS = {1: "grey", 3: "RGB", 4: "RGBA"}


def has_images(space: Space) -> bool:
    """Return whether any part of an observation has the shape of an image."""
    return any(image_axes(leaf.shape or ()) for _, leaf in _leaves(space))


def has_goal_images(space: Space) -> bool:
    """Return whether an observation has images, and goal images of its own."""
    nested = as_dict(space)
    return has_images(nested) and with_goals(nested) is nested


def as_dict(space: Space) -> Dict:
    """Return a Dict as it is, and any other space under the key `observation`."""
    return space if isinstance(space, Dict) else Dict(observation=space)


def nested(observation: Any) -> Mapping[str, Any]:
    """Return an observation as `as_dict` describes it."""
    return observation if isinstance(observation, Mapping) else {"observation": observation}


def named_entries(space: Dict) -> dict[str, Entry]:
    """Return where each array of an observation is, by its name."""
    entries = (Entry(path=path, shape=leaf.shape or ()) for path, leaf in _leaves(space))
    return {entry.name: entry for entry in entries}


def named_spaces(space: Dict) -> dict[str, Space]:
    """Return each array's space, likewise."""
    return {Entry(path=path, shape=()).name: leaf for path, leaf in _leaves(space)}


def with_goals(space: Dict, only: str | None = None) -> Dict:
    """Return the space with an RGB goal for each image, unless it has goal images of its own.

    Args:
        space: An observation's.
        only: This image gets a goal in any case, and no other keeps one.
    """
    images = {n: at for n, at in named_entries(space).items() if image_axes(at.shape)}
    own = {_goal_name(name, list(images)) for name in images} | {"desired_goal"} & images.keys()
    if own - {None} and only is None:
        return space
    kept = {key: part for key, part in space.items() if key not in own}
    cameras = [only] if only else [name for name in images if not name.startswith("achieved_goal")]
    for name in cameras:
        plain = "desired_goal" not in kept and (name == "observation" or len(cameras) == 1)
        plain &= name == "observation" or "observation" not in images
        goal = Box(0, 255, (*image_sides(images[name].shape), 3), np.uint8)
        kept["desired_goal" if plain else f"desired_goal_{name}"] = goal
    return Dict(kept)


def lay_out(space: Space, settings: GoalEnvSettings) -> tuple[ObservationLayout, list[Finding]]:
    """Return the layout, and a finding for all that it converts, shrinks or drops."""
    if not isinstance(space, Dict) or not has_images(space):
        raise InputError(
            f"env: the observation space is {space}. Goal methods need Gymnasium's goal Dict, "
            "with images as 'observation' and 'desired_goal', a MuJoCo scene to photograph, or a "
            "render_mode of rgb_array. To draw goals from random play, set env.scene=rendered."
            + _ONE_ROBOT
            * has_images(space)
        )
    leaves = {
        path: leaf for path, leaf in _leaves(space) if not path[0].startswith("achieved_goal")
    }
    paths = {Entry(path=path, shape=()).name: path for path in leaves}
    pictured = [name for name, path in paths.items() if image_axes(leaves[path].shape or ())]
    goal_of = {name: _goal_name(name, pictured) for name in pictured}
    offered = [name for name in pictured if name not in goal_of.values() and name != "desired_goal"]
    names = settings.cameras or _main_camera(offered, goal_of)
    if "desired_goal" in pictured and "observation" not in offered and not goal_of.get(names[0]):
        goal_of[names[0]] = "desired_goal"

    def image(name: str) -> Entry:
        return image_entry(paths[name], leaves[paths[name]])

    for name in names:
        if name not in offered:
            raise InputError(f"env.cameras: there is no image {name!r}. {suggest(name, offered)}")
    cameras = tuple(
        Camera(image=image(name), goal=image(goal) if (goal := goal_of[name]) else None)
        for name in names
    )
    _check_goals(cameras)
    vectors = [
        name
        for name, path in paths.items()
        if isinstance(leaves[path], Box | MultiBinary)
        and name not in pictured
        and not name.startswith("desired_goal")
    ]
    for name in settings.proprio:
        if name not in vectors:
            hint = suggest(name, vectors) if vectors else "It has images alone."
            raise InputError(f"env.proprio: the observation has no vector {name!r}. {hint}")
    proprio = tuple(
        Entry(path=paths[name], shape=leaves[paths[name]].shape or (), dtype="float32")
        for name in settings.proprio
    )
    layout = ObservationLayout(
        size=settings.size, frames=settings.frames, cameras=cameras, proprio=proprio
    )
    read = {entry.name for entry in (*layout.images, *proprio)}
    dropped = [name for name in paths if name not in read and name not in goal_of.values()]
    return layout, [
        *(finding for camera in cameras for finding in _changes(camera, settings.size)),
        *(_dropped(name, name in offered, name in vectors, names) for name in dropped),
    ]


def _leaves(space: Space, path: Path = ()) -> Iterator[tuple[Path, Space]]:
    if isinstance(space, Dict):
        for key, part in space.items():
            yield from _leaves(part, (*path, key)) if isinstance(key, str) else ()
    else:
        yield path, space


def _goal_name(camera: str, images: list[str]) -> str | None:
    names = [form.format(camera) for form in _GOAL_NAMES]
    names += ["desired_goal"] * (camera == "observation")
    return next((name for name in names if name in images), None)


def _main_camera(offered: list[str], goal_of: dict[str, str | None]) -> list[str]:
    if "observation" in offered or not offered:
        return ["observation"]
    if with_goals := [name for name in offered if goal_of[name]]:
        return with_goals[:1]
    if len(offered) > 1:
        raise InputError(
            f"env: the observation has the images {', '.join(offered)}. List those that the "
            "policy sees in env.cameras, beginning with the one that takes 'desired_goal'."
        )
    return offered


def image_entry(path: Path, space: Space) -> Entry:
    """Return an image's entry, unless its space does not say what white is."""
    entry = Entry(path=path, shape=space.shape or (), dtype=str(space.dtype))
    if space.dtype == np.uint8:
        return entry
    if isinstance(space, Box) and (space.low == 0).all():
        for white in (1, 255):
            if (space.high == white).all():
                return entry.model_copy(update={"white": float(white)})
    raise InputError(
        f"env: the observation's {entry} is {space}, which does not say what black and white are. "
        "Make it uint8, or give it the bounds 0 and 1, or 0 and 255."
    )


def _check_goals(cameras: tuple[Camera, ...]) -> None:
    if not any(camera.goal for camera in cameras):
        name = cameras[0].image.name
        key = "desired_goal" if name == "observation" else f"desired_goal_{name}"
        raise InputError(
            f"env: the observation has no goal image for {name!r}. Goal methods need Gymnasium's "
            f"goal Dict: return the goal as that camera sees it, as {key!r}.{_ONE_ROBOT}"
        )
    for camera in cameras:
        if camera.goal and image_sides(camera.goal.shape) != image_sides(camera.image.shape):
            raise InputError(
                f"env: {camera.image} has shape {camera.image.shape} and its goal "
                f"{camera.goal.shape}. One encoder reads both: render them with the same camera "
                "and size."
            )


def _changes(camera: Camera, size: int) -> Iterator[Finding]:
    image = camera.image
    height, width = image_sides(image.shape)
    form = [_FORMS[math.prod(image.shape) // (height * width)]]
    form += ["channels first"] * (image_axes(image.shape) == (1, 2))
    form += [f"{image.dtype} from 0 to {image.white:g}"] * (image.dtype != "uint8")
    if form != ["RGB"]:
        yield Finding("ok", f"{image} is read as {', '.join(form)}, and converted to RGB bytes.")
    if (height, width) != (size, size):
        verb = "shrunk" if max(height, width) > size else "enlarged"
        text = f"{image} is {verb} from {width}×{height} to {size}×{size}."
        yield Finding("ok", text, "env.size sets that side.")
    if camera.goal is None:
        text = f"{image} has no goal image, so goals are black in that camera."
        yield Finding("ok", text, f"If it can take one, return it as 'desired_goal_{image.name}'.")


def _dropped(name: str, image: bool, vector: bool, cameras: list[str]) -> Finding:
    if image:
        remedy = f"To keep it, set env.cameras=[{', '.join([*cameras, name])}]."
    elif vector:
        remedy = "If the real robot measures it, list it in env.proprio."
    else:
        remedy = "A policy reads images, their goal images and Box vectors alone."
    return Finding("warning", f"The observation's {name!r} is dropped: no policy sees it.", remedy)
