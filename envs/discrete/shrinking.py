"""Find out whether shrinking makes frames of different states look alike."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import pdist, squareform

from blockrl.envs.discrete.observations import ObservationSpec, Preprocessor

_MOST_FRAMES, _MOST_BYTES = 256, 1 << 28
_ALIKE, _APART = 1.3, 2.0
"""Multiples of the distance that noise alone puts between two frames."""
_MOST_COMPARED = 12


class Frames:
    """A sample of distinct frames at their full size, and a test for false nearest neighbours.

    No state is known, so a frame's nearest neighbours stand for the noise. Two frames have merged
    if they are that close once shrunk, but far apart at their full size. The distance between
    frames is the largest difference in any pixel, so that a small mark counts in a large frame.
    """

    def __init__(self, spec: ObservationSpec) -> None:
        self.whole = Preprocessor(spec, max(spec.shape, default=1))
        """Gives the frames that `add` takes: at their full size, with their channels last."""
        self._spec = replace(spec, shape=self.whole.shape, dtype=str(self.whole.dtype))
        self._frames: dict[bytes, NDArray[Any]] = {}
        self._noisy = True

    def __len__(self) -> int:
        return len(self._frames)

    def add(self, frame: NDArray[Any]) -> None:
        """Keep a frame, if it is new and there is room."""
        if (data := frame.tobytes()) in self._frames:
            self._noisy = False
        elif len(self) < min(_MOST_FRAMES, _MOST_BYTES // len(data)):
            self._frames[data] = np.frombuffer(data, frame.dtype).reshape(frame.shape)

    def merged(self, image_size: int) -> int:
        """Return how many of the frames look like a different one at this size."""
        if len(self) < 2 or image_size >= max(self.whole.shape[:2]):
            return 0
        shrink, frames = Preprocessor(self._spec, image_size), list(self._frames.values())
        small = np.stack([shrink(frame[None]).ravel() for frame in frames])
        gaps = squareform(pdist(small, "chebyshev"))
        np.fill_diagonal(gaps, np.inf)
        nearest = gaps.min(axis=1)
        if not self._noisy:
            return int((nearest == 0).sum())
        # A frame of a state that was seen once has no neighbour that differs by noise alone.
        radii, count = _ALIKE * np.minimum(nearest, np.median(nearest)), 0
        for frame, row, radius in zip(frames, gaps, radii, strict=True):
            alike = [other for other in np.argsort(row)[:_MOST_COMPARED] if row[other] <= radius]
            distances = [_distance(frame, frames[other]) for other in alike]
            count += bool(distances) and max(distances) > _APART * min(distances)
        return count

    def smallest_size(self, least: int, most: int) -> int | None:
        """Return the first image size that merges no frames, halving the blocks at each try."""
        side, size = max(self.whole.shape[:2]), least
        while self.merged(size):
            if size >= most:
                return None
            size = min(-(-side // max(-(-side // size) // 2, 1)), most)
        return size


def _distance(first: NDArray[Any], second: NDArray[Any]) -> float:
    return float((np.maximum(first, second) - np.minimum(first, second)).max())
