"""From the pixels that show objects to a point for each, also while the robot hides part of it."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from blockrl.algorithms.goal.networks.spatial_softmax import cell_middles
from blockrl.algorithms.pasf_grounded.segmentation.segmenter import OBJECT, SCENERY

_FEWEST_PIXELS = 3
_APART = 0.35
"""The share of frames in which objects must lie apart, to count as several."""
_LEAST_SHOWN, _VISIBLE = 0.4, 0.7
"""Shares of the objects' pixels at which their places count least, and in full."""
_STIFFNESS = 0.1
_CONFLICT = 2.0
_COLOUR = 0.7
"""How far across the picture, of 2, a full change of one channel counts."""
_NEARBY = 0.1
_LEAST_SHARE = 0.2
_LEAST_MOTION = 1 / 48
"""Of half the picture's width: half a pixel, at the usual size."""


def solid(probs: Tensor) -> Tensor:
    """Return the objects' masks less stray specks, given class probabilities, [n, classes, …]."""
    masks = (2 * probs[:, OBJECT] - 0.5).clamp(0, 1)
    around = functional.avg_pool2d(masks, 5, stride=1, padding=2)
    return masks * (around > 0.3 * around.amax((1, 2), keepdim=True))


def usual_length(masks: Tensor, count: int) -> int:
    """Return the length in pixels of a bar that spreads as an object does in most frames."""
    side = masks.shape[-1]
    weights, pixels = masks.flatten(1).topk(side * side // 8)
    places = cell_middles(side, masks.device)[pixels]
    squares = torch.cdist(places, _clusters(places, weights, count)).amin(-1).square()
    variance = ((weights * squares).sum(1) / weights.sum(1)).nanmedian()
    return int((12 * variance).sqrt() * side / 2)


def strongest(masks: Tensor, count: int, area: float, length: int) -> Tensor:
    """Keep so many blobs in each frame. Dark parts of a robot pass for objects now and then.

    A blob takes in all within `length` of its peak. A long object that was cut short would have
    its place jump from end to end.
    """
    side = 2 * round(math.sqrt(area / count) / 2) + 1
    radius = max(side, length)
    pixels = torch.arange(masks.shape[-1], device=masks.device)
    around = functional.avg_pool2d(masks, side, stride=1, padding=side // 2)
    kept = torch.zeros_like(masks, dtype=torch.bool)
    for _ in range(count):
        peaks = (around * ~kept).flatten(1).argmax(1)[:, None]
        rows, columns = (
            (pixels - at).abs() <= radius for at in (peaks // len(pixels), peaks % len(pixels))
        )
        kept |= rows[:, :, None] & columns[:, None]
    return masks * kept


def count_objects(masks: Tensor, most: int) -> int:
    """Return how many separate pieces of like size these frames' `solid` pixels often form."""
    from scipy import ndimage  # Here, since a loaded policy never needs it.

    counts = []
    for shown in (masks > 0.5).cpu().numpy():
        pieces, _ = ndimage.label(ndimage.binary_dilation(shown), np.ones((3, 3)))
        sizes = np.bincount(pieces[shown], minlength=1)
        counts.append((sizes >= max(sizes.max() / 4, _FEWEST_PIXELS)).sum())
    return min(int(np.quantile(counts, 1 - _APART)), most)


def describe(probs: Tensor, cutouts: Tensor, count: int, area: float, length: int) -> Tensor:
    """Return each object's place in [−1, 1] and its colour, [steps, objects, 5], in any order.

    A frame takes after the one in its episode that shows most of the objects without contradicting
    it, by an object where it has scenery or the reverse. A pixel of the robot contradicts nothing.
    So an object that the robot passes over seems to stay where it is.

    Args:
        probs: One episode's, [steps, classes, size, size].
        cutouts: The same steps', [steps, size, size, 4].
        count: Of objects.
        area: The pixels that they usually cover. Far fewer are taken for stray ones.
        length: Their `usual_length`.
    """
    masks = strongest(solid(probs), count, area, length).flatten(1)
    bare = (probs[:, SCENERY] > 0.8).flatten(1).float()
    masks *= masks.sum(1, keepdim=True) >= _LEAST_SHOWN * area
    conflicts = masks @ bare.T
    shown = masks.sum(1)
    times = torch.arange(len(masks), device=masks.device)
    whole = shown.clamp(max=area) - 0.2 * (shown - area).clamp(min=0)
    scores = whole - _CONFLICT * (conflicts + conflicts.T) - 0.02 * (times - times[:, None]).abs()

    side = probs.shape[-1]
    weights, pixels = masks.topk(side * side // 8)
    colours = cutouts[..., :3].flatten(1, 2).gather(1, pixels[..., None].expand(-1, -1, 3))
    places = cell_middles(side, masks.device)[pixels]
    found = _clusters(torch.cat([places, colours * (_COLOUR / 255)], dim=-1), weights, count)
    found[shown == 0] = torch.nan
    return found[scores.argmax(1)]


def visibility(shown: Tensor) -> Tensor:
    """Return how far places can be trusted, given the share of the objects' pixels that show."""
    return ((shown - _LEAST_SHOWN) / (_VISIBLE - _LEAST_SHOWN)).clamp(0.02, 1)


def smoothed(places: Tensor, shown: Tensor) -> Tensor:
    """Return the path z that minimises Σ visibility·(z − place)² + λ·Σ (Δz)². NaN stays.

    An object that is pushed while it is hidden seems to wait, and then to jump. A model that is
    fitted to that never learns to push away from the camera.

    Args:
        places: One episode's, [steps, objects, 2].
        shown: [steps].
    """
    flat, eye = places.flatten(1), torch.eye(len(places), device=places.device)
    trust, steps = visibility(shown)[:, None] * flat[:, :1].isfinite() + 1e-6, eye.diff(dim=0)
    path = torch.linalg.solve(trust * eye + _STIFFNESS * steps.T @ steps, trust * flat.nan_to_num())
    return torch.where(places.isnan(), places, path.view_as(places))


def _clusters(points: Tensor, weights: Tensor, count: int) -> Tensor:
    """Return weighted k-means' centres, from a start along each frame's longest axis."""
    weights = weights[..., None] / weights.sum(1)[:, None, None].clamp(min=1e-6)
    mean = (weights * points).sum(1, keepdim=True)
    if count == 1:
        return mean
    variances, axes = torch.linalg.eigh((weights * (points - mean)).mT @ (points - mean))
    reach = axes[:, None, :, -1] * variances[:, -1:, None].clamp(min=0).sqrt()
    centres = mean + torch.linspace(-1, 1, count, device=points.device)[:, None] * reach
    for _ in range(5):
        shares = functional.one_hot(torch.cdist(points, centres).argmin(-1), count) * weights
        centres = (shares.mT @ points + 1e-6 * mean) / (shares.sum(1)[..., None] + 1e-6)
    return centres


def principal_axis(described: Tensor) -> Tensor:
    """Return the direction of place and colour along which objects most clearly differ."""
    gaps = (described - described.mean(1, keepdim=True)).flatten(0, 1).nan_to_num()
    axis: Tensor = torch.linalg.eigh(gaps.T @ gaps).eigenvectors[:, -1]
    return axis


def in_order(described: Tensor, axis: Tensor) -> Tensor:
    """Return the places, sorted along `axis`. Objects that look alike may stand for each other."""
    return described[..., :2].take_along_dim((described @ axis).argsort(-1)[..., None], dim=1)


def loose(places: Tensor, hands: Tensor, episodes: Tensor) -> bool:
    """Return whether these are objects' places: mostly in view, and not implied by the hand.

    The hand implies the mean of the places in other episodes' frames with nearby latents.

    Args:
        places: [frames, objects, 2].
        hands: [frames, latents].
        episodes: [frames], equal within an episode.
    """
    seen = places[:, 0, 0].isfinite()
    if seen.float().mean() < 0.5:
        return False
    places, hands, episodes = places[seen].flatten(1), hands[seen], episodes[seen]
    gaps = torch.cdist(hands, hands).masked_fill_(episodes[:, None] == episodes, torch.inf)
    implied = (-0.5 * (gaps / _NEARBY).square()).softmax(-1) @ places
    stray, spread = ((places - at).square().sum(-1).mean() for at in (implied, places.mean(0)))
    return bool((stray > _LEAST_SHARE * spread) & (stray.sqrt() > _LEAST_MOTION))


def resting(places: Sequence[Tensor]) -> bool:
    """Return whether these mostly stay put, given each episode's, [steps, objects, 2].

    An elbow that the hand leaves free differs between episodes as objects do, but it never rests.
    """
    moves = torch.cat([episode.diff(dim=0) for episode in places])
    return bool(torch.linalg.vector_norm(moves, dim=-1).nanmedian() < _LEAST_MOTION)


def extent(places: Tensor) -> tuple[Tensor, Tensor]:
    """Return the objects' mean place, and how far from it they go."""
    origin = places.nanmean((0, 1))
    gaps = torch.linalg.vector_norm(places - origin, dim=-1)
    return origin, gaps.nanquantile(0.98).clamp(min=_LEAST_MOTION)
