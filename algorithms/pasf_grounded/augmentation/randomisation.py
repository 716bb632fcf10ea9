"""Invent scenery and clutter from random numbers. Pictures are floats in 0…1, planes first."""

import torch
from torch import Generator, Tensor
from torch.nn import functional

_BORROWED = 0.15
# The strongest noise at each number of cells a side, and then at single pixels.
_GRAINS = {2: 0.6, 4: 0.7, 8: 0.6, 16: 0.45}
_PIXEL_GRAIN = 0.2
_LEAVES = 16
_MOVING = 0.4


class DomainRandomiser:
    """Makes `count` pictures at a time. Some take their colours from `palette`, [colours, 3]."""

    def __init__(self, count: int, size: int, palette: Tensor, generator: Generator) -> None:
        self._count, self._size, self._palette, self._generator = count, size, palette, generator

    def scenery(self) -> Tensor:
        """Return two regions of texture, behind a frame and its goal: [2, count, 3, size, size].

        In some, one region is another picture in the goal, as on a screen or through a window.
        """
        textures = self.textures(self._colours(_BORROWED, 1)[:, 0])
        cover, colours = self._shapes(self._places(_LEAVES), 0.6, _LEAVES * self._uniform(1), 0.15)
        leaves = torch.lerp(textures, colours + 0.3 * (textures - 0.5), cover).clamp_(0, 1)
        floor = (self._noise(1, 2) + 0.3 * self._noise(1, 5) > 0).float()
        later = torch.where(self._uniform(1, 1, 1) < _MOVING, leaves.roll(1, 0), leaves)
        return torch.lerp(torch.stack([leaves, later]), textures.roll(2, 0), floor)

    def clutter(self, most: int, widest: float, borrowed: float | Tensor) -> Tensor:
        """Return colours and opacity, likewise, with 4 planes. A third of the shapes move."""
        places, shown = self._places(most), 1 + most * self._uniform(1)
        moved = places + 0.4 * self._places(most) * (self._uniform(most, 1) < 1 / 3)
        cover, colours = self._shapes(torch.stack([places, moved]), widest, shown, borrowed)
        return torch.cat([colours, cover], dim=2)

    def textures(self, colours: Tensor) -> Tensor:
        """Return noise about these colours. Real pictures vary more in brightness than in hue."""
        colourful, pictures = self._uniform(1, 1, 1), colours[..., None, None]
        contrast = self._uniform(1, 1, 1).sqrt()
        for side, strongest in (*_GRAINS.items(), (self._size, _PIXEL_GRAIN)):
            layer, strength = self._noise(4, side), strongest * self._uniform(1, 1, 1) ** 2
            pictures = pictures + contrast * strength * (layer[:, :1] + colourful * layer[:, 1:])
        return pictures.clamp_(0, 1)

    def _shapes(
        self, places: Tensor, widest: float, shown: Tensor, borrowed: float | Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the opacity and colour of ellipses and boxes, of which `shown` are in each."""
        most, size, device = places.shape[-2], self._size, places.device
        radii = 0.05 + widest * self._uniform(most, 1) ** 3
        radii = radii * (0.6 * self._places(most) * self._uniform(most, 1)).exp()
        power = torch.where(self._uniform(most, 1, 1) < 0.5, 2.0, 8.0)
        line = torch.linspace(-1, 1, size, device=device)
        rows, columns = (((line - places[..., None]) / radii[..., None]).abs() ** power).unbind(-2)
        rows = rows + 9 * (torch.arange(most, device=device) + 1 > shown)[..., None]
        # Later shapes lie over earlier ones.
        inside = (rows[..., None] < 1 - columns[..., None, :]).byte()
        ranks = torch.arange(1, most + 1, device=device, dtype=torch.uint8)[:, None, None]
        top = (inside * ranks).amax(-3).flatten(-2).long()[..., None, :]
        colours = functional.pad(self._colours(borrowed, most).mT, (1, 0))
        painted = colours.expand(*top.shape[:-2], -1, -1).take_along_dim(top, dim=-1)
        shading = 1 + 0.25 * self._noise(1, size // 4)
        cover = (top > 0).float().unflatten(-1, (size, size))
        return cover, (painted.unflatten(-1, (size, size)) * shading).clamp_(max=1)

    def _colours(self, borrowed: float | Tensor, each: int) -> Tensor:
        drawn = self._palette[(self._uniform(each) * len(self._palette)).long()]
        free = torch.lerp(self._uniform(each, 1), self._uniform(each, 3), self._uniform(each, 1))
        vivid = torch.where(self._uniform(each, 1) < 0.4, self._uniform(each, 3), free)
        dimmed = vivid * self._uniform(1, 1) ** 0.35
        return torch.where(self._uniform(each, 1) < borrowed, drawn, dimmed)

    def _places(self, each: int) -> Tensor:
        return 2 * self._uniform(each, 2) - 1

    def _uniform(self, *shape: int) -> Tensor:
        device = self._palette.device
        return torch.rand((self._count, *shape), generator=self._generator, device=device)

    def _noise(self, channels: int, side: int) -> Tensor:
        coarse = 2 * self._uniform(channels, side, side) - 1
        return functional.interpolate(coarse, self._size, mode="bilinear")
