"""Find the moves on which episodes contradict the simulator's table, and correct them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from blockrl.algorithms.tasid_em.episodes import Episodes
from blockrl.algorithms.tasid_em.table import matching
from blockrl.envs.discrete.contract import Indices, Simulator, Values

_SURE = 0.8
_MARGIN = 0.8
_SURPRISE = 6.0
"""Nats, beyond the log of the number of moves that are tested."""
_CONFIRMING = 0.5
"""Nats by which an observation must favour a state over every other."""


class Move(NamedTuple):
    """An entry of the table. Its step is None if the table is the same at every step."""

    step: int | None
    state: int
    action: int


Edits = dict[Move, int]
"""The successor that the episodes suggest."""


def contradictions(
    data: Episodes, likelihood: Tensor, posteriors: Tensor, codes: Tensor | None, eta: float
) -> Edits:
    """Return the moves that lead where the table says far less often than 1 − η, worst first.

    Args:
        data: The episodes.
        likelihood: Their evidence, [steps + 1, episodes, states].
        posteriors: Their γ, likewise.
        codes: What each observation looks like, if there is a codebook. Else its likeliest state.
        eta: η.
    """
    sureness, likeliest = posteriors.max(dim=2)
    states, sure = _array(likeliest), _array(sureness) > _SURE
    if codes is None:
        emissions, usual, shares = states, np.arange(len(data.start)), np.ones(len(data.start))
    else:
        emissions = _array(codes)
        usual, shares = _usual_emissions(states[sure], emissions[sure], len(data.start))

    found: Edits = {}
    for move, _, arrivals in _seldom_followed(
        data, posteriors, emissions, usual, (1 - eta) * shares
    ):
        votes = likelihood[arrivals].sum(dim=0)
        # Of states that look alike, a wall is the likeliest explanation.
        votes[move.state] *= 1.001
        found[move] = int(votes.argmax())
    return found


def unconfirmed(data: Episodes, likelihood: Tensor, posteriors: Tensor, eta: float) -> Edits:
    """Return the moves whose successor the observations alone seldom single out, worst first.

    A model that is fitted or normalised step by step can hide a wrong move. If most episodes make
    it, their next observations become the usual ones of that step, and so are no evidence. γ then
    repeats what the table says, and `contradictions` finds nothing. These moves are only
    suspects, since states may look alike. Each comes with the successor that fits next best.
    """
    evidence = likelihood * (posteriors.sum(dim=1, keepdim=True) >= 1)
    best, states = evidence.topk(min(2, len(data.start)), dim=2)
    clear = best[..., 0] > best[..., -1] * np.exp(_CONFIRMING)
    emissions, own = _array(states[..., 0].where(clear, -1)), np.arange(len(data.start))

    found: Edits = {}
    probs = np.full(len(own), 1 - eta)
    for move, written, arrivals in _seldom_followed(data, posteriors, emissions, own, probs):
        votes = evidence[arrivals].sum(dim=0)
        rival = int(votes.index_fill(0, states.new_tensor(written), 0).argmax())
        has_choice = (data.successors[move.step or 0, move.state] != written).any()
        if has_choice and votes[rival] > votes[written] * np.exp(-_CONFIRMING):
            found[move] = rival
    return found


def unmatched(data: Episodes, posteriors: Tensor, codes: Tensor) -> Edits:
    """Return `matching.propose`'s edits, for a table that is the same at every step."""
    firsts = _array(posteriors[0].argmax(dim=1))
    usual, _ = _usual_emissions(firsts, _array(codes[0]), len(data.start))
    starts = {int(usual[state]): int(state) for state in np.unique(firsts)}
    proposed = matching.propose(
        matching.code_graph(data, codes), data.successors[0].tolist(), starts
    )
    return {Move(None, *edge): successor for edge, successor in proposed.items()}


