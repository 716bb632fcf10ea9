"""Adam (Kingma and Ba, 2015) on flat weights, after clipping the gradient's norm."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from blockrl.algorithms.discrete.perceptrons import Array, as_array, library

FLUSH_EVERY = 128
_FIRST, _SECOND = 0.9, 0.999
_EPSILON = 1e-8
_UNCLIPPED = 1e30


class FlatAdam:
    """One tensor of weights, with its gradient and its moments."""

    def __init__(self, weights: Tensor, learning_rate: float, max_norm: float | None) -> None:
        self.weights = weights
        self.gradient = torch.zeros_like(weights)
        self.moments = weights.new_zeros(2, len(weights))
        self.max_norm = min(max_norm or _UNCLIPPED, _UNCLIPPED)
        self._arrays = [as_array(part) for part in (weights, self.gradient, *self.moments)]
        self._max_norm = as_array(weights.new_tensor(self.max_norm))
        self._learning_rate = learning_rate
        self._steps = 0

    def step(self) -> None:
        """Move `weights` against `gradient`, which this overwrites."""
        adam_step(self._arrays, self._max_norm, *self.advance(1)[0].tolist())
        if self._steps % FLUSH_EVERY == 0:
            self.flush()

    def advance(self, steps: int) -> NDArray[np.float64]:
        """Count so many steps as taken, and return each one's `floor` and `size`, [steps, 2]."""
        counts = self._steps + np.arange(1, steps + 1)
        self._steps += steps
        mean_scale = (1 - _FIRST) / (1 - _FIRST**counts)
        root_scale = np.sqrt((1 - _SECOND) / (1 - _SECOND**counts))
        return np.stack([_EPSILON / root_scale, self._learning_rate * mean_scale / root_scale], 1)

    def flush(self) -> None:
        """Zero a dead unit's moments before they decay into subnormal numbers, which are slow."""
        self.moments.mul_(self.moments.abs() > 1e-30)

    def state_dict(self) -> dict[str, Any]:
        """Return the weights and the moments."""
        return {"weights": self.weights, "moments": self.moments, "steps": self._steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take over a saved state, in place."""
        self.weights.copy_(state["weights"])
        self.moments.copy_(state["moments"])
        self._steps = int(state["steps"])


def adam_step(arrays: Sequence[Array], max_norm: Array, floor: Array, size: Array) -> None:
    """Update the weights, given them, the gradient and both moments. Each may have a row a trial.

    The moments are kept as plain discounted sums, and `floor` and `size` hold their scales.
    """
    weights, gradient, mean, square = arrays
    xp = library(weights)
    norm = xp.sqrt(gradient[..., None, :] @ gradient[..., None])[..., 0]
    gradient *= max_norm / xp.maximum(norm, max_norm)
    mean *= _FIRST
    mean += gradient
    gradient *= gradient
    square *= _SECOND
    square += gradient
    change = xp.sqrt(square, out=gradient)
    change += floor
    xp.divide(mean, change, out=change)
    change *= size
    weights -= change
