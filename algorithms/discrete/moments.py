"""The mean and spread of all observations so far, entry by entry."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockrl.envs.discrete.contract import Values

_ROWS_AT_ONCE = 256
# No entry is stretched more than this many times the typical one. Pixels and categories share a
# unit; a vector's entries may not.
_MOST_STRETCH = {"image": 1.0, "categories": 1.0, "vector": 100.0}


class Moments:
    """Running sums in float64. Adding data never makes a float copy of all of it."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.count = 0
        self._sums = np.zeros((2, *shape))

    def add(self, *batches: NDArray[Any]) -> None:
        """Count in batches of observations."""
        for batch in batches:
            self.count += len(batch)
            for first in range(0, len(batch), _ROWS_AT_ONCE):
                part = batch[first : first + _ROWS_AT_ONCE].astype(np.float64)
                self._sums += part.sum(axis=0), np.square(part).sum(axis=0)

    def mean_and_deviation(self, kind: str) -> tuple[Values, Values]:
        """Return what to subtract from observations of this kind, and what to divide them by."""
        mean, square = self._sums / self.count
        # What lies below the rounding of float32 is no variation.
        variance = np.where(square - mean**2 > 1e-12 * square, square - mean**2, 0)
        typical = np.sqrt(variance.mean()) or 1.0
        return mean, np.maximum(np.sqrt(variance), typical / _MOST_STRETCH[kind])

    def root_mean_square(self) -> float:
        """Return that of all entries."""
        return float(np.sqrt(self._sums[1].mean() / self.count))

    def state_dict(self) -> dict[str, Any]:
        """Return the sums."""
        return {"count": self.count, "sums": self._sums}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take over saved sums."""
        self.count, self._sums = state["count"], np.array(state["sums"])
