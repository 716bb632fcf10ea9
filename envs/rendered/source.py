"""Where an environment's pictures, goals and true distances come from."""

import copy
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blockrl.envs.common import adapter, probes
from blockrl.envs.common.adapter import Env
from blockrl.envs.common.errors import InputError
from blockrl.envs.goal.layout import Entry
from blockrl.envs.goal.requirements import check_actions
from blockrl.envs.goal.scaling import Frames, image_axes, image_sides, resize, scale_actions
from blockrl.envs.goal.spaces import as_dict, image_entry, named_entries, named_spaces, nested
from blockrl.envs.rendered.painting import Picture, sampled

Origin = Literal["desired_goal", "goal", "goal_state", "play"]
"""An image in the observation or in `info`, a state in `info`, or random play."""

_SAMPLES = 2
"""Samples a pixel, across and down, where the environment draws so many."""
_MOST_STEPS, _HOLD = 60, 4


class Goal(NamedTuple):
    """One episode's."""

    picture: Picture
    vector: NDArray[Any]
    """What the distance is to, where the environment gives none. It may be empty."""


def own_goals(env: Env) -> Origin | None:
    """Return where an environment gives goals that can be shown, if it does. This resets it."""
    observation, info = adapter.reset(env, seed=0)
    if isinstance(observation, Mapping) and _is_image(observation.get("desired_goal")):
        return "desired_goal"
    if _is_image((info or {}).get("goal")):
        return "goal"
    return "goal_state" if "goal_state" in (info or {}) else None


class Source:
    """Takes pictures of an instance, and of its goals.

    Args:
        env: The instance.
        size: The side of a frame.
        goals: `env.goals`.
    """

    def __init__(self, env: Env, size: int, goals: str | None) -> None:
        self.env, self._size, self._space = env, size, as_dict(env.observation_space)
        self.origin: Origin = (goals != "play" and own_goals(env)) or "play"
        has_goals = goals == "own" or "desired_goal" in self._space.spaces
        hidden = self.origin == "play" and goals != "play" and has_goals
        unset = self.origin == "goal_state" and not env.has_wrapper_attr("set_state")
        if hidden or unset:
            raise InputError(
                "env: its own goals cannot be drawn. Set env.goals=play to draw states that random "
                'play reaches. Or, in it or a wrapper, let reset() give an image as info["goal"], '
                'or else info["goal_state"] for a method set_state(state).'
            )
        spaces, entries = named_spaces(self._space), named_entries(self._space)
        images = [name for name in entries if image_axes(entries[name].shape)]
        self._image: Entry | None = None
        if self.origin != "goal_state" and (seen := [n for n in images if "goal" not in n]):
            name = "observation" if "observation" in seen else seen[0]
            self._image = image_entry(entries[name].path, spaces[name])
        # A goal that comes as an image has no segmentation, and must be painted as frames are.
        drawn = self.origin in ("goal_state", "play")
        self.segmented = drawn and env.has_wrapper_attr("render_segmented")

    def of(self, env: Env) -> "Source":
        """Return the same for another instance, which is not reset for that."""
        other = copy.copy(self)
        other.env = env
        return other

    def picture(self, observation: Any) -> Picture:
        """Return what the environment shows now."""
        if self.segmented:
            image, labels = self.env.get_wrapper_attr("render_segmented")()
            labels = np.asarray(labels)
            if (
                labels.shape != np.shape(image)[:2]
                or not (labels % 1 == 0).all()
                or labels.min() < 0
            ):
                raise InputError(
                    f"env: render_segmented() gave {labels.dtype} labels of shape {labels.shape} "
                    f"for an image of {np.shape(image)}. Give each pixel a whole number from 0."
                )
            square = self._square(image, "render_segmented()")
            return Picture(square, sampled(labels.clip(0, 255).astype(np.uint8), len(square)))
        if self._image:
            return Picture(self._square(self._image.image(nested(observation))), None)
        return Picture(self._square(self.env.render(), "render()"), None)

    def goal(self, seed: int, horizon: int) -> Goal:
        """Return the goal of the episode that this seed begins. The instance then needs a reset."""
        observation, info = adapter.reset(self.env, seed=seed)
        if self.origin == "play":
            observation = self.wander(observation, np.random.default_rng((seed, 2)), horizon)
            return Goal(self.picture(observation), self.achieved(observation))
        if self.origin == "goal_state":
            vector = self.desired(observation)
            self.env.get_wrapper_attr("set_state")(info["goal_state"])
            return Goal(self.picture(None), vector)
        return self.given_goal(observation, info)

    def given_goal(self, observation: Any, info: dict[str, Any]) -> Goal:
        """Return a goal that `reset` has given as an image."""
        image = (info if self.origin == "goal" else observation)[self.origin]
        like = self._image or Entry(path=("goal",), shape=())
        image = like.model_copy(update={"path": (self.origin,)}).image({self.origin: image})
        return Goal(Picture(self._square(image), None), self.desired(observation))

    def wander(self, observation: Any, rng: np.random.Generator, horizon: int) -> Any:
        """Take some random actions, and return the last observation."""
        actions, most = check_actions(self.env.action_space), min(horizon, _MOST_STEPS)
        steps = rng.integers(most // 2, most) + 1
        drawn = rng.uniform(-1, 1, (steps, *actions.shape))[np.arange(steps) // _HOLD]
        for action in scale_actions(drawn, actions.low, actions.high):
            observation, _, terminated, truncated, _ = adapter.step(self.env, action)
            if terminated or truncated:
                break
        return observation

    def achieved(self, observation: Any) -> NDArray[Any]:
        """Return `achieved_goal`, or else every number that is not an image's."""
        parts = nested(observation)
        parts = {"": parts["achieved_goal"]} if "achieved_goal" in parts else parts
        return probes.numbers({key: part for key, part in parts.items() if not _is_image(part)})

    def desired(self, observation: Any) -> NDArray[Any]:
        """Return `desired_goal`, or nothing unless it is a vector."""
        desired = nested(observation).get("desired_goal", ())
        return probes.numbers(() if _is_image(desired) else desired)

    def _square(self, image: Any, origin: str = "") -> Frames:
        if not _is_image(image):
            raise InputError(
                f"env: {origin} gave no image. Set env.kwargs.render_mode=rgb_array, or return an "
                "RGB array from it."
            )
        image = Entry(path=("image",), shape=()).image({"image": image})
        side = min(_SAMPLES * self._size, max(image_sides(image.shape)))
        return np.array(resize(image, side))


def _is_image(value: Any) -> bool:
    return hasattr(value, "shape") and image_axes(tuple(value.shape)) is not None
