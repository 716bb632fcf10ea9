"""Gymnasium's MuJoCo Reacher as a goal environment, with the floor's colour as its domain."""

import functools
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium.spaces import Box, Dict
from matplotlib.colors import to_rgba

SIZE = 64


@functools.cache
def renderer_for(floor: str) -> mujoco.Renderer:
    """Return one renderer a domain: blockrl makes dozens of environments in a process."""
    model = gymnasium.make("Reacher-v5").unwrapped.model
    model.geom("ground").rgba = to_rgba(floor)
    model.geom("target").rgba[3] = 0  # The goal is an image now.
    for part, radius in (("link0", 0.02), ("link1", 0.02), ("fingertip", 0.03)):
        model.geom(part).size[0] = radius  # Thick enough to see at 48×48.
    quality = model.vis.quality
    quality.offsamples, quality.numslices, quality.numstacks, quality.numquads = 0, 10, 4, 1
    return mujoco.Renderer(model, SIZE, SIZE)


class GoalReacher(gymnasium.Env):
    """Bring the fingertip to where the goal image has it. Actions are joint speeds, in rad/s."""

    def __init__(self, floor: str = "white") -> None:
        self.reacher = gymnasium.make("Reacher-v5").unwrapped
        self.floor = floor
        self.camera = mujoco.MjvCamera()
        self.camera.distance, self.camera.elevation = 0.62, -90
        image = Box(0, 255, (SIZE, SIZE, 3), np.uint8)
        self.observation_space = Dict(observation=image, achieved_goal=image, desired_goal=image)
        self.action_space = Box(-4, 4, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        """Photograph a random pose as the goal, then start with the arm straight."""
        super().reset(seed=seed)
        self.reacher.reset(seed=int(self.np_random.integers(2**31)))
        self._pose(self.np_random.uniform(-1.5, 1.5, 2))
        self.goal_image, self.goal = self._image(), self._fingertip()
        self._pose(np.zeros(2))
        return self._observe()

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        """Reach the speeds by Reacher's own torques. One image cannot show momentum."""
        for _ in range(2):
            self.reacher.step(np.clip((action - self.reacher.data.qvel[:2]) / 4, -1, 1))
        mujoco.mj_kinematics(self.reacher.model, self.reacher.data)
        observation, info = self._observe()
        return observation, -info["distance"], False, False, info

    def _pose(self, angles: np.ndarray) -> None:
        self.reacher.set_state(np.append(angles, (0, 0)), np.zeros(4))

    def _fingertip(self) -> np.ndarray:
        return self.reacher.data.body("fingertip").xpos[:2].copy()

    def _image(self) -> np.ndarray:
        renderer = renderer_for(self.floor)
        renderer.update_scene(self.reacher.data, self.camera)
        return renderer.render()

    def _observe(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        image = self._image()
        images = {"observation": image, "achieved_goal": image, "desired_goal": self.goal_image}
        distance = float(np.linalg.norm(self._fingertip() - self.goal))
        return images, {"distance": distance, "state": self.reacher.data.qpos[:2].copy()}
