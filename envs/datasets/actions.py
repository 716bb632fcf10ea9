"""From recorded actions to offsets and bounds that no accident in the recording has set."""

import math
import re

import numpy as np
from numpy.typing import NDArray

from blockrl.envs.common.errors import InputError

Rows = NDArray[np.float32]
"""[steps, axes]."""

_PERIODS = (2 * math.pi, 360, *(2**bits for bits in range(10, 21)))
"""A full turn in radians, degrees and encoder ticks."""
_FEW_VALUES = 16
"""An axis with no more values than this is a switch, and no angle."""
_GAP, _TAIL = 4, 0.05
"""A glitch is so many times larger than the next smaller action, within this top share."""
_WIDER = 2
"""Or so many times larger than all that two episodes in three reach."""
_RECURS = 3
"""Episodes that must make a deliberate move, for it to set a bound however large it is."""
_HELD, _SWITCH = 5, 2.1
"""The steps for which a switch is held at least, and its most travel, from -1 to 1."""
_FEWEST_PARTS, _SHORTEST_PART = 8, 50
_SAMPLED = 5000


def matching_columns(actions: list[str], vector: list[str], axes: int, width: int) -> list[int]:
    """Return the column of a vector for each action axis: by declared names, or else in order."""
    for own, other in ((actions, vector), (_stems(actions), _stems(vector))):
        if own and len(set(own) & set(other)) == axes:
            return [other.index(name) for name in own]
    shared = {name: at for at, name in enumerate(actions) if name in vector}
    if width != axes or any(vector.index(name) != at for name, at in shared.items()):
        raise InputError(
            f"data.relative_to: the vector has {vector or f'{width} numbers'}, and an action has "
            f"{actions or axes}. Name the vector that has a reading for each action axis."
        )
    return list(range(axes))