def edited(successors: Tensor, edits: Edits) -> Tensor:
    """Return a copy of T° with these successors."""
    successors = successors.clone()
    for (step, state, action), successor in edits.items():
        successors[slice(None) if step is None else step, state, action] = successor
    return successors


def differences(original: Tensor, successors: Tensor) -> Edits:
    """Return the edits that turn one table into another."""
    changed = (successors != original).nonzero().tolist()
    stationary = bool(changed) and bool((original == original[0]).all())
    return {
        Move(None if stationary else step, state, action): int(successors[step, state, action])
        for step, state, action in changed
    }


def mended(simulator: Simulator, edits: Edits) -> Simulator:
    """Return the simulator with these successors.

    The target's rewards are never read. An edited move pays what the table usually pays for
    entering its new successor, or else the least that its state pays.
    """
    if not edits:
        return simulator
    rewards = simulator.rewards.copy()
    for (when, state, action), successor in edits.items():
        for step in range(simulator.horizon) if when is None else [when]:
            table, paid = simulator.successors[step], simulator.rewards[step]
            entering = paid[(table == successor) & (table != np.arange(len(table))[:, None])]
            rewards[step, state, action] = (
                np.median(entering) if len(entering) else paid[state].min()
            )
    successors = edited(torch.tensor(simulator.successors), edits).numpy()
    return replace(simulator, successors=successors, rewards=rewards)


def _seldom_followed(
    data: Episodes, posteriors: Tensor, emissions: Indices, usual: Indices, probs: Values
) -> Iterator[tuple[Move, int, tuple[Indices, Indices]]]:
    """Yield the moves that are too seldom followed by their successor's appearance, worst first.

    Args:
        data: The episodes.
        posteriors: Their γ. Only steps from a state that it is sure of count.
        emissions: Of each observation, [steps + 1, episodes].
        usual: The appearance of each state.
        probs: How often a move to each state should be followed by that look.

    Yields:
        The move, its successor, and the steps and episodes of the observations that followed it.
    """
    sureness, states = map(_array, posteriors.max(dim=2))
    steps, episodes = np.nonzero((sureness[:-1] > _SURE) & (_array(data.present)[1:] > 0))
    sources, actions = states[steps, episodes], _array(data.asked())[steps, episodes]
    table = _array(data.successors)
    stationary = bool((table == table[0]).all())
    wanted = table[steps, sources, actions]

    keys = np.stack([steps * (not stationary), sources, actions], axis=1)
    moves, firsts, groups = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    tries = np.bincount(groups)
    followed = np.bincount(groups, emissions[steps + 1, episodes] == usual[wanted]) / tries
    promised = _MARGIN * probs[wanted[firsts]]
    surprises = tries * _divergence(np.minimum(followed, promised), promised)

    for group in np.argsort(-surprises):
        if surprises[group] < _SURPRISE + np.log(len(moves)):
            break
        (step, state, action), rows = moves[group].tolist(), groups == group
        move = Move(None if stationary else step, state, action)
        yield move, int(wanted[firsts[group]]), (steps[rows] + 1, episodes[rows])


def _usual_emissions(states: Indices, emissions: Indices, count: int) -> tuple[Indices, np.ndarray]:
    """Return each state's commonest appearance, and that look's share: 0 for a state never seen."""
    pairs, seen = np.unique(np.stack([states, emissions]), axis=1, return_counts=True)
    usual, most = np.full(count, -1), np.zeros(count)
    order = np.argsort(seen, kind="stable")
    usual[pairs[0, order]], most[pairs[0, order]] = pairs[1, order], seen[order]
    return usual, most / np.bincount(states, minlength=count).clip(min=1)


def _divergence(found: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """Return KL(found ‖ chance) of two coins. Times the tries, it bounds the tail's log."""
    found, chance = found.clip(1e-9), chance.clip(1e-9)
    return found * np.log(found / chance) + (1 - found) * np.log((1 - found) / (1 - chance))


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()
