"""Give a picture a domain's scenery: by its segmentation, or else by what stays still."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blockrl.envs.domains.pixels import background, texture
from blockrl.envs.goal.scaling import Frames, resize
from blockrl.envs.scenes.views.domains import SceneAppearance

MOVING, BACKGROUND, TABLE = 0, 1, 2
"""A segmentation's labels. Larger ones are other surfaces."""

_SAME, _OTHER = 6, 36
"""A pixel is wholly scenery up to the first gap from the still picture, and not at all from the
second. What lies between, such as an edge or a pane of glass, is blended."""


class Picture(NamedTuple):
    """What an environment drew. It is square."""

    image: Frames
    labels: NDArray[np.integer[Any]] | None


def still_picture(pictures: Sequence[Picture]) -> NDArray[np.float32]:
    """Return what each pixel shows most of the time."""
    return np.median([picture.image for picture in pictures], axis=0).astype(np.float32)


def scenery_share(image: Frames, still: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return how much of each pixel is scenery, [side, side, 1]."""
    gaps = np.abs(image - still).max(axis=-1, keepdims=True)
    return np.asarray(((_OTHER - gaps) / (_OTHER - _SAME)).clip(0, 1), np.float32)


def paint(
    picture: Picture, still: NDArray[np.float32] | None, look: SceneAppearance, time: int, size: int
) -> Frames:
    """Return the frame that a domain makes of a picture. A moving background is at `time`."""
    if look.background is None:
        return resize(picture.image, size)
    side, pixels = len(picture.image), picture.image.astype(np.float32)
    backdrops = background(look.background, side)
    backdrop = backdrops[time % len(backdrops)]
    if picture.labels is None:
        assert still is not None
        pixels += scenery_share(picture.image, still) * (backdrop - still)
    else:
        for label in np.unique(picture.labels[picture.labels != MOVING]):
            other = look.others[label % len(look.others)]
            source = {BACKGROUND: None, TABLE: look.table}.get(label, other)
            cover = backdrop if source is None else sampled(texture(source), side)
            np.copyto(pixels, cover, where=(picture.labels == label)[..., None])
    return resize(
        (pixels * np.array(look.light, np.float32) + 0.5).clip(0, 255).astype(np.uint8), size
    )


def sampled(array: NDArray[Any], side: int) -> NDArray[Any]:
    """Return the nearest entries on a square grid."""
    rows, columns = (((np.arange(side) + 0.5) * n / side).astype(int) for n in array.shape[:2])
    return array[rows[:, None], columns]
