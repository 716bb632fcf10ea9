"""The MuJoCo model and data inside an environment, and poses of them."""

import contextlib
import itertools
import operator
from collections import deque
from collections.abc import Iterator
from typing import Any, Self

import gymnasium
import mujoco
import numpy as np
from numpy.typing import NDArray

from blockrl.envs.common import adapter
from blockrl.envs.common.errors import InputError

Vector = NDArray[np.float64]
Pose = Vector
"""All that a picture depends on: `qpos`, then the mocap bodies' positions and quaternions."""

_DEEPEST = 3
_UNSTABLE = [
    int(warning)
    for warning in (
        mujoco.mjtWarning.mjWARN_BADQPOS,
        mujoco.mjtWarning.mjWARN_BADQVEL,
        mujoco.mjtWarning.mjWARN_BADQACC,
    )
]
_SCALAR_JOINTS = (int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE))
_ON_A_JOINT = (int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT))


class Simulation:
    """An environment's own model and data. They are looked up at each use: some are replaced."""

    def __init__(self, env: gymnasium.Env[Any, Any], model: str, data: str) -> None:
        self._env = env
        self._scratch: mujoco.MjData | None = None
        self._model, self._data = operator.attrgetter(model), operator.attrgetter(data)

    @classmethod
    def find(cls, env: gymnasium.Env[Any, Any]) -> Self | None:
        """Return the simulation, if the environment, a part of it or a wrapper holds one."""
        found: dict[type, str] = {}
        for path, value in itertools.chain(_attributes(env.unwrapped, "unwrapped."), _offered(env)):
            found.setdefault(type(value), path)
            if mujoco.MjModel in found and mujoco.MjData in found:
                return cls(env, found[mujoco.MjModel], found[mujoco.MjData])
        return None

    @property
    def model(self) -> mujoco.MjModel:
        """The model, which the environment may change at a reset."""
        return self._model(self._env)

    @property
    def data(self) -> mujoco.MjData:
        """The state."""
        return self._data(self._env)

    def pose(self) -> Pose:
        """Return the current pose."""
        data = self.data
        return np.concatenate([data.qpos, data.mocap_pos.ravel(), data.mocap_quat.ravel()])

    def points(self) -> Vector:
        """Return the current `points`. Those in `data` are as old as its last `mj_forward`."""
        self._scratch = self._scratch or mujoco.MjData(self.model)
        place(self.model, self._scratch, self.pose())
        return points(self._scratch)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        """Step the environment. Raise `InputError` if MuJoCo had to reset a state that diverged."""
        result = adapter.step(self._env, action)
        if self.data.warning.number[_UNSTABLE].any() or not np.isfinite(self.data.qpos).all():
            raise InputError(
                "env: the simulation is unstable, so MuJoCo reset it in the middle of an episode. "
                'In the model\'s file or from a wrapper, set its integrator to "implicitfast", or '
                "lower its timestep or its actuators' gains."
            )
        return result


def _offered(layer: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each wrapper's `model` and `data`, which may be properties."""
    for name in ("model", "data"):
        with contextlib.suppress(AttributeError, ValueError):
            yield prefix + name, getattr(layer, name)
    if isinstance(layer, gymnasium.Wrapper):
        yield from _offered(layer.env, f"{prefix}env.")


def _attributes(owner: object, root: str) -> Iterator[tuple[str, Any]]:
    """Yield dotted attributes, the shallowest first, and among those `model` and `data`."""
    queue = deque([("", owner)])
    while queue:
        prefix, holder = queue.popleft()
        values = getattr(holder, "__dict__", {})
        for name in sorted(values, key=lambda name: name.lstrip("_") not in ("model", "data")):
            yield root + prefix + name, values[name]
            if prefix.count(".") + 1 < _DEEPEST and not isinstance(values[name], type):
                queue.append((f"{prefix}{name}.", values[name]))


def place(model: mujoco.MjModel, data: mujoco.MjData, pose: Pose) -> None:
    """Put `data` in a pose, as far as the positions of bodies, sites and geoms."""
    positions = model.nq + 3 * model.nmocap
    data.qpos[:] = pose[: model.nq]
    data.mocap_pos[:] = pose[model.nq : positions].reshape(-1, 3)
    data.mocap_quat[:] = pose[positions:].reshape(-1, 4)
    mujoco.mj_kinematics(model, data)


def points(data: mujoco.MjData) -> Vector:
    """Return the position of every site, body and geom, in that order, [points, 3]."""
    return np.concatenate([data.site_xpos, data.xpos, data.geom_xpos])


def point_bodies(model: mujoco.MjModel) -> NDArray[np.int32]:
    """Return the body that carries each of `points`."""
    return np.concatenate([model.site_bodyid, np.arange(model.nbody), model.geom_bodyid])


def point_names(model: mujoco.MjModel) -> list[str]:
    """Return the name of each of `points`. Many are empty."""
    kinds = ((model.site, model.nsite), (model.body, model.nbody), (model.geom, model.ngeom))
    return [kind(index).name for kind, count in kinds for index in range(count)]


def pose_bodies(model: mujoco.MjModel) -> NDArray[np.int32]:
    """Return the body that each number of a pose moves."""
    widths = np.diff(model.jnt_qposadr, append=model.nq)
    mocap = np.flatnonzero(model.body_mocapid >= 0)
    return np.concatenate([model.jnt_bodyid.repeat(widths), mocap.repeat(3), mocap.repeat(4)])


def descendants(
    model: mujoco.MjModel, bodies: NDArray[np.integer] | list[int]
) -> NDArray[np.bool_]:
    """Return, for every body, whether it is one of `bodies` or hangs from one."""
    below = np.isin(np.arange(model.nbody), bodies)
    for body in range(1, model.nbody):  # A parent comes before its children.
        below[body] |= below[model.body_parentid[body]]
    return below


def trees(model: mujoco.MjModel) -> NDArray[np.int32]:
    """Return, for every body, the highest one above it that can move, or 0 if it is scenery."""
    tops = np.zeros(model.nbody, np.int32)
    for body in range(1, model.nbody):
        moves = model.body_jntnum[body] > 0 or model.body_mocapid[body] >= 0
        tops[body] = tops[model.body_parentid[body]] or body * moves
    return tops


def scalar_joints(model: mujoco.MjModel) -> NDArray[np.int64]:
    """Return the hinges and slides."""
    return np.flatnonzero(np.isin(model.jnt_type, _SCALAR_JOINTS))


def robot_joints(model: mujoco.MjModel) -> NDArray[np.int64]:
    """Return the hinges and slides of whatever has an actuator, or is welded to a mocap body."""
    actuated = model.actuator_trnid[np.isin(model.actuator_trntype, _ON_A_JOINT), 0]
    welds = (model.eq_type == int(mujoco.mjtEq.mjEQ_WELD)) & (
        model.eq_objtype == int(mujoco.mjtObj.mjOBJ_BODY)
    )
    pairs = np.stack([model.eq_obj1id[welds], model.eq_obj2id[welds]], axis=1)
    led = pairs[(model.body_mocapid[pairs] >= 0).any(axis=1)].ravel()
    tree, joints = trees(model), scalar_joints(model)
    driven = tree[np.concatenate([model.jnt_bodyid[actuated], led])]
    return joints[np.isin(tree[model.jnt_bodyid[joints]], driven)]
