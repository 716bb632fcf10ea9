"""Choose a camera that frames what moves. It casts rays, so every machine chooses alike."""

import itertools
import math

import mujoco
import numpy as np
from numpy.typing import NDArray

from blockrl.envs.scenes.settings import View
from blockrl.envs.scenes.simulation import Vector, place, points
from blockrl.envs.scenes.views.markers import GROUPS

FIELD_OF_VIEW = 45.0
TANGENT = math.tan(math.radians(FIELD_OF_VIEW / 2))
"""Half the picture's width, at a distance of 1."""

_AZIMUTHS = range(0, 360, 15)
_ELEVATIONS = (-90, -65, -50, -35, -20)


def choose_view(
    model: mujoco.MjModel,
    poses: Vector,
    subject: list[int],
    own: NDArray[np.bool_],
    framed: Vector,
    radius: float,
    given: View,
) -> View:
    """Return `given`, with whatever it leaves out chosen.

    The best direction is that from which the subject is least often hidden, and each
    axis along which it moves spans the most pixels. Motion in a plane is thus seen from above,
    and motion in space from a corner.

    Args:
        model: The scene as it is drawn, with no markers.
        poses: Starts, goals and states of play, in which the thing should show.
        subject: Its points.
        own: The bodies that it is part of, which do not count as hiding it.
        framed: Places that must be in the picture, [places, 3].
        radius: The room to leave around each.
        given: What the user has set.
    """
    azimuths = _AZIMUTHS if given.azimuth is None else [given.azimuth]
    elevations = _ELEVATIONS if given.elevation is None else [given.elevation]
    directions = list(itertools.product(azimuths, elevations))
    axes = np.array([_axes(*direction) for direction in directions])
    fits = [_fit(own_axes, framed, radius, given) for own_axes in axes]
    distances = np.array([distance for _, distance in fits])
    eyes = np.array([lookat for lookat, _ in fits]) - distances[:, None] * axes[:, 2]

    data, seen, places = mujoco.MjData(model), [], []
    for pose in poses:
        place(model, data, pose)
        places.append(points(data)[subject].mean(axis=0))
        seen.append([_sees(model, data, eye, places[-1], own) for eye in eyes])
    spread = np.subtract(*np.quantile(places, (0.9, 0.1), axis=0)) + radius / 10
    foreshortening = np.linalg.norm(axes[:, :2], axis=1).clip(min=0.05)
    spans = (foreshortening ** (spread / spread.max())).prod(axis=1) / distances
    best = int(np.argmax(np.round(np.mean(seen, axis=0) ** 2 * spans / spans.max(), 6)))
    (azimuth, elevation), (lookat, distance) = directions[best], fits[best]
    x, y, z = (round(float(value), 4) for value in lookat)
    chosen = View(
        lookat=(x, y, z), distance=round(distance, 4), azimuth=azimuth, elevation=elevation
    )
    return chosen.model_copy(update=given.model_dump(exclude_none=True))


def _axes(azimuth: float, elevation: float) -> Vector:
    """Return the rows right, up and forward of MuJoCo's free camera."""
    turn, tilt = math.radians(azimuth), math.radians(elevation)
    forward = np.array([math.cos(turn), math.sin(turn), math.tan(tilt)]) * math.cos(tilt)
    right = np.array([math.sin(turn), -math.cos(turn), 0])
    return np.stack([right, np.cross(right, forward), forward])


def _fit(axes: Vector, framed: Vector, radius: float, given: View) -> tuple[Vector, float]:
    """Return the point to look at, and the least distance from which all places show."""
    local = framed @ axes.T
    if given.lookat is None:
        # The picture's edges are planes through the eye, and each touches the outermost place.
        reach = TANGENT * local[:, 2:] - radius
        sideways = ((local[:, :2] - reach).max(axis=0) + (local[:, :2] + reach).min(axis=0)) / 2
        lookat = np.append(sideways, np.median(local[:, 2])) @ axes
    else:
        lookat = np.array(given.lookat)
    local -= lookat @ axes.T
    least = ((np.abs(local[:, :2]).max(axis=1) + radius) / TANGENT - local[:, 2]).max()
    return lookat, given.distance or float(least)


def _sees(
    model: mujoco.MjModel, data: mujoco.MjData, eye: Vector, spot: Vector, own: NDArray[np.bool_]
) -> bool:
    hit = np.zeros(1, np.int32)
    share = mujoco.mj_ray(model, data, eye, spot - eye, GROUPS, True, -1, hit)
    return not 0 <= share < 1 or bool(own[model.geom_bodyid[hit[0]]])