def offsets(targets: Rows, readings: Rows) -> Rows:
    """Return targets less readings, the short way round on axes whose angle wraps."""
    if np.array_equal(targets, readings):
        raise InputError(
            "data.relative_to: the actions equal this vector at every step, so every offset is 0. "
            "Record the commanded positions as the actions, or else each next reading."
        )
    found = np.stack([_unwrapped(*pair) for pair in zip(targets.T, readings.T, strict=True)], 1)
    every = -(-len(found) // _SAMPLED)
    _refuse_swapped(targets[::every], readings[::every], found[::every])
    return found


def bounds(actions: Rows, lengths: NDArray[np.int64], targets: Rows | None) -> NDArray[np.float64]:
    """Return the low and the high of the actions that are no glitch, [2, axes].

    Where they lie about 0 they are made symmetric, so that scaled actions still sum to the motion.

    Args:
        actions: Of all episodes.
        lengths: Each episode's steps.
        targets: If the actions are offsets, the positions that they were taken from.
    """
    episodes, extremes = np.arange(len(lengths)).repeat(lengths), []
    if np.count_nonzero(lengths) < _FEWEST_PARTS:  # Equal parts then stand in for episodes.
        parts = min(_FEWEST_PARTS, -(-len(actions) // _SHORTEST_PART))
        episodes = np.arange(len(actions)) * parts // len(actions)
    for axis, values in enumerate(actions.T.astype(np.float64)):
        sizes = np.abs(values - np.median(values))
        limit = _usual_limit(sizes, episodes)
        commands = None if targets is None else targets[:, axis]
        limit = max(limit, _deliberate_limit(values, sizes, limit, episodes, commands))
        extremes.append((values[sizes <= limit].min(), values[sizes <= limit].max()))
    low, high = np.array(extremes).T
    widest = np.maximum(-low, high)
    # Positions may lie mostly on one side, and the robot must not be sent as far to the other.
    signed = np.minimum(-low, high) > (widest / 2 if targets is None else 0)
    return np.array([np.where(signed, -widest, low), np.where(signed, widest, high)])


def _stems(names: list[str]) -> list[str]:
    """Drop the words that all names share, as in `leader_elbow.pos`."""
    words = [re.findall(r"[^\W_]+", name.casefold()) for name in names]
    shared = {word for own in words for word in own if all(word in other for other in words)}
    return [" ".join(word for word in own if word not in shared) for own in words]


def _unwrapped(targets: Rows, readings: Rows) -> Rows:
    """A period fits if nearly all offsets lie close to its multiples, and the angle spans it."""
    raw = targets.astype(np.float64) - readings
    narrow, wide = sorted(float(np.ptp(values)) for values in (targets, readings))
    if min(len(np.unique(targets)), len(np.unique(readings))) > _FEW_VALUES:
        # In other units, both series run from one end of the turn to the other.
        for period in (*_PERIODS, *[wide] * (narrow > 0.9 * wide)):
            turns = np.round(raw / period)
            near = np.abs(raw - turns * period) < period / 8
            wraps = near & (turns != 0)
            spans = narrow <= 1.01 * period and (narrow > 0.75 * period or wraps.mean() > _TAIL)
            if spans and wraps.any() and near.mean() > 0.99:
                return (raw - wraps * turns * period).astype(np.float32)
    return raw.astype(np.float32)


def _refuse_swapped(targets: Rows, readings: Rows, found: Rows) -> None:
    """Raise if some action axes lie far closer to each other's readings than to their own."""
    gaps = np.median(np.abs(targets[:, :, None] - readings[:, None]), axis=0)
    closer = gaps.min(1) < np.median(np.abs(found), axis=0) / 2
    nearest = {int(axis): int(gaps[axis].argmin()) for axis in np.flatnonzero(closer)}
    for _ in gaps:
        nearest = {axis: other for axis, other in nearest.items() if other in nearest}
    if nearest:
        raise InputError(
            f"data.relative_to: the joints are in another order. The action axes {list(nearest)} "
            f"follow the readings {list(nearest.values())}. Give both one order, or in LeRobot's "
            "meta/info.json give the `names` of both."
        )


def _usual_limit(sizes: NDArray[np.float64], episodes: NDArray[np.int64]) -> float:
    """Return the largest size that stands out neither among the steps nor among the episodes."""
    moves = np.sort(sizes[sizes > 0])
    if not len(moves):
        return 0.0
    tail = moves[-math.ceil(_TAIL * len(moves)) - 1 :]
    limit = tail[:-1][tail[1:] > _GAP * tail[:-1]].min(initial=moves[-1])
    peaks = np.zeros(episodes[-1] + 1)
    np.maximum.at(peaks, episodes, np.where(sizes <= limit, sizes, 0))
    return float(
        peaks[peaks <= _WIDER * np.quantile(peaks[peaks > 0], 2 / 3, method="lower")].max()
    )


def _deliberate_limit(
    values: NDArray[np.float64],
    sizes: NDArray[np.float64],
    limit: float,
    episodes: NDArray[np.int64],
    targets: Rows | None,
) -> float:
    """Return the size of rare moves beyond the limit that are no glitch, as a gripper's are.

    Such a move is gradual, or is a switch that is held for a while. Or it is an offset that begins
    when the target jumps, keeps its sign, and ends when the reading catches up.
    """
    edges = np.flatnonzero(np.diff(sizes > limit, prepend=False, append=False))
    firsts = np.diff(episodes, prepend=-1, append=-1) != 0
    jumps = np.where(firsts, 0, np.diff(values, prepend=0, append=0))
    peaks, largest = np.zeros(episodes[-1] + 1), 0.0
    for start, stop in edges.reshape(-1, 2):
        peak = sizes[start:stop].max()
        if np.abs(jumps[start : stop + 1]).max() < max(limit, peak / _GAP):
            deliberate = not firsts[start]
            if peak < _GAP * limit and (deliberate or targets is None):
                largest = max(largest, peak)
        elif targets is None:
            deliberate = stop - start >= _HELD and peak < _SWITCH
        elif firsts[start : stop + 1].any():
            deliberate = False
        else:
            ends = np.array([start, stop])
            moves = targets[ends] - targets[ends - 1]
            leads = (np.abs(moves) > np.abs(moves - jumps[ends])).tolist()
            deliberate = leads == [True, False] and not np.ptp(np.sign(values[start:stop]))
        if deliberate:
            peaks[episodes[start]] = max(peaks[episodes[start]], peak)
    recurring = np.sort(peaks)[-_RECURS] if len(peaks) >= _RECURS else 0
    return float(peaks[peaks <= _WIDER * recurring].max(initial=largest))
