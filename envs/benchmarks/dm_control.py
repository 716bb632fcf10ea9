"""dm_control, through shimmy: its physics as a scene, and the target in it as the goal."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from blockrl.envs.benchmarks.packages import Make
from blockrl.envs.common.adapter import Env

_SUBJECTS = ("finger", "pointmass", "nose", "mouth")
"""The geom that must reach the geom `target`, in reacher, point_mass, swimmer and fish."""
_REPEAT, _HORIZON = 4, 50
"""Each action is held for so many of its steps, as is usual from pixels."""


def adapted(make: Make, size: int | None) -> Env:
    """Return an instance. A task with no such target is a scene with no goal of its own."""
    env = make()
    if not hasattr(getattr(env.unwrapped, "_env", None), "physics"):
        return env
    scene = Physics(env)
    geoms = scene.physics.named.data.geom_xpos.axes.row.names
    subject = next((name for name in _SUBJECTS if name in geoms and "target" in geoms), None)
    return gymnasium.wrappers.TimeLimit(Reaching(scene, subject) if subject else scene, _HORIZON)


class Physics(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Offers MuJoCo's own model and data."""

    frames_needed = 2
    """Its actions are forces, so a policy must see speeds."""
    physics = property(lambda self: self.unwrapped._env.physics)
    model = property(lambda self: self.physics.model.ptr)
    data = property(lambda self: self.physics.data.ptr)

    def step(self, action: Any) -> Any:
        """Hold an action, and sum its rewards."""
        total = 0.0
        for _ in range(_REPEAT):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


class Reaching(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Success is to touch the target. Its own score is the return so far."""

    def __init__(self, env: Physics, subject: str) -> None:
        super().__init__(env)
        self._scene, self._geoms = env, (subject, "target")
        place = Box(-np.inf, np.inf, (3,), np.float64)
        states = gymnasium.spaces.flatten_space(env.observation_space)
        self.observation_space = Dict(observation=states, achieved_goal=place, desired_goal=place)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """Begin an episode."""
        self._return = 0.0
        return self._observe(*self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        """Take an action."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._return += float(reward)
        observation, info = self._observe(observation, info)
        return observation, reward, terminated, truncated, info

    def _observe(self, own: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        scene = self._scene
        subject, target = (scene.data.geom(name).xpos.copy() for name in self._geoms)
        reach = sum(scene.model.geom(name).size[0] for name in self._geoms)
        states = gymnasium.spaces.flatten(scene.observation_space, own)
        observation = {"observation": states, "achieved_goal": subject, "desired_goal": target}
        touches = np.linalg.norm(subject - target) <= reach
        return observation, info | {"is_success": touches, "benchmark_score": self._return}
