"""The arm under its mocap weld: what the tasks share, with no images in it."""

import functools
from typing import ClassVar

import mujoco
import numpy as np
from numpy.typing import ArrayLike, NDArray

from blockrl.envs.tasks.sawyer.scene import Scene, compiled

Vector = NDArray[np.float64]

STEP_METRES = 0.02
"""How far an action of 1 moves the hand's target."""
_LEASH_METRES = 0.03
"""How far the target may lead a hand that is blocked. It bounds the force on what blocks it."""
_ARM_POSE = (1.2, -1.1, 0, 2, 0, 0.6, 0)


def clip(values: Vector, low: Vector | float, high: Vector | float) -> Vector:
    """Return `np.clip(values, low, high)`, in a third of its time on short vectors."""
    return np.minimum(np.maximum(values, low), high)


class Physics:
    """One simulation of a task. A subclass gives the scene, the goals and what is scored."""

    scene: ClassVar[Scene]
    substeps: ClassVar[int] = 16
    low: ClassVar[Vector]
    high: ClassVar[Vector]
    """The corners of the hand's workspace. Actions move the axes along which it has room."""
    start: ClassVar[Vector]
    extra_actions: ClassVar[int] = 0

    def __init__(self) -> None:
        self.model = compiled(self.scene)
        self.data = mujoco.MjData(self.model)
        self.hand: Vector = self.data.body("hand").xpos
        self.target: Vector = self.data.mocap_pos[0]
        self._axes = np.flatnonzero(self.high > self.low)
        self.action_size = len(self._axes) + self.extra_actions

    def reset(self) -> None:
        """Return to the task's one start. Velocities and the solver's warm start go too."""
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos[: len(_ARM_POSE)] = _start_pose(self.scene, tuple(self.start))
        self.target[:] = self.start
        mujoco.mj_forward(self.model, self.data)

    def step(self, action: Vector) -> None:
        """Take an action in [-1, 1]."""
        self.target[self._axes] += STEP_METRES * action[: len(self._axes)]
        leashed = clip(self.target, self.hand - _LEASH_METRES, self.hand + _LEASH_METRES)
        self.target[:] = clip(leashed, self.low, self.high)
        self._simulate(self.substeps)

    def pose_goal(self, rng: np.random.Generator) -> None:
        """From the start, put the arm and the object in a random goal state."""
        raise NotImplementedError

    def achieved(self) -> Vector:
        """Return the part of the state that is scored."""
        raise NotImplementedError

    def distance(self, desired: Vector) -> float:
        """Return how far that part is from a goal's."""
        gap = self.achieved() - desired
        return float(float(gap @ gap) ** 0.5)

    def state(self) -> Vector:
        """Return the hand's position, followed by whatever else the task has."""
        raise NotImplementedError

    def _place_hand(self, position: ArrayLike) -> None:
        """Carry the hand to `position`, through anything in the way, and leave it at rest."""
        self.data.qpos[: len(_ARM_POSE)] = _arm_pose(self.scene, self.data.qpos, position)
        self.target[:] = position
        mujoco.mj_kinematics(self.model, self.data)

    def _simulate(self, substeps: int) -> None:
        mujoco.mj_step(self.model, self.data, substeps)
        # mj_step leaves positions as they were before its last substep.
        mujoco.mj_kinematics(self.model, self.data)


@functools.cache
def _start_pose(scene: Scene, hand: tuple[float, ...]) -> Vector:
    return _arm_pose(scene, np.array(_ARM_POSE), hand)


def _arm_pose(scene: Scene, guess: Vector, hand: ArrayLike) -> Vector:
    """Return the joint angles that point the hand down at `hand`, by Newton's method."""
    model, data = compiled(scene), _scratch(scene)
    joints = [0, 1, 3, 4, 5, 6]  # Joint 2 rests where its spring holds it.
    body = data.body("hand")
    jacobian, turn = np.empty((6, model.nv)), np.empty(3)
    data.qpos[joints] = guess[joints]
    for _ in range(50):
        mujoco.mj_kinematics(model, data)
        mujoco.mju_quat2Vel(turn, body.xquat, 1)
        error = np.concatenate([hand - body.xpos, -turn])
        if (size := np.linalg.norm(error)) < 1e-7:
            break
        mujoco.mj_comPos(model, data)
        mujoco.mj_jacBody(model, data, jacobian[:3], jacobian[3:], body.id)
        data.qpos[joints] += np.linalg.solve(jacobian[:, joints], error) * min(1, 0.3 / size)
    return data.qpos[: len(_ARM_POSE)].copy()


@functools.cache
def _scratch(scene: Scene) -> mujoco.MjData:
    return mujoco.MjData(compiled(scene))
