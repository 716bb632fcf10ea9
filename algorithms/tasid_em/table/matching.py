"""Lay the graph of codes over the table, and find the moves that it cannot hold.

EM can hide a wall: it gives every state behind it the appearance of the state before it. This
search cannot, since it gives each code one state. What it finds is a proposal, as states may look
alike.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from torch import Tensor

from blockrl.algorithms.tasid_em.episodes import Episodes

Graph = dict[int, list[tuple[int, int]]]
"""By code: each action whose usual outcome is known, and the code that follows it."""
Edge = tuple[int, int]

_CLEAR = 1.7
"""Standard deviations."""
_MOST_CONFLICTS = 12
_MOST_TRIALS = 4000


def code_graph(data: Episodes, codes: Tensor) -> Graph:
    """Return the edges whose commonest outcome clearly leads, the most travelled first."""
    moved = data.present[1:] > 0
    outcomes: dict[Edge, Counter[int]] = defaultdict(Counter)
    columns = (column[moved].tolist() for column in (codes[:-1], data.asked(), codes[1:]))
    for code, action, after in zip(*columns, strict=True):
        outcomes[code, action][after] += 1
    graph: Graph = defaultdict(list)
    for (code, action), seen in sorted(outcomes.items(), key=lambda edge: -edge[1].total()):
        (after, most), (_, second) = [*seen.most_common(2), (0, 0)][:2]
        lead = (most - second) / (most + second) ** 0.5
        if lead >= _CLEAR and most >= 0.45 * seen.total():
            graph[code].append((action, after))
    return graph


@dataclass
class _Layout:
    states: dict[int, int]
    """By code."""
    parents: dict[int, Edge]
    """The edge that gave each code its state."""
    conflicts: list[tuple[int, int, int]]
    """Code, action and next code."""
    agreed: int


def propose(graph: Graph, rows: list[list[int]], starts: dict[int, int]) -> dict[Edge, int]:
    """Return a new successor for each (state, action) of the table that the graph contradicts.

    Args:
        graph: From `code_graph`.
        rows: T°, [states, actions].
        starts: The state of each code that episodes begin with.
    """
    best = _lay(graph, rows, starts, {}, _MOST_CONFLICTS)
    edits: dict[Edge, int] = {}
    for edit in islice(_redirections(best, rows), _MOST_TRIALS):
        # An edit counts as a conflict of its own.
        laid = _lay(graph, rows, starts, edit, len(best.conflicts))
        if _worth(laid) - 3 * (not edits) > _worth(best):
            best, edits = laid, edit
    if len(best.conflicts) > _MOST_CONFLICTS:
        return {}
    known = (
        (code, action, after) for code, action, after in best.conflicts if after in best.states
    )
    return edits | {(best.states[code], action): best.states[to] for code, action, to in known}


def _worth(layout: _Layout) -> int:
    return layout.agreed - 3 * len(layout.conflicts)


def _lay(
    graph: Graph, rows: list[list[int]], starts: dict[int, int], edits: dict[Edge, int], most: int
) -> _Layout:
    """Give codes their states, breadth first, until the conflicts number more than `most`."""
    layout, taken, queue = _Layout(dict(starts), {}, [], 0), set(starts.values()), deque(starts)
    while queue and len(layout.conflicts) <= most:
        state = layout.states[code := queue.popleft()]
        for action, after in graph.get(code, ()):
            wanted = edits.get((state, action), rows[state][action])
            if after not in layout.states and wanted not in taken:
                layout.states[after], layout.parents[after] = wanted, (code, action)
                taken.add(wanted)
                queue.append(after)
            if layout.states.get(after) == wanted:
                layout.agreed += 1
            elif not (_holds(rows, wanted) and _holds(rows, layout.states.get(after, state))):
                layout.conflicts.append((code, action, after))
    return layout


def _holds(rows: list[list[int]], state: int) -> bool:
    return set(rows[state]) == {state}


def _redirections(layout: _Layout, rows: list[list[int]]) -> Iterator[dict[Edge, int]]:
    """Yield other successors for the first conflict's edge, and for those that lead up to it."""
    if not layout.conflicts:
        return
    code, action, after = layout.conflicts[0]
    edges = [(code, action)]
    for end in (code, after):
        while end in layout.parents:
            edges.append(layout.parents[end])
            end = edges[-1][0]
    for code, action in dict.fromkeys(edges):
        state = layout.states[code]
        yield from ({(state, action): other} for other in _nearest(rows, state))


def _nearest(rows: list[list[int]], state: int, count: int = 200) -> list[int]:
    found = [state]
    for reached in found:
        found += [other for other in dict.fromkeys(rows[reached]) if other not in found]
        if len(found) >= count:
            break
    return found
