"""gym-pusht: the T's corners as the goal, its own picture, and coverage as the score."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from blockrl.envs.benchmarks.packages import Make
from blockrl.envs.common.adapter import Env

_CLEAR = 160
"""In a goal image, the pusher is at least so far from the T's origin."""


def adapted(make: Make, size: int | None) -> Env:
    """Return an instance."""
    return PushT(make(obs_type="environment_state_agent_pos"))


class PushT(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Its own score is the best coverage so far. Distances are in pixels of its 512."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._own: Any = env.unwrapped
        corners, place = (Box(-np.inf, np.inf, (count,), np.float64) for count in (16, 2))
        self.observation_space = Dict(agent_pos=place, achieved_goal=corners, desired_goal=corners)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """Begin an episode."""
        observation, info = self.env.reset(seed=seed, options=options)
        pose, self._best = info["goal_pose"], 0.0
        body, shapes = self._own.get_goal_pose_body(pose), self._own._block_shapes
        corners = [body.local_to_world(at) for shape in shapes for at in shape.get_vertices()]
        self._goal = np.ravel(corners)
        away = info["pos_agent"] - pose[:2] + 1e-6
        pusher = pose[:2] + away * max(_CLEAR / np.linalg.norm(away), 1)
        return self._observe(observation, info | {"goal_state": np.append(pusher, pose)})

    def step(self, action: Any) -> Any:
        """Take an action."""
        observation, *result, info = self.env.step(action)
        self._best = max(self._best, info["coverage"])
        observation, info = self._observe(observation, info | {"benchmark_score": self._best})
        return observation, *result, info

    def set_state(self, state: Any) -> None:
        """Place the pusher and the T. The package's own way turns the T about another point."""
        own = self._own
        own.block.angle = state[4]
        own.agent.position, own.block.position = tuple(state[:2]), tuple(state[2:4])
        own.space.step(1e-9)  # Moves the shapes, and forgets the contacts, which are drawn too.

    def render(self) -> Any:
        """Return its pixel observation, which has no mark for the last action."""
        return self._own._render()

    def _observe(self, own: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        place, corners = own["agent_pos"], own["environment_state"]
        distance = np.linalg.norm((corners - self._goal).reshape(-1, 2), axis=1).mean()
        observation = {"agent_pos": place, "achieved_goal": corners, "desired_goal": self._goal}
        return observation, info | {"distance": distance, "state": np.append(place, corners)}
