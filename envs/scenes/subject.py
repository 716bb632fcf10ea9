"""A scene's subject, the body that is scored, and how its `achieved_goal` follows from a pose."""

from dataclasses import dataclass

import mujoco
import numpy as np
from numpy.typing import NDArray

from blockrl.envs.common.errors import InputError, suggest
from blockrl.envs.scenes.play import STILL, Play
from blockrl.envs.scenes.simulation import Vector, point_bodies, point_names, pose_bodies, trees

_EXACT = 1e-5
_CLOSE = 0.05
"""A fit may leave this share of a number's deviation, as a noisy sensor does."""


@dataclass(frozen=True)
class Readout:
    """A vector as a linear function of the scene.

    vector = by_pose · pose + by_points · points.ravel() + offset, where each row reads either
    one number of the pose or one point.
    """

    by_pose: Vector
    by_points: Vector
    offset: Vector
    points: list[int]
    """Those that it reads, or that the numbers it reads carry."""

    def __call__(self, pose: Vector, places: Vector) -> Vector:
        """Return the vector, given a pose and its `points`."""
        return np.asarray(self.by_pose @ pose + self.by_points @ places.ravel() + self.offset)

    def lag(self, places: Vector, stale: Vector) -> Vector:
        """Return what a vector lacks that was read from stale points, for one state or many."""
        return np.asarray((places - stale).reshape(*places.shape[:-2], -1) @ self.by_points.T)


def named_point(model: mujoco.MjModel, play: Play, name: str) -> int:
    """Return the point of `env.body`. A body goes before a site or a geom of the same name."""
    names, moving = point_names(model), play.spread() > STILL
    matches = [index for index, other in enumerate(names) if other == name]
    if not matches:
        choices = {other for other, moves in zip(names, moving, strict=True) if other and moves}
        raise InputError(f"env.body: the scene has no {name!r}. {suggest(name, choices)}")
    point = min(matches, key=lambda index: not 0 <= index - model.nsite < model.nbody)
    if not moving[point]:
        raise InputError(
            f"env.body: {name!r} never moves under random actions. Choose from: "
            f"{', '.join(moving_bodies(model, play))}."
        )
    return point


def moving_bodies(model: mujoco.MjModel, play: Play) -> list[str]:
    """Return the names of the bodies that actions move."""
    travel = play.travel()[model.nsite : model.nsite + model.nbody]
    return [name for body in np.flatnonzero(travel > 1e-9) if (name := model.body(body).name)]


def fit_readout(
    model: mujoco.MjModel, play: Play, values: Vector, among: NDArray[np.bool_] | None = None
) -> Readout | None:
    """Return how `values`, a row a state of play, follow from the scene, if they do.

    Args:
        model: The scene.
        play: Its states.
        values: [states, numbers].
        among: The bodies that may be read. Left out: all.
    """
    allowed = (trees(model) > 0) & (True if among is None else among)
    numbers = np.flatnonzero(allowed[pose_bodies(model)])
    spots = np.flatnonzero(allowed[point_bodies(model)] & (play.spread() > STILL))
    # Numbers of the pose come first: they can be set, and need no inverse kinematics.
    features = [play.poses[:, [number]] for number in numbers]
    features += [play.observed_points[:, spot] for spot in spots]
    if not features:
        return None
    equal = np.array([_equal_columns(feature, values) for feature in features])
    owners = np.concatenate([pose_bodies(model)[numbers], point_bodies(model)[spots]])
    # A number that hardly varies equals many. It goes with the body that explains the most.
    explained = [(equal[owners == owner] >= 0).any(axis=0).sum() for owner in owners]
    order = np.argsort(np.negative(explained), kind="stable")

    by_pose = np.zeros((values.shape[1], play.poses.shape[1]))
    by_points = np.zeros((values.shape[1], *play.points.shape[1:]))
    offset, read = values.mean(axis=0), []
    for row, value in enumerate(values.T):
        same = [index for index in order if equal[index, row] >= 0]
        if same and (value.std() > _EXACT or explained[same[0]] > 1):
            best, offset[row] = same[0], 0
            weights = np.eye(features[best].shape[1])[equal[best, row]]
        elif value.std() <= _EXACT:
            continue
        else:
            fits = [_linear_fit(feature, value) for feature in features]
            best = int(np.argmin([max(error, _EXACT) for _, _, error in fits]))
            weights, offset[row], error = fits[best]
            if error > _CLOSE:
                return None
        if best < len(numbers):
            by_pose[row, numbers[best]] = weights[0]
            read.append(model.nsite + int(owners[best]))
        else:
            by_points[row, spots[best - len(numbers)]] = weights
            read.append(int(spots[best - len(numbers)]))
    if not read:
        return None
    return Readout(by_pose, by_points.reshape(len(offset), -1), offset, list(dict.fromkeys(read)))


def _equal_columns(feature: Vector, values: Vector) -> NDArray[np.int64]:
    """Return, for each column of `values`, a column of `feature` that equals it, or −1."""
    equal = np.abs(feature[:, :, None] - values[:, None]).max(axis=0) < _EXACT
    return np.where(equal.any(axis=0), equal.argmax(axis=0), -1)


def _linear_fit(feature: Vector, value: Vector) -> tuple[Vector, float, float]:
    """Return the weights, the offset, and the share of the value's deviation that is left."""
    mean = feature.mean(axis=0)
    weights = np.linalg.lstsq(feature - mean, value - value.mean(), rcond=1e-4)[0]
    offset = value.mean() - mean @ weights
    return weights, float(offset), float((feature @ weights + offset - value).std() / value.std())
