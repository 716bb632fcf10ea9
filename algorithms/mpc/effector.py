"""Find the numbers of a state that move the object: the position of a hand, say."""

from typing import NamedTuple

import torch
from torch import Tensor

_FEWEST = 8
_NEARER = 0.6


class Effector(NamedTuple):
    """Where it is in a state, and how near it is when the object begins to move."""

    start: int
    contact: float


def find_effector(readings: Tensor, positions: Tensor, onsets: Tensor) -> Effector | None:
    """Return the run of readings that is far nearer the object than usual when that starts to move.

    Args:
        readings: [steps, numbers].
        positions: The object's, [steps, axes].
        onsets: The steps in which it begins to move.
    """
    if onsets.sum() < _FEWEST or readings.shape[1] < positions.shape[1]:
        return None
    runs = readings.unfold(1, positions.shape[1], 1)
    distances = torch.linalg.vector_norm(runs - positions[:, None], dim=-1).cpu()
    at_onset, usual = distances[onsets.cpu()].quantile(0.75, dim=0), distances.quantile(0.75, dim=0)
    # The object's own position, and whatever is fixed to it, are always equally near.
    ratios = (at_onset + 1e-5) / (usual + 1e-5)
    start = int(ratios.argmin())
    return Effector(start, float(at_onset[start])) if ratios[start] < _NEARER else None
