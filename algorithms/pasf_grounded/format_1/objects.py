"""Find the objects: parts of the foreground that often rest, wherever the hand is."""

import torch
from torch import Tensor

from blockrl.algorithms.goal.keypoints import COLOURS, bin_colours

_MOST_PARTS = 12
_GLOOM = 1 / 32
"""Added to every colour, so that the darkest count as grey."""
_PART_RADIUS = 0.2
_FEWEST_PIXELS = 4
# Half an action's step. Finer differences between latents may come from the objects themselves.
_NEARBY = 0.1
_LEAST_SHARE = 0.2
_LEAST_MOTION = 1 / 48
"""Of half the picture's width: half a pixel, at the usual size."""


def palette(bins: Tensor, masks: Tensor) -> Tensor:
    """Return each colour's chance to be foreground, were the background's colours all as likely."""
    counts = torch.bincount(bins[masks], minlength=COLOURS)
    return counts / (counts + ((~masks).sum() + 1) / COLOURS)


def colour_parts(bins: Tensor) -> Tensor:
    """Group the commonest of these pixels' colours by hue, and return masks, [parts, colours]."""
    colours = bin_colours(bins.device) + _GLOOM
    light = colours.sum(-1, keepdim=True)
    # Brightness counts for little, so that a shaded side stays with its object.
    features = torch.cat([colours / light, 0.3 * light / light.max()], dim=-1)
    counts = torch.bincount(bins, minlength=COLOURS)
    parts: list[Tensor] = []
    free = torch.ones(COLOURS, dtype=torch.bool, device=bins.device)
    while len(parts) < _MOST_PARTS and counts[free].any():
        gaps = features - features[(counts * free).argmax()]
        parts.append(free & (torch.linalg.vector_norm(gaps, dim=-1) < _PART_RADIUS))
        free &= ~parts[-1]
    return torch.stack(parts) if parts else free.new_zeros(0, COLOURS)


def centres(bins: Tensor, masks: Tensor, parts: Tensor) -> Tensor:
    """Return each part's mean pixel in [−1, 1], [frames, parts, 2]. It is NaN where it is hidden.

    Args:
        bins: [frames, height, size]. Only the first camera counts.
        masks: The foreground, of the same shape.
        parts: [parts, colours].
    """
    side = bins.shape[2]
    bins, masks = bins[:, :side], masks[:, :side]
    places = torch.linspace(-1, 1, side, device=bins.device)
    found = torch.empty((len(bins), len(parts), 2), device=bins.device)
    for index, part in enumerate(parts):
        pixels = (part[bins] & masks).float()
        columns, rows = pixels.sum(1), pixels.sum(2)
        size = rows.sum(1, keepdim=True)
        sums = torch.stack([columns @ places, rows @ places], dim=-1)
        found[:, index] = torch.where(size >= _FEWEST_PIXELS, sums / size, torch.nan)
    return found


def unexplained(places: Tensor, hands: Tensor, episodes: Tensor) -> tuple[Tensor, Tensor]:
    """Return how far each part strays from where the hand implies, and that share of its variance.

    The hand implies the part's mean place in other episodes' frames with nearby latents.

    Args:
        places: From `centres`.
        hands: [frames, latents].
        episodes: [frames], equal within an episode.
    """
    gaps = torch.cdist(hands, hands).masked_fill_(episodes[:, None] == episodes, torch.inf)
    weights = (-0.5 * (gaps / _NEARBY).square()).softmax(-1)
    seen = places.isfinite().flatten(1).float()
    implied = weights @ places.nan_to_num().flatten(1) / (weights @ seen)
    stray, spread = (
        (places - centre).square().sum(-1).nanmean(0)
        for centre in (implied.view(places.shape), places.nanmean(0))
    )
    return stray.sqrt(), stray / spread


def resting(places: Tensor, next_places: Tensor) -> Tensor:
    """Return which parts stand still in a quarter of the steps. A robot's parts seldom do."""
    steps = torch.linalg.vector_norm(next_places - places, dim=-1)
    rests: Tensor = steps.nanquantile(0.25, dim=0) < _LEAST_MOTION / 3
    return rests


def choose_objects(
    places: Tensor, next_places: Tensor, hands: Tensor, episodes: Tensor, most: int
) -> Tensor:
    """Return the indices of the parts that are objects, the least explained first."""
    stray, share = unexplained(places, hands, episodes)
    in_view = places[..., 0].isfinite().float().mean(0) > 0.5
    loose = (share > _LEAST_SHARE) & (stray > _LEAST_MOTION)
    objects = (in_view & loose & resting(places, next_places)).nonzero().flatten()
    return objects[share[objects].argsort(descending=True)][:most]


def ranges(places: Tensor) -> tuple[Tensor, Tensor]:
    """Return each object's mean place, [objects, 2], and how far it goes from it, [objects, 1]."""
    origins = places.nanmean(0)
    gaps = torch.linalg.vector_norm(places - origins, dim=-1, keepdim=True)
    return origins, gaps.nanquantile(0.98, dim=0).clamp(min=_LEAST_MOTION)
