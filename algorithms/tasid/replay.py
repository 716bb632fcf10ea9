"""Choose the transitions that an inverse model is fitted to, of this step and of earlier ones."""

import numpy as np

from blockrl.algorithms.core.policy import Arrays
from blockrl.envs.discrete.contract import Indices


def rows_in_turn(states: Indices) -> Indices:
    """Return all rows: the first of every state, then the second of every state, and so on."""
    by_state = np.argsort(states, kind="stable")
    turns = np.arange(len(states)) - np.searchsorted(states[by_state], states[by_state])
    return by_state[np.argsort(turns, kind="stable")]


def evenly(transitions: Arrays, most: int) -> Arrays:
    """Return at most so many, taken evenly from their `states`."""
    rows = rows_in_turn(transitions["states"])[:most]
    return {name: column[rows] for name, column in transitions.items()}


def first_alike(successors: Indices, step: int) -> int:
    """Return the step since which T°, [horizon, states, actions], has been as it is at this one."""
    while step and np.array_equal(successors[step - 1], successors[step]):
        step -= 1
    return step
