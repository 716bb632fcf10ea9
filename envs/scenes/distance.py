"""The distance between two goal vectors, parts of which may be rotations."""

import mujoco
import numpy as np

from blockrl.envs.goal.rotations import UNIT, gaps_between, unit_quadruples
from blockrl.envs.scenes.play import Play
from blockrl.envs.scenes.simulation import Vector
from blockrl.envs.scenes.subject import Readout

_TURN = 2 * np.pi


class GoalDistance:
    """Euclidean, where a quaternion or an angle counts as the least rotation between the two.

    Args:
        model: The scene.
        play: Its states, which show what each number of `achieved_goal` is.
        readout: How those numbers follow from a pose, if they do.
    """

    def __init__(self, model: mujoco.MjModel, play: Play, readout: Readout | None) -> None:
        assert play.achieved is not None and play.desired is not None
        self._quaternions = unit_quadruples(np.concatenate([play.achieved, play.desired]))
        if readout is None:  # An angle that the environment wraps jumps by nearly a full turn.
            moves = np.abs(np.diff(play.achieved, axis=0))[np.diff(play.episodes) == 0]
            jumps = (moves > 0.8 * _TURN).any(axis=0)
            self._periods = _TURN * (jumps & (np.ptp(play.achieved, axis=0) <= _TURN + UNIT))
        else:
            endless = (model.jnt_type == int(mujoco.mjtJoint.mjJNT_HINGE)) & (
                model.jnt_limited == 0
            )
            self._periods = _TURN * np.abs(readout.by_pose[:, model.jnt_qposadr[endless]]).sum(1)

    def __call__(self, achieved: Vector, desired: Vector) -> float:
        """Return it, with rotations in radians."""
        gaps = gaps_between(achieved, desired, self._quaternions)
        for at in np.flatnonzero(self._periods):
            gaps[at] -= self._periods[at] * round(gaps[at] / self._periods[at])
        return float(np.linalg.norm(gaps))
