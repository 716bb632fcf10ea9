"""OGBench: its five tasks, its own camera and goal images, and a quicker renderer."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from blockrl.envs.benchmarks.packages import Make
from blockrl.envs.common.adapter import Env
from blockrl.envs.rendering.canvas import close_renderer, quick_renderer

_MESH_CELL = 0.02


def adapted(make: Make, size: int | None) -> Env:
    """Return an instance."""
    return OGBench(make(use_oracle_rep=True, disable_env_checker=True), drawn=size is not None)


class OGBench(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Its goal vectors are the package's oracle representation. Its own score is success."""

    def __init__(self, env: Env, drawn: bool) -> None:
        super().__init__(env)
        own: Any = env.unwrapped
        self._own, self._drawn, self._actions = own, drawn, own.action_space
        self._maze = hasattr(own, "maze_map")
        # It settles a goal with random actions, from a space that it makes anew at each use.
        fixed = {"action_space": self._actions, "__module__": type(own).__module__}
        own.__class__ = type(type(own).__name__, (type(own),), fixed)
        vector = Box(-np.inf, np.inf, self.reset(seed=0)[0]["desired_goal"].shape, np.float64)
        self._name = "custom_renderer" if self._maze else "_renderer"
        if slow := getattr(own, self._name):
            setattr(own, self._name, quick_renderer(own.model, slow, _MESH_CELL))
        goals = {"achieved_goal": vector, "desired_goal": vector}
        self.observation_space = Dict({"observation": own.observation_space, **goals})

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """Begin an episode in one of its tasks."""
        self._actions.seed(seed)
        options = {"render_goal": self._drawn, **(options or {})}
        observation, info = self.env.reset(seed=seed, options=options)
        self._goal = np.array(info["goal"], np.float64)
        return self._observe(observation), info | {"goal": info.get("goal_rendered")}

    def step(self, action: Any) -> Any:
        """Take an action."""
        observation, *result, info = self.env.step(action)
        return self._observe(observation), *result, info | {"benchmark_score": info["success"]}

    def close(self) -> None:
        """Close it, and its renderer."""
        if renderer := getattr(self._own, self._name):
            close_renderer(renderer)
        super().close()

    def _observe(self, observation: Any) -> dict[str, Any]:
        own = self._own
        if hasattr(own, "get_agent_ball_xy"):
            achieved = own.get_agent_ball_xy()[1]
        else:
            achieved = own.get_xy() if self._maze else own.compute_oracle_observation()
        goals = {"achieved_goal": np.array(achieved, np.float64), "desired_goal": self._goal}
        return {"observation": observation, **goals}
