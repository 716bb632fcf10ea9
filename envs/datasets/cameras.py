"""Refuse logs whose camera shows nothing, or does not stay where it is."""

import itertools
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from blockrl.envs.common.errors import InputError
from blockrl.envs.common.findings import Finding
from blockrl.envs.datasets.logs import Logs
from blockrl.envs.goal.scaling import resize

Grey = NDArray[np.float32]

_SIDE, _TILES, _REACH = 48, 4, 8
"""Pictures are compared at this side, in so many tiles a side, at shifts up to so many pixels."""
_CLIP, _MOST_CLIPS = 25, 2000
"""The median of a clip of so many steps hides most of what moves."""
_FEWEST_CLIPS = 8
"""Of the steadiest part of the logs, which shows the scenery."""
_VISIBLE = 4.0
"""Grey levels."""
_LEAST_STILL = 0.3
_BLACK = 16
"""What 12 bits reach in a file of 16, of 255."""


def check_cameras(logs: Logs) -> list[Finding]:
    """Decode every frame of the logs, and raise `InputError` for a camera that is of no use."""
    length = max(_CLIP, sum(logs.dataset.lengths) // _MOST_CLIPS)
    size, clips, episodes = logs.task_spec.layout.size, [], []
    brightest, findings = np.zeros(len(logs.cameras)), []
    for piece in logs.pieces():
        views = logs.read(piece).frames.reshape(piece.steps + 1, -1, size, size, 3)
        brightest = np.maximum(brightest, views.max((0, 2, 3, 4)))
        for clip in np.array_split(views, max(len(views) // length, 1)):
            grey = resize(clip[:: -(-len(clip) // 5)], _SIDE).mean(-1)
            clips.append(np.median(grey, axis=0).astype(np.uint8))
            episodes.append(logs.dataset.numbers[piece.episode])
    for name, level, medians in zip(logs.cameras, brightest, np.stack(clips, 1), strict=True):
        if level <= _BLACK:
            raise InputError(
                f"data.path: the frames of {name!r} are black: none is brighter than {level:g} of "
                "255. Scale them to the range that the dataset declares, or name another camera "
                "in data.cameras."
            )
        parts = np.array_split(medians, np.clip(len(medians) // _FEWEST_CLIPS, 1, 4))
        reference, scenery = max(map(_scenery, parts), key=lambda found: found[1].sum())
        if scenery.mean() < _LEAST_STILL:
            text = f"Only {scenery.mean():.0%} of the picture of {name!r} stays still."
            findings.append(Finding("warning", text, "Name a fixed camera in data.cameras."))
        elif moved := _displaced(medians, np.array(episodes), reference, scenery):
            raise InputError(
                f"data.path: the camera {name!r} moved during the recording, or its scenery "
                "changed, so the robot cannot be told from the scenery. Set "
                f"data.skip={_ranges(moved, logs.data.skip)} to leave out the episodes with "
                "another view. Train on those afterwards, with --from."
            )
    return findings


def _displaced(
    clips: NDArray[np.uint8], episodes: NDArray[np.int64], reference: Grey, scenery: NDArray[Any]
) -> list[int]:
    """Return the episodes with a clip that has another view of the reference's scenery."""
    pictures, texture = (_exposed(clip, reference) for clip in clips), _spread(reference, scenery)
    shifted, unlike = np.array([_compare(at, reference, scenery, texture) for at in pictures]).T
    # A large arm that lingers can pass for shifted scenery, but a knock outlasts a clip.
    pairs = np.pad(shifted[1:] & shifted[:-1], 1)
    shifted = pairs[1:] | pairs[:-1]
    # Someone may stand in front of the camera for a moment.
    lasting = np.bincount(episodes, unlike) >= np.bincount(episodes).clip(min=2)
    if (moved := shifted | lasting[episodes]).any():
        # A clip in which the robot hides the change goes with the nearer view.
        views = (np.median(clips[moved], axis=0), reference)
        other, own = (np.abs(clips - view).mean((1, 2)) for view in views)
        moved |= other < own
    return sorted(set(episodes[moved].tolist()))


def _scenery(clips: NDArray[np.uint8]) -> tuple[Grey, NDArray[np.bool_]]:
    """Return the median picture, and its pixels that most of the clips show."""
    median = np.median(clips, axis=0).astype(np.float32)
    agree = [np.abs(_exposed(clip, median) - median) < 2 * _VISIBLE for clip in clips]
    return median, np.mean(agree, axis=0) > 0.7


def _compare(
    clip: Grey, reference: Grey, scenery: NDArray[Any], texture: Grey
) -> tuple[bool, bool]:
    """Return whether the scenery has shifted, and whether it is gone altogether.

    A tile has shifted if it matches far better elsewhere. One object covers too few tiles.
    """
    in_place, textured = _spread(clip - reference, scenery), texture > _VISIBLE
    changed = textured & (in_place > _VISIBLE)
    if changed.sum() < _TILES:
        return False, False
    gone = (changed & (in_place > 0.8 * texture)).sum() >= max(2 * _TILES, 0.75 * textured.sum())
    shifts = sliding_window_view(np.pad(clip, _REACH, mode="edge"), clip.shape)
    moved = changed & (
        2 * _spread(shifts - reference, scenery).min((0, 1)) < np.minimum(in_place, texture)
    )
    stayed = textured & ~moved & (4 * in_place < texture)
    spread_out = max(moved.any(0).sum(), moved.any(1).sum()) > 2
    return bool(spread_out and moved.sum() >= max(_TILES, 2 * stayed.sum())), bool(gone)


def _exposed(clip: NDArray[Any], reference: Grey) -> Grey:
    """Return a clip's picture at the reference's exposure."""
    picture = clip.astype(np.float32)
    return picture * np.float32(np.median((reference + 8) / (picture + 8)))


def _spread(pictures: Grey, mask: NDArray[Any]) -> Grey:
    """Return the standard deviation of the masked pixels in each tile, [..., tiles, tiles]."""
    tiles = np.eye(_TILES, dtype=np.float32).repeat(_SIDE // _TILES, axis=1)
    counts = tiles @ mask @ tiles.T
    mean, square = (
        tiles @ (part * mask) @ tiles.T / counts.clip(1) for part in (pictures, pictures**2)
    )
    spread: Grey = np.sqrt((square - mean**2).clip(0))
    return spread


def _ranges(numbers: list[int], earlier: str) -> str:
    """Return rising numbers as `data.skip` lists them, after those that it already has."""
    runs = (list(run) for _, run in itertools.groupby(enumerate(numbers), lambda at: at[1] - at[0]))
    parts = ("-".join(dict.fromkeys((str(run[0][1]), str(run[-1][1])))) for run in runs)
    return ",".join(filter(None, [earlier, *parts]))
