"""A tiny environment with the interfaces of the field's benchmarks, each behind a switch."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

SIDE, RED, GREY, POST = 48, (220, 20, 20), (90, 90, 90), (20, 20, 220)


class Puck(gymnasium.Env):
    """A red square on a grey floor, beside a blue post. Places are in pixels."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, goals="goal_state", control="steps", sensor=False, render_mode=None):
        self.goals, self.control, self.render_mode = goals, control, render_mode
        place, image = Box(-99, 99, (2,), np.float64), Box(0, 255, (SIDE, SIDE, 3), np.uint8)
        state = Box(-99, 99, (5,), np.float64)
        spaces = {"observation": state, "achieved_goal": place, "desired_goal": place}
        self.observation_space = image if goals == "goal" else Dict(spaces)
        if sensor:
            self.observation_space = Dict({**spaces, "encoder": place})
        bounds = (4, 44) if control == "positions" else (-2, 2)
        self.action_space = Box(*bounds, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.uniform(8, 40, (2, 2))
        self.last, self.closest = np.zeros(2), np.inf
        extra = {"goal": {"goal": self.draw(self.goal)}, "goal_state": {"goal_state": self.goal}}
        return self.observe(), extra.get(self.goals, {})

    def step(self, action):
        assert self.action_space.contains(action)
        move = 0.5 * (action - self.place) if self.control == "positions" else action
        self.place = (self.place + move).clip(4, 44)
        self.last = np.zeros(2) if self.control == "positions" else action.astype(float)
        distance = np.linalg.norm(self.place - self.goal)
        self.closest = min(self.closest, distance)
        info = {"distance": distance, "success": distance < 2, "benchmark_score": -self.closest}
        return self.observe(), self.compute_reward(self.place, self.goal, {}), False, False, info

    def compute_reward(self, achieved, desired, info):
        return -float(np.linalg.norm(achieved - desired))

    def observe(self):
        if self.goals == "goal":
            return self.draw(self.place)
        seen = {"achieved_goal": self.place, "desired_goal": self.goal, "encoder": self.place}
        seen["observation"] = np.concatenate([[1.0], self.place, self.last])
        return {key: seen[key].copy() for key in self.observation_space}

    def set_state(self, state):
        self.place = state

    def render(self):
        return self.draw(self.place) if self.render_mode else None

    def draw(self, place):
        image = np.full((SIDE, SIDE, 3), GREY, np.uint8)
        image[:3, :3] = POST
        row, column = np.rint(place).astype(int)
        image[row - 3 : row + 3, column - 3 : column + 3] = RED
        return image


class SegmentedPuck(Puck):
    """Says that the post is no scenery, and that the lower half is a table."""

    def render_segmented(self):
        image = self.draw(self.place)
        surfaces = 1 + (np.arange(SIDE) >= SIDE // 2)[:, None]
        return image, (image == GREY).all(axis=-1) * surfaces


class FlooredPuck(Puck):
    """Takes its floor's grey as an argument."""

    def __init__(self, background=GREY[0], **kwargs):
        super().__init__(**kwargs)
        self.background = background

    def draw(self, place):
        image = super().draw(place)
        image[(image == GREY).all(axis=-1)] = self.background
        return image


class FollowedPuck(Puck):
    """Its camera follows the square over a floor of stripes."""

    def draw(self, place):
        stripes = 128 + 100 * np.sin((np.arange(SIDE) + place[:, None]) / 3)
        return np.stack([*np.meshgrid(*stripes), np.zeros((SIDE, SIDE))], -1).astype(np.uint8)


def puck(name="Puck", **kwargs):
    return {"name": f"{__name__}:{name}", "horizon": 20, "kwargs": kwargs}
