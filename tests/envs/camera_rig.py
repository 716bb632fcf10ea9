"""The dot world through two cameras and a joint sensor, in each form that images come in."""

from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from blockrl.envs.user_goal import UserGoalSettings
from tests.envs.dot_world import DotWorld

FORMS = {
    "rgb": lambda image: image,
    "channels first": lambda image: image.transpose(2, 0, 1),
    "grey": lambda image: image[..., 0],
    "grey, one channel first": lambda image: image[None, ..., 0],
    "rgba": lambda image: np.dstack([image, np.full(image.shape[:2], 255, np.uint8)]),
    "floats": lambda image: image.astype(np.float32) / 255,
    "doubles, channels first": lambda image: image.transpose(2, 0, 1) / 255,
}
DOMAINS = {"train": [{"wall": 10}, {"wall": 60}], "test": [{"wall": 120}]}
EVERYTHING = {"size": 30, "frames": 3, "cameras": ["front", "wrist"], "proprio": ["joints"]}


class CameraRig(gymnasium.ObservationWrapper):
    """`front` takes the goal image, and `wrist` takes one only if `wrist_goal`."""

    def __init__(self, wall=0, form="rgb", wrist_goal=False):
        super().__init__(DotWorld(wall))
        self.form, self.wrist_goal = FORMS[form], wrist_goal
        spaces = {
            key: Box(0, 255 if value.dtype == np.uint8 else 1, value.shape, value.dtype.type)
            for key, value in self.observation(self.env.reset(seed=0)[0]).items()
        }
        self.observation_space = Dict(spaces | {"joints": Box(0, 100, (2,), np.float64)})

    def observation(self, observation):
        seen, goal = observation["observation"], observation["desired_goal"]
        images = {"front": seen, "desired_goal_front": goal, "wrist": seen[::-2, ::2]}
        images |= {"desired_goal_wrist": goal[::-2, ::2]} if self.wrist_goal else {}
        formed = {key: self.form(image) for key, image in images.items()}
        return formed | {"joints": self.env.place.copy()}


class Counted(DotWorld):
    """Counts the instances that are open."""

    count: ClassVar = {"open": 0, "most": 0}

    def __init__(self, wall=0):
        super().__init__(wall)
        self.count["open"] += 1
        self.count["most"] = max(self.count.values())

    def close(self):
        self.count["open"] -= 1


def rig_env(kwargs=None, **keys):
    """Return a spec's `env` section."""
    name = f"{__name__}:CameraRig"
    return {"name": name, "horizon": 8, "domains": DOMAINS, "kwargs": kwargs or {}, **keys}


def rig_task(kwargs=None, **keys):
    return UserGoalSettings(**rig_env(kwargs, **keys)).build()
