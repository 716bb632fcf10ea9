"""Tell the foreground from aligned frames, and invent looks to paste behind it."""

import torch
from torch import Generator, Tensor
from torch.nn import functional

from blockrl.algorithms.goal.keypoints import bin_colours

TOLERANCE = 15
"""Pixels count as equal if no channel differs by this much, of 255."""

_BORROWED = 0.15
# The strongest noise at each number of cells a side, and then at single pixels.
_GRAINS = {2: 0.6, 4: 0.7, 8: 0.6, 16: 0.45}
_PIXEL_GRAIN = 0.2


def foreground(views: Tensor) -> Tensor:
    """Return the pixels on which all domains agree, given frames [domains, …, height, size, 3]."""
    return (views.amax(0) - views.amin(0)).amax(-1) < TOLERANCE


def agreed_motion(before: Tensor, after: Tensor) -> float:
    """Return the foreground's share of the pixels that a step changes in every domain.

    It is near 1 where a robot looks the same everywhere, and near 0 where light or paint differ.

    Args:
        before: Aligned frames, [domains, steps, height, size, 3].
        after: The frames one step later.
    """
    moved = ~foreground(torch.stack([before, after])).any(0)
    agreed = foreground(before) | foreground(after)
    return float((moved & agreed).sum() / moved.sum().clamp(min=1))


def invent_looks(count: int, size: int, palette: Tensor, generator: Generator) -> Tensor:
    """Return pictures, [count, size, size, 3], each of two regions of coloured noise.

    They come from random numbers, and show no domain's background. Some take their main colour
    from the foreground's `palette`, so that colour alone never gives the robot away.
    """
    device = palette.device

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, device=device)

    def noise(channels: int, side: int) -> Tensor:
        coarse = 2 * uniform(count, channels, side, side) - 1
        return functional.interpolate(coarse, size, mode="bilinear")

    # Real pictures vary more in brightness than in hue, and each has its own grain.
    colourful = uniform(count, 1, 1, 1)
    texture = torch.zeros((count, 3, size, size), device=device)
    for side, strongest in (*_GRAINS.items(), (size, _PIXEL_GRAIN)):
        layer = noise(4, side)
        strength = strongest * uniform(count, 1, 1, 1) ** 2
        texture += strength * (layer[:, :1] + colourful * layer[:, 1:])
    drawn = torch.multinomial(palette + 1e-9, count, replacement=True, generator=generator)
    borrowed = bin_colours(device)[drawn, :, None, None] + uniform(count, 1, 1, 1) ** 3 * texture
    free = uniform(count, 3, 1, 1) * uniform(count, 1, 1, 1).sqrt() + texture
    pictures = torch.where(uniform(count, 1, 1, 1) < _BORROWED, borrowed, free)
    pictures = (255 * pictures.clamp(0, 1)).byte()
    regions = noise(1, 3) + 0.3 * noise(1, 8) > 0
    return torch.where(regions, pictures, pictures.roll(1, 0)).permute(0, 2, 3, 1).contiguous()


def paste(frames: Tensor, kept: Tensor, looks: Tensor) -> Tensor:
    """Return `frames` where `kept` is 255, and `looks` where it is 0. All three are bytes."""
    return looks ^ ((looks ^ frames) & kept)
