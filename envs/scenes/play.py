"""Random play in a scene, from which its camera, its markers and its goals are worked out.

No learner sees it. It is the same play in every process.
"""

from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict
from numpy.typing import NDArray

from blockrl.envs.common import adapter
from blockrl.envs.goal.requirements import check_actions
from blockrl.envs.goal.scaling import scale_actions
from blockrl.envs.scenes.simulation import Simulation, Vector, points

_EPISODES = 48
_MOST_STEPS = 60
_HOLD = 4
"""Steps for which an action is held."""
_KEPT_EVERY = 2
STILL = 1e-4
"""What moves less than this, in metres, stands still."""


@dataclass(frozen=True)
class Play:
    """States that were visited, a row each."""

    episodes: NDArray[np.int64]
    poses: Vector
    points: Vector
    """[states, points, 3]."""
    observed_points: Vector
    """The same, as the environment had them when it made its observation. They may be stale."""
    achieved: Vector | None
    """`achieved_goal`, where the environment has goals."""
    desired: Vector | None

    @property
    def starts(self) -> NDArray[np.int64]:
        """The first row of each episode."""
        return np.unique(self.episodes, return_index=True)[1]

    def travel(self) -> Vector:
        """Return how far each point strays, on average, from where its episode began."""
        gaps = self.points - self.points[self.starts[self.episodes]]
        return np.asarray(np.linalg.norm(gaps, axis=-1).mean(axis=0))

    def spread(self) -> Vector:
        """Return how far each point ranges over all play."""
        return np.asarray(np.linalg.norm(np.ptp(self.points, axis=0), axis=-1))


def has_goals(space: gymnasium.Space[Any]) -> bool:
    """Return whether observations hold an `achieved_goal` and a `desired_goal` of one shape."""
    if not isinstance(space, Dict):
        return False
    achieved, desired = space.get("achieved_goal"), space.get("desired_goal")
    return (
        isinstance(achieved, Box) and isinstance(desired, Box) and achieved.shape == desired.shape
    )


def play(env: gymnasium.Env[Any, Any], simulation: Simulation, horizon: int) -> Play:
    """Play a fixed set of episodes with random actions."""
    actions, rng = check_actions(env.action_space), np.random.default_rng(0)
    keys = ("achieved_goal", "desired_goal") if has_goals(env.observation_space) else ()
    rows: list[tuple[Any, ...]] = []

    def keep(episode: int, observation: Any) -> None:
        goals = [np.array(observation[key], np.float64).ravel() for key in keys]
        places = simulation.points(), points(simulation.data)
        rows.append((episode, simulation.pose(), *places, *goals))

    for episode in range(_EPISODES):
        keep(episode, adapter.reset(env, seed=episode)[0])
        steps = min(horizon, _MOST_STEPS)
        drawn = rng.uniform(-1, 1, (steps, *actions.shape))[np.arange(steps) // _HOLD]
        for step, action in enumerate(scale_actions(drawn, actions.low, actions.high)):
            observation, _, terminated, truncated, _ = simulation.step(action)
            if step % _KEPT_EVERY == 0:
                keep(episode, observation)
            if terminated or truncated:
                break
    episodes, poses, places, observed, *goals = map(np.array, zip(*rows, strict=True))
    return Play(episodes, poses, places, observed, *(goals or (None, None)))
