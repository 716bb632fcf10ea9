"""Between an environment's own images and actions, and the learner's. Policies repeat these."""

import functools

import numpy as np
from numpy.typing import ArrayLike, NDArray

from blockrl.envs.goal.contract import FRAME_SIZE, Frames


@functools.cache
def resize_matrix(length: int) -> NDArray[np.float32]:
    """Return [48, length]: the share of each new pixel that each old one covers."""
    edges = np.linspace(0, length, FRAME_SIZE + 1)[:, None]
    pixels = np.arange(length)
    overlap = (np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)).clip(min=0)
    return (overlap / overlap.sum(axis=1, keepdims=True)).astype(np.float32)


def resize(images: Frames) -> Frames:
    """Return [..., height, width, 3] as [..., 48, 48, 3], by averaging over areas.

    Each channel becomes floor(R · image · Cᵀ + 0.501), with R and C from `resize_matrix`.
    """
    *batch, height, width, channels = images.shape
    if height == width == FRAME_SIZE:
        return images
    rows = resize_matrix(height) @ images.reshape(*batch, height, width * channels)
    small = resize_matrix(width) @ rows.reshape(*batch, FRAME_SIZE, width, channels)
    # Averages often fall on a half exactly. Past 0.5, every runtime rounds those alike.
    return (small + 0.501).astype(np.uint8)


def scale_actions(actions: ArrayLike, low: ArrayLike, high: ArrayLike) -> NDArray[np.float32]:
    """Map actions from [-1, 1] to [low, high]. Bounds of ±1 leave every bit as it is."""
    low, high = np.asarray(low, np.float32), np.asarray(high, np.float32)
    scaled = (high + low) / 2 + (high - low) / 2 * np.asarray(actions, np.float32)
    return np.clip(scaled, low, high)
