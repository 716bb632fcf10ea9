"""Cut episodes of any length into batches that a buffer takes."""

from collections.abc import Iterator, Sequence

import numpy as np

from blockrl.algorithms.core.policy import Arrays
from blockrl.envs.goal.rollouts import Actions, Recording


def count_windows(steps: int, length: int) -> int:
    """Return how many cover an episode."""
    return -(-steps // length)


def windows(recordings: Sequence[Recording], length: int, still: Actions) -> Arrays:
    """Return a batch of aligned episodes for a run's one domain.

    They overlap where an episode does not divide evenly. One that is too short is padded with
    `still`, and `lengths` says where it ends.
    """
    frames, proprio, actions, lengths = [], [], [], []
    for recording in recordings:
        steps = len(recording.actions)
        padded = np.concatenate([recording.actions, np.tile(still, (max(length - steps, 0), 1))])
        for start in np.linspace(0, len(padded) - length, count_windows(steps, length)).astype(int):
            shown = np.arange(start, start + length + 1).clip(max=steps)
            frames.append(recording.frames[shown])
            proprio.append(recording.proprio[shown])
            actions.append(padded[start : start + length])
            lengths.append(min(steps, length))
    films = np.array(frames)
    return {
        "domain": 0,
        "aligned": True,
        "frames": films,
        "proprio": np.array(proprio),
        "actions": np.array(actions),
        "goals": np.array(films[:, -1]),
        "lengths": np.array(lengths),
    }


def by_length(batch: Arrays) -> Iterator[Arrays]:
    """Yield a batch for each of its `lengths`, without the padding."""
    lengths = batch["lengths"]
    for length in np.unique(lengths):
        rows = slice(None) if (lengths == length).all() else lengths == length
        ends = {"frames": length + 1, "proprio": length + 1, "actions": length, "distances": length}
        cut = {key: batch[key][rows, :end] for key, end in ends.items() if key in batch}
        yield {**batch, **cut, "goals": batch["goals"][rows], "lengths": lengths[rows]}
