"""Which states of a large table a fit covers."""

import torch
from torch import Tensor

from blockrl.algorithms.tasid_em.emissions.codebook import Guess
from blockrl.algorithms.tasid_em.emissions.densities import favour_unseen
from blockrl.algorithms.tasid_em.episodes import Episodes
from blockrl.algorithms.tasid_em.table.repair import Edits

FEW_STATES, MANY_STATES = 300, 2000
_FEWEST_VISITS = 0.3


def states_to_fit(data: Episodes, guess: Guess, counts: Tensor, edits: Edits) -> Tensor | None:
    """Return the states that the episodes visit most, and those of any edit. None is all.

    Args:
        data: The episodes, with the whole table.
        guess: The last fit's emissions.
        counts: The observations that it ascribed to each state.
        edits: Those that it made to the table.
    """
    if len(data.start) <= FEW_STATES:
        return None
    visits = torch.zeros_like(data.start)
    for part in data.parts(len(data.start)):
        emissions = guess(part)
        doubted = favour_unseen(emissions.flatten(0, 1), counts).view_as(emissions)
        visits += part.posteriors(doubted).sum(dim=(0, 1))
    visits[[*{move.state for move in edits} | {*edits.values()}]] += _FEWEST_VISITS
    count = min(max(int((visits >= _FEWEST_VISITS).sum()), FEW_STATES), MANY_STATES)
    return visits.topk(count).indices.sort().values


def renumbered(edits: Edits, states: Tensor | None) -> Edits:
    """Return edits of `Episodes.among(states)` in the simulator's own numbers."""
    if states is None:
        return edits
    own = states.tolist()
    return {
        move._replace(state=own[move.state]): own[successor]
        for move, successor in edits.items()
        if max(move.state, successor) < len(own)
    }
