"""A Laplacian eigenmap (Belkin and Niyogi, 2003) of states, joined by likeness and by time.

A network that learns a contrast in time folds mirror images onto each other, such as an elbow that
is bent to either side. Their cutouts differ, so the graph keeps them apart.
"""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

_MOST_STATES, _NEAREST = 4096, 10
_STEP_WEIGHT = 5.0
"""Of an edge between a state and the next, against one between states that look alike."""
_BLURRED_WIDTH = 16
_LEAST_RATE = 1e-3
"""Keeps a part of the graph that no play leaves at a finite distance."""


def crossing(cutouts: Tensor, episodes: Sequence[Tensor]) -> float:
    """Return the share of states' neighbours that lie in other episodes.

    Where play is slow or has many degrees of freedom, few do, and the graph falls into pieces.
    """
    owners, _, nearest = _neighbours(cutouts, episodes)
    return float((owners[nearest] != owners[nearest[:, :1]]).float().mean())


def eigenmap(cutouts: Tensor, episodes: Sequence[Tensor], size: int) -> Tensor:
    """Return coordinates whose distances follow commute times, a row for each episode's state.

    Args:
        cutouts: Of every state, [states, height, width, 4].
        episodes: The states of each.
        size: How many coordinates.
    """
    from scipy.sparse import csr_matrix
    from scipy.sparse.csgraph import laplacian
    from sklearn.manifold import spectral_embedding

    owners, nodes, nearest = _neighbours(cutouts, episodes)
    if len(nodes) < 3:  # The solver needs more.
        return nodes.new_zeros((sum(map(len, episodes)), size))
    graph = nodes.new_zeros((len(nodes), len(nodes))).scatter_(1, nearest, 1.0)
    graph.diagonal(1).add_(_STEP_WEIGHT * (owners.diff() == 0))
    graph = csr_matrix((graph + graph.T).numpy(force=True), dtype=float)
    with warnings.catch_warnings(action="ignore"):  # That the graph may have several parts.
        vectors = spectral_embedding(graph, n_components=min(size, len(nodes) - 2), random_state=0)
    vectors = vectors[:, ::-1]  # The slowest last.
    rates = (vectors * (laplacian(graph) @ vectors)).sum(0)  # Their eigenvalues.
    coordinates = nodes.new_tensor(vectors / rates.clip(min=_LEAST_RATE) ** 0.5)
    coordinates = functional.pad(coordinates / coordinates.std(), (0, size - len(rates)))
    chunks = torch.cat(tuple(episodes)).split(256)
    alike = torch.cat([torch.cdist(_blurred(cutouts[chunk]), nodes).argmin(1) for chunk in chunks])
    return coordinates[alike]


def _neighbours(cutouts: Tensor, episodes: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """Return each node's episode, its blurred cutout, and the nodes that are most like it."""
    held = len(episodes)
    count = min(max(_MOST_STATES * held // sum(map(len, episodes)), 1), held)
    joined = [episodes[at * held // count][:_MOST_STATES] for at in range(count)]
    owners = torch.cat([torch.full_like(states, at) for at, states in enumerate(joined)])
    nodes = _blurred(cutouts[torch.cat(joined)])
    gaps = torch.cdist(nodes, nodes)
    return owners, nodes, gaps.topk(min(1 + _NEAREST, len(nodes)), largest=False).indices


def _blurred(cutouts: Tensor) -> Tensor:
    planes = cutouts.permute(0, 3, 1, 2).float()
    size = (_BLURRED_WIDTH * planes.shape[2] // planes.shape[3], _BLURRED_WIDTH)
    blurred: Tensor = functional.interpolate(planes, size, mode="bilinear", antialias=True)
    return blurred.flatten(1)
