"""A tiny goal environment as a user might write it, with switches for the mistakes users make."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from blockrl.envs.user_goal import UserGoalSettings

LOW, HIGH = np.float32([0, -8]), np.float32([4, 8])


class DotWorld(gymnasium.Env):
    """A white square on a wall, 96 wide and 60 high. The middle of the action space stays put."""

    def __init__(self, wall=0, fault=None, gives_state=True, ends_after=None):
        self.wall, self.fault, self.gives_state, self.ends_after = (
            wall,
            fault,
            gives_state,
            ends_after,
        )
        image = Box(0, 255, (60, 96, 3), np.uint8)
        self.observation_space = Dict(observation=image, achieved_goal=image, desired_goal=image)
        self.action_space = Box(LOW, HIGH)
        self.place = np.array([30.0, 48.0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=0 if self.fault == "one goal" else seed)
        if self.fault == "look uses the stream":
            self.np_random.random(self.wall)
        self.goal = self.np_random.uniform(10, 50, 2)
        if self.fault != "keeps its place":
            self.place = np.array([30.0, 48.0])
        self.steps = 0
        return self.observe()

    def step(self, action):
        assert self.action_space.contains(action)
        assert self.steps != self.ends_after
        if self.fault == "raises":
            raise KeyError("the user's own")
        gain = {"slips": 1.001, "mirrored": -1, "stuck": 0}.get(self.fault, 1)
        self.place = (self.place + gain * (action - (LOW + HIGH) / 2)).clip(5, (55, 90))
        self.steps += 1
        observation, info = self.observe()
        return observation, 0.0, self.steps == self.ends_after, False, info

    def observe(self):
        image = self.draw(self.place)
        info = {"distance": np.linalg.norm(self.place - self.goal)}
        if self.gives_state:
            info["state"] = self.place
        if self.fault == "no distance" or (self.fault == "quiet reset" and not self.steps):
            del info["distance"]
        if self.fault == "nan distance":
            info["distance"] = np.nan
        if self.fault == "float images":
            image = image / 255
        if self.fault == "bytes from 0 to 1":
            image //= 200
        if self.fault == "noisy camera":
            image += np.random.default_rng().integers(2, size=image.shape, dtype=np.uint8)
        return {
            "observation": image,
            "achieved_goal": image,
            "desired_goal": self.draw(self.goal),
        }, info

    def draw(self, place):
        image = np.full((60, 96, 3), self.wall, np.uint8)
        row, column = place.astype(int)
        image[row - 5 : row + 5, column - 5 : column + 5] = 250
        return np.roll(image, 40, axis=1) if self.fault == "shows something else" else image


def dot_settings(train=({"wall": 10}, {"wall": 60}), test=({"wall": 120},), **kwargs):
    domains = {"train": train, "test": test}
    return UserGoalSettings(name=f"{__name__}:DotWorld", horizon=12, domains=domains, kwargs=kwargs)
