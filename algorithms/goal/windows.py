"""Cut episodes of any length into those of the one length that a buffer holds."""

from collections.abc import Sequence

import numpy as np

from blockrl.algorithms.core.policy import Arrays
from blockrl.envs.goal.rollouts import Actions, Recording


def count_windows(steps: int, length: int) -> int:
    """Return how many cover an episode."""
    return -(-steps // length)


def windows(recordings: Sequence[Recording], length: int, still: Actions) -> Arrays:
    """Return a batch of aligned episodes for a run's one domain.

    They overlap where an episode does not divide evenly. One that is too short ends in `still`.
    """
    frames, proprio, actions = [], [], []
    for recording in recordings:
        steps = len(recording.actions)
        padded = np.concatenate([recording.actions, np.tile(still, (max(length - steps, 0), 1))])
        for start in np.linspace(0, len(padded) - length, count_windows(steps, length)).astype(int):
            shown = np.arange(start, start + length + 1).clip(max=steps)
            frames.append(recording.frames[shown])
            proprio.append(recording.proprio[shown])
            actions.append(padded[start : start + length])
    films = np.array(frames)
    return {
        "domain": 0,
        "aligned": True,
        "frames": films,
        "proprio": np.array(proprio),
        "actions": np.array(actions),
        "goals": np.array(films[:, -1]),
    }
