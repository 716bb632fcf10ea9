"""The pixels of a domain: plain colours, photographs, pans across them, and textures."""

import functools
from collections.abc import Callable
from importlib import resources
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from blockrl.envs.domains.user_pictures import Frames, read_frames, read_picture

Source = str | Path
"""A bundled picture's name, or a user's file or folder."""

TEXTURE_SIZE = 128
_PAN_FRAMES = 240
_COLOURS = {
    "cyan": (0, 255, 255),
    "yellow": (255, 255, 0),
    "magenta": (255, 0, 255),
    "grey": (128, 128, 128),
}
Pattern = NDArray[np.float64]
Colour = tuple[int, int, int]


def background(source: Source, size: int) -> Frames:
    """Return a loop of frames, [frames, size, size, 3]. A still picture is a loop of one."""
    if isinstance(source, Path):
        return read_frames(source, size)
    return _bundled_background(source, size)


def texture(source: Source) -> Frames:
    """Return a surface's picture, [128, 128, 3]."""
    if isinstance(source, Path):
        return read_picture(source, TEXTURE_SIZE)
    return _bundled_texture(source)


@functools.cache
def _bundled_background(name: str, size: int) -> Frames:
    if name in _COLOURS:
        return np.full((1, size, size, 3), _COLOURS[name], np.uint8)
    photograph = _photograph(name.removeprefix("moving ")).convert("RGB")
    windows = _pan(photograph.width) if name.startswith("moving ") else [None]
    sides = (size, size)
    return np.array([photograph.resize(sides, Image.Resampling.BILINEAR, box) for box in windows])


def _pan(size: int) -> list[tuple[float, float, float, float]]:
    """Return windows of half a picture's width along a closed curve, about a pixel apart."""
    turn = np.linspace(0, 2 * np.pi, _PAN_FRAMES, endpoint=False)
    lefts, tops = size / 4 * (1 + np.sin([2 * turn, turn]))
    return [(x, y, x + size / 2, y + size / 2) for x, y in zip(lefts, tops, strict=True)]


def _photograph(name: str) -> Image.Image:
    with (resources.files(__package__) / "pictures" / f"{name}.png").open("rb") as file:
        return Image.open(file).copy()


@functools.cache
def _bundled_texture(name: str) -> Frames:
    draw, dark, light = _TEXTURES[name]
    pattern = draw()
    low, high = np.percentile(pattern, (2, 98))
    share = ((pattern - low) / (high - low)).clip(0, 1)[..., None]
    return np.rint((1 - share) * dark + share * light).astype(np.uint8)


def _noise(seed: int, rows: int, columns: int) -> Pattern:
    """Return smooth noise in about [0, 1]. NumPy never changes RandomState's stream."""
    knots = Image.fromarray(np.random.RandomState(seed).rand(rows, columns).astype(np.float32))
    return np.asarray(knots.resize((TEXTURE_SIZE, TEXTURE_SIZE), Image.Resampling.BICUBIC), float)


def _grey(name: str) -> Pattern:
    return np.asarray(_photograph(name), float)


_Y, _X = np.mgrid[:TEXTURE_SIZE, :TEXTURE_SIZE] / TEXTURE_SIZE
_TEXTURES: dict[str, tuple[Callable[[], Pattern], Colour, Colour]] = {
    "oak": (lambda: _noise(0, 28, 3), (165, 115, 60), (225, 185, 125)),
    "slate": (lambda: _noise(1, 7, 7) + _noise(2, 24, 24) / 2, (45, 52, 62), (105, 115, 128)),
    "marble": (
        lambda: np.abs(np.sin(9 * (_X + _Y) + 5 * _noise(3, 6, 6))) ** 0.5,
        (150, 150, 160),
        (240, 238, 232),
    ),
    "cork": (lambda: _noise(4, 32, 32), (115, 80, 50), (205, 165, 115)),
    "denim": (
        lambda: np.sin(50 * (_X - _Y)) + 2 * _noise(5, 9, 9),
        (85, 110, 130),
        (150, 175, 190),
    ),
    "walnut": (lambda: _noise(6, 3, 32), (60, 35, 22), (135, 90, 55)),
    "tiles": (
        lambda: (np.floor(10 * _X) + np.floor(10 * _Y)) % 2,
        (110, 135, 130),
        (225, 220, 195),
    ),
    "brick": (lambda: _grey("brick"), (140, 85, 65), (215, 200, 180)),
    "grass": (lambda: _grey("grass"), (45, 60, 25), (150, 160, 85)),
    "gravel": (lambda: _grey("gravel"), (70, 65, 60), (200, 192, 180)),
}
