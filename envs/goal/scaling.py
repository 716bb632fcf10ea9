"""Between an environment's own images and actions, and the learner's. Policies repeat these."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Frames = NDArray[np.uint8]

_CHANNELS = (1, 3, 4)
_LEAST_GREY_SIDE = 8
"""A narrower array of two axes is a table of numbers."""


def image_axes(shape: tuple[int, ...]) -> tuple[int, int] | None:
    """Return the axes of height and width, if this is a grey, RGB or RGBA image's shape."""
    if len(shape) == 2 and min(shape) >= _LEAST_GREY_SIDE:
        return 0, 1
    if len(shape) == 3 and min(shape) > 0:
        return (0, 1) if shape[2] in _CHANNELS else (1, 2) if shape[0] in _CHANNELS else None
    return None


def image_sides(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return an image's height and width."""
    return tuple(shape[axis] for axis in image_axes(shape) or ())


def as_rgb(image: NDArray[Any], white: float) -> Frames:
    """Return an image whose values run from 0 to `white` as bytes, [height, width, 3]."""
    if image.ndim == 2:
        image = image[..., None]
    elif image_axes(image.shape) == (1, 2):
        image = image.transpose(1, 2, 0)
    image = image[..., :3]
    if image.dtype != np.uint8:
        image = (image.astype(np.float32) * np.float32(255 / white) + 0.5).astype(np.uint8)
    return image.repeat(3, axis=2) if image.shape[2] == 1 else image


@functools.lru_cache(maxsize=64)
def resize_matrix(length: int, size: int) -> NDArray[np.float32]:
    """Return [size, length]: the share of each new pixel that each old one covers."""
    edges = np.linspace(0, length, size + 1)[:, None]
    pixels = np.arange(length)
    overlap = (np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)).clip(min=0)
    return (overlap / overlap.sum(axis=1, keepdims=True)).astype(np.float32)


def resize(images: Frames, size: int) -> Frames:
    """Return [..., height, width, 3] as [..., size, size, 3], by averaging over areas.

    Each channel becomes floor(R · image · Cᵀ + 0.501), with R and C from `resize_matrix`.
    """
    *batch, height, width, channels = images.shape
    if height == width == size:
        return images
    rows = _averaged(images.reshape(-1, height, width * channels), size)
    columns = (
        rows.reshape(-1, size, width, channels).swapaxes(1, 2).reshape(-1, width, size * channels)
    )
    small = _averaged(columns, size).reshape(*batch, size, size, channels).swapaxes(-3, -2)
    # Averages often fall on a half exactly. Past 0.5, every runtime rounds those alike.
    return (small + 0.501).astype(np.uint8, order="C")


def _averaged(lines: NDArray[Any], size: int) -> NDArray[np.float32]:
    """Return R · lines, [batch, size, …], from the few lines that each new one covers.

    A dense product would go to BLAS, whose threads wait for each other on a busy machine.
    """
    covered, shares = _bands(lines.shape[1], size)
    return np.asarray(np.einsum("sk,bskx->bsx", shares, lines[:, covered].astype(np.float32)))


@functools.cache
def _bands(length: int, size: int) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    matrix = resize_matrix(length, size)
    covered = np.argsort(matrix == 0, axis=1, kind="stable")[:, : (matrix > 0).sum(axis=1).max()]
    return covered, np.take_along_axis(matrix, covered, axis=1)


def inner_bounds(low: ArrayLike, high: ArrayLike) -> NDArray[np.float32]:
    """Return the widest low and high in float32 that lie within these."""
    exact = np.array([low, high], np.float64)
    near = exact.astype(np.float32)
    outside = np.array([near[0] < exact[0], near[1] > exact[1]])
    return np.where(outside, np.nextafter(near, near[::-1]), near)


def unscale_actions(actions: ArrayLike, low: ArrayLike, high: ArrayLike) -> NDArray[np.float32]:
    """Map actions from [low, high] to [-1, 1]. Those outside go to the nearest bound."""
    low, high = np.array([low, high], np.float64)
    shares = (np.clip(actions, low, high) - low) / np.where(high > low, high - low, 1.0)
    return np.asarray(2 * shares - 1, np.float32)


def scale_actions(actions: ArrayLike, low: ArrayLike, high: ArrayLike) -> NDArray[np.float32]:
    """Map actions from [-1, 1] to [low, high]. Bounds of ±1 leave every bit as it is."""
    low, high = inner_bounds(low, high)
    scaled = (high + low) / 2 + (high - low) / 2 * np.asarray(actions, np.float32)
    return np.clip(scaled, low, high)
