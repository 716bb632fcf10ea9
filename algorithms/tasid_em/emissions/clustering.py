"""Group observations that differ by noise alone, without knowing how many groups there are."""

from dataclasses import dataclass

import torch
from torch import Tensor

_COMPONENTS, _RANDOM_AXES = 56, 8
_MOST_CODES = 2000
_SAMPLE = 2000
_ROUNDS = 6
_ROUNDING = 1e-4
"""Squared distances below this share of the variance are rounding."""
_RADIUS = 2.2
"""In mean squared distances from a centre. 64 normal components pass it once in 10⁷."""


@dataclass(frozen=True)
class Clusters:
    """Centres among the leading principal components."""

    axes: Tensor
    """[features, components]."""
    centres: Tensor
    """[codes, components]."""
    radius: Tensor
    """The squared distance past which an observation belongs to no centre."""
    noise: float
    """The share of the variance that lies within clusters."""


def nearest(points: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """Return each point's squared distance from its nearest centre, and that centre."""
    gaps, found = (centres.square().sum(dim=1) - 2 * points @ centres.T).min(dim=-1)
    return gaps + points.square().sum(dim=-1), found


def cluster(observations: Tensor) -> Clusters | None:
    """Return the clusters of centred rows, or None if they are too many.

    As in DP-means, a row that is far from every centre founds another.
    """
    if len(observations) < 3:
        return None
    axes = _axes(_some(observations, 5 * _SAMPLE))
    points = observations @ axes
    variance = points.square().sum(dim=1).mean()
    least = _ROUNDING * variance

    sample = _some(points, _SAMPLE)
    neighbours = torch.cdist(sample, sample).square().fill_diagonal_(torch.inf).amin(dim=1)
    spread = neighbours.median().clamp(min=least)
    centres, strays = points[:0], points
    for _ in range(_ROUNDS):
        centres = torch.cat([centres, _leaders(_some(strays, _SAMPLE), 1.5 * _RADIUS * spread)])
        if len(centres) > _MOST_CODES:
            return None
        centres = _merged(*_means(points, centres), spread)
        distances = _assign(points, centres)[0]
        spread = distances[distances <= 2 * _RADIUS * spread].mean().nan_to_num().clamp(min=least)
        if not len(strays := points[distances > _RADIUS * spread]):
            break
    return Clusters(axes, centres, _RADIUS * spread, float(spread / variance.clamp(min=1e-12)))


def _axes(sample: Tensor) -> Tensor:
    """Return the leading components, and some random axes, on which rare appearances differ too."""
    features = sample.shape[1]
    if features <= _COMPONENTS + _RANDOM_AXES:
        return torch.eye(features, device=sample.device)
    random = torch.randn(features, _COMPONENTS + _RANDOM_AXES).to(sample.device)
    leading = random[:, :_COMPONENTS]
    for _ in range(4):
        leading = torch.linalg.qr(sample.T @ (sample @ leading)).Q
    axes: Tensor = torch.linalg.qr(torch.cat([leading, random[:, _COMPONENTS:]], dim=1)).Q
    return axes.contiguous()


def _some(rows: Tensor, most: int) -> Tensor:
    return rows[torch.randperm(len(rows))[:most].to(rows.device)]


def _assign(points: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    distances, codes = zip(*(nearest(part, centres) for part in points.split(4096)), strict=True)
    return torch.cat(distances), torch.cat(codes)


def _leaders(points: Tensor, radius: Tensor) -> Tensor:
    """Return points that are further than `radius` apart, and leave no other that far."""
    return points[_uncovered(torch.cdist(points, points).square() <= radius)]


def _uncovered(covers: Tensor) -> list[int]:
    """Return each row that no row before it, of those returned, covers."""
    table, kept = covers.cpu().numpy(), []
    covered = table[0] & False
    for row in range(len(table)):
        if not covered[row]:
            kept.append(row)
            covered |= table[row]
    return kept


def _means(points: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """Take a step of Lloyd's algorithm, and return the centres and their sizes, largest first."""
    codes = _assign(points, centres)[1]
    sizes, order = torch.bincount(codes, minlength=len(centres)).sort(descending=True, stable=True)
    sums = torch.zeros_like(centres, dtype=torch.float64).index_add_(0, codes, points.double())
    return (sums[order] / sizes[:, None])[sizes > 0].float(), sizes[sizes > 0]


def _merged(centres: Tensor, sizes: Tensor, spread: Tensor) -> Tensor:
    """Drop the centres that lie within a larger cluster, allowing for the error of a mean."""
    allowed = spread * (0.5 + 1.5 * (1 / sizes[:, None] + 1 / sizes))
    return centres[_uncovered(torch.cdist(centres, centres).square() <= allowed)]
