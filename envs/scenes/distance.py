"""The distance between two goal vectors, parts of which may be rotations."""

import mujoco
import numpy as np

from blockrl.envs.scenes.play import Play
from blockrl.envs.scenes.simulation import Vector
from blockrl.envs.scenes.subject import Readout

_UNIT = 1e-4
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
        self._quaternions = _unit_quadruples(np.concatenate([play.achieved, play.desired]))
        if readout is None:  # An angle that the environment wraps jumps by nearly a full turn.
            moves = np.abs(np.diff(play.achieved, axis=0))[np.diff(play.episodes) == 0]
            jumps = (moves > 0.8 * _TURN).any(axis=0)
            self._periods = _TURN * (jumps & (np.ptp(play.achieved, axis=0) <= _TURN + _UNIT))
        else:
            endless = (model.jnt_type == int(mujoco.mjtJoint.mjJNT_HINGE)) & (
                model.jnt_limited == 0
            )
            self._periods = _TURN * np.abs(readout.by_pose[:, model.jnt_qposadr[endless]]).sum(1)

    def __call__(self, achieved: Vector, desired: Vector) -> float:
        """Return it, with rotations in radians."""
        gaps = achieved - desired
        for at in np.flatnonzero(self._periods):
            gaps[at] -= self._periods[at] * round(gaps[at] / self._periods[at])
        for part in self._quaternions:
            # q and −q are one rotation. Unlike an arccosine, this is exact near zero.
            near, far = sorted(np.linalg.norm(achieved[part] + s * desired[part]) for s in (-1, 1))
            gaps[part] = 4 * np.arctan2(near, far), 0, 0, 0
        return float(np.linalg.norm(gaps))


def _unit_quadruples(vectors: Vector) -> list[slice]:
    """Return the runs of four columns whose length is always 1."""
    errors = [
        np.abs(np.linalg.norm(vectors[:, at : at + 4], axis=1) - 1).max()
        for at in range(vectors.shape[1] - 3)
    ]
    starts: list[int] = []
    for at in np.argsort(errors, kind="stable"):
        if errors[at] < _UNIT and all(abs(at - other) >= 4 for other in starts):
            starts.append(at)
    return [slice(at, at + 4) for at in starts]
