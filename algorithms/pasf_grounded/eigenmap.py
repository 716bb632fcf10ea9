"""A Laplacian eigenmap (Belkin and Niyogi, 2003) of states, joined by likeness and by time.

A network that learns a contrast in time folds mirror images onto each other, such as an elbow that
is bent to either side. Their cutouts differ, so the graph keeps them apart.
"""

import torch
from torch import Tensor
from torch.nn import functional

_MOST_STATES, _NEAREST = 4096, 10
_STEP_WEIGHT = 5.0
"""Of an edge between a state and the next, against one between states that look alike."""
_BLURRED_WIDTH = 16
_LEAST_RATE = 1e-3
"""Keeps a part of the graph that no play leaves at a finite distance."""


def crossing(cutouts: Tensor, episodes: Tensor) -> float:
    """Return the share of states' neighbours that lie in other episodes.

    Where play is slow or has many degrees of freedom, few do, and the graph falls into pieces.
    """
    joined, _, nearest = _neighbours(cutouts, episodes)
    owners = nearest // joined.shape[1]
    return float((owners != owners[:, :1]).float().mean())


def eigenmap(cutouts: Tensor, episodes: Tensor, size: int) -> Tensor:
    """Return coordinates whose distances follow commute times, [episodes, steps + 1, size].

    Args:
        cutouts: Of every state, [states, height, width, 4].
        episodes: States, [episodes, steps + 1].
        size: How many coordinates.
    """
    joined, nodes, nearest = _neighbours(cutouts, episodes)
    graph = nodes.new_zeros((len(nodes), len(nodes))).scatter_(1, nearest, 1.0)
    steps = torch.arange(len(nodes), device=nodes.device).view_as(joined)
    graph[steps[:, :-1], steps[:, 1:]] += _STEP_WEIGHT
    graph = graph + graph.T
    scales = graph.sum(1, keepdim=True).rsqrt()
    values, vectors = torch.linalg.eigh(scales * graph * scales.T)
    kept = slice(-size - 1, -1)  # The last is constant.
    coordinates = scales * vectors[:, kept] * (1 - values[kept]).clamp(min=_LEAST_RATE).rsqrt()
    coordinates = functional.pad(coordinates / coordinates.std(), (0, size - len(values[kept])))
    chunks = episodes.flatten().split(256)
    alike = torch.cat([torch.cdist(_blurred(cutouts[chunk]), nodes).argmin(1) for chunk in chunks])
    return coordinates[alike.view_as(episodes)]


def _neighbours(cutouts: Tensor, episodes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the graph's episodes, their states' looks, and the rows that are most like each."""
    count = min(max(_MOST_STATES // episodes.shape[1], 1), len(episodes))
    joined = episodes[torch.arange(count) * len(episodes) // count, :_MOST_STATES]
    nodes = _blurred(cutouts[joined.flatten()])
    gaps = torch.cdist(nodes, nodes)
    return joined, nodes, gaps.topk(min(1 + _NEAREST, len(nodes)), largest=False).indices


def _blurred(cutouts: Tensor) -> Tensor:
    planes = cutouts.permute(0, 3, 1, 2).float()
    size = (_BLURRED_WIDTH * planes.shape[2] // planes.shape[3], _BLURRED_WIDTH)
    blurred: Tensor = functional.interpolate(planes, size, mode="bilinear", antialias=True)
    return blurred.flatten(1)
