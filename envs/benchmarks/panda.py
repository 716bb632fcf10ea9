"""panda-gym: a closer camera, PyBullet's segmentation, and goals as states to draw."""

import contextlib
import ctypes
import importlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from blockrl.envs.benchmarks.packages import Make
from blockrl.envs.common.adapter import Env

_ON_THE_TABLE, _ON_THE_HAND = ((-0.02, 0, 0.12), 0.72, 90, -32), ((0, 0, 0.2), 0.9, 60, -35)
"""Views: the point looked at, the distance, the yaw and the pitch."""
_DOWN, _UPRIGHT = np.array([1.0, 0, 0, 0]), np.array([0.0, 0, 0, 1])
_LIFTED = 0.03
_FOLDER = Path(__file__).parent


def adapted(make: Make, size: int | None) -> Env:
    """Return an instance."""
    # The package's wheel lacks the texture of Flip's cube, so one lies beside this file.
    importlib.import_module("panda_gym.assets").__dict__["get_data_path"] = lambda: _FOLDER
    with _quiet():
        return Panda(make(), size or 0)


class Panda(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Its own score is success."""

    def __init__(self, env: Env, size: int) -> None:
        super().__init__(env)
        own: Any = env.unwrapped
        self._own, self._sim, self._side = own, own.sim, 2 * size
        self._objects = [name for name in self._sim._bodies_idx if name.startswith("object")]
        self._view = _ON_THE_TABLE if self._objects else _ON_THE_HAND
        if type(own.task).__name__ == "Flip":  # Its cube comes fully transparent.
            cube = self._sim._bodies_idx["object"]
            self._sim.physics_client.changeVisualShape(cube, -1, rgbaColor=(1, 1, 1, 1))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """Begin an episode. The package's reset alone would keep the last one's contacts."""
        for height, name in enumerate(self._objects, 5):
            self._sim.set_base_pose(name, np.array([0, 0, height]), _UPRIGHT)
        self._own.robot.reset()
        self._sim.physics_client.performCollisionDetection()
        observation, info = self.env.reset(seed=seed, options=options)
        for name in self._sim._bodies_idx:
            if self._side and name.startswith("target"):  # Moved later, it would change contacts.
                self._sim.set_base_pose(name, np.array([0, 0, -9.0]), _UPRIGHT)
        return observation, info | {"goal_state": observation["desired_goal"]}

    def step(self, action: Any) -> Any:
        """Take an action."""
        *result, info = self.env.step(action)
        return *result, info | {"benchmark_score": float(info["is_success"])}

    def set_state(self, goal: Any) -> None:
        """Put the objects at a goal. The hand goes there if there are none, or one is lifted."""
        sim, robot, objects = self._sim, self._own.robot, self._objects
        if len(goal) == 4:  # Flip's goal is an orientation.
            sim.set_base_pose("object", sim.get_base_position("object"), goal)
            return
        for name, place in zip(objects, goal.reshape(-1, 3), strict=False):
            sim.set_base_pose(name, place, _UPRIGHT)
        if not objects or (len(objects) == 1 and goal[2] > _LIFTED):
            for _ in range(3):  # Each solve starts from the last.
                angles = robot.inverse_kinematics(robot.ee_link, goal, _DOWN)
                robot.set_joint_angles(np.append(angles[:7], [0.02 * len(objects)] * 2))

    def render_segmented(self) -> tuple[Any, Any]:
        """Return the picture and its labels."""
        sim, client, side = self._sim, self._sim.physics_client, self._side
        view = client.computeViewMatrixFromYawPitchRoll(*self._view, roll=0, upAxisIndex=2)
        lens = client.computeProjectionMatrixFOV(45, 1, 0.1, 100)
        _, _, colours, _, bodies = client.getCameraImage(side, side, view, lens)
        bodies, ids = np.reshape(bodies, (side, side)), sim._bodies_idx
        labels = np.isin(bodies, (-1, ids["plane"])) + 2 * (bodies == ids["table"])
        return np.reshape(colours, (side, side, 4)).astype(np.uint8), labels


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """PyBullet prints its arguments from C, for every instance."""
    kept = os.dup(1)
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), 1)
    try:
        yield
    finally:
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        os.dup2(kept, 1)
        os.close(kept)
