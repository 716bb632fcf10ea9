"""Distances between goal vectors that hold quaternions."""

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]

UNIT = 1e-4
"""How far a quaternion's length may be from 1."""


def unit_quadruples(vectors: Vector) -> list[slice]:
    """Return the runs of four columns whose length is always 1."""
    errors = [
        np.abs(np.linalg.norm(vectors[:, at : at + 4], axis=1) - 1).max()
        for at in range(vectors.shape[1] - 3)
    ]
    starts: list[int] = []
    for at in np.argsort(errors, kind="stable"):
        if errors[at] < UNIT and all(abs(at - other) >= 4 for other in starts):
            starts.append(at)
    return [slice(at, at + 4) for at in starts]


def distance_between(achieved: Vector, desired: Vector) -> float:
    """Return how far two flat goals lie apart, with any quaternion's part in radians."""
    quaternions = unit_quadruples(np.array([achieved, desired]))
    return float(np.linalg.norm(gaps_between(achieved, desired, quaternions)))


def gaps_between(achieved: Vector, desired: Vector, quaternions: list[slice]) -> Vector:
    """Return the difference, in which each quaternion's is the least rotation's angle."""
    gaps = achieved - desired
    for part in quaternions:
        # q and −q are one rotation. Unlike an arccosine, this is exact near zero.
        near, far = sorted(np.linalg.norm(achieved[part] + s * desired[part]) for s in (-1, 1))
        gaps[part] = 4 * np.arctan2(near, far), 0, 0, 0
    return gaps
