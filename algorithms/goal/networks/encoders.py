"""From frames to latents, and back. Frames are [batch, height, size, 3], in 0…255, of any type.

That order is channels-last, the fastest for these convolutions, and no layer leaves it. Cameras
share the convolutions, and their features meet in the first linear layer.
"""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional

from blockrl.envs.common.errors import InputError
from blockrl.envs.goal.layout import ObservationLayout

_MIN_LOG_VARIANCE = -6.907755278982137  # log 1e-3
_CELL = 12
"""Pixels between the VAE's innermost features. With n of them a side, it covers 12·(n + 1)."""


class Encoder(nn.Module, ABC):
    """Maps frames to latents. A subclass is made as `cls(layout, latent_size)`.

    Its weights' shapes must follow from those two, since a stored policy is rebuilt from them.
    """

    @abstractmethod
    def forward(self, frames: Tensor) -> Tensor:
        """Return [batch, latent_size], given [batch, cameras·size, size, 3] in 0…255."""

    def load_pretrained(self, source: str | None) -> None:
        """Fetch weights before training, given `algo.encoder_weights`. Acting never calls it."""
        if source is not None:
            raise InputError(f"algo.encoder_weights: {type(self).__name__} is not pretrained.")


class FirstLayer(nn.Conv2d):
    """Convolves (frames / 255 − ½). Scaling the kernel instead saves two passes over a batch."""

    def forward(self, frames: Tensor) -> Tensor:
        """Return the maps."""
        assert self.bias is not None
        bias = self.bias - 0.5 * self.weight.sum(dim=(1, 2, 3))
        images = frames.float().permute(0, 3, 1, 2)
        return functional.conv2d(images, self.weight / 255, bias, self.stride)


class _Upsampling(nn.ConvTranspose2d):
    """Adds its bias apart: oneDNN's own gradient for it costs as much as the whole layer."""

    def forward(self, maps: Tensor) -> Tensor:  # type: ignore[override]
        assert self.bias is not None
        maps = functional.conv_transpose2d(maps, self.weight, None, self.stride)
        return maps.add_(self.bias[:, None, None])


def by_camera(frames: Tensor) -> Tensor:
    """Return each camera's image as a row of its own: [batch·cameras, size, size, …]."""
    return frames.unflatten(1, (-1, frames.shape[2])).flatten(0, 1)


def _flatten(maps: Tensor, head: nn.Linear) -> Tensor:
    return maps.permute(0, 2, 3, 1).reshape(-1, head.in_features)


def _cells(size: int) -> int:
    return math.ceil(size / _CELL) - 1


def keep_variance(module: nn.Module) -> None:
    """Give convolutions He's initialisation."""
    # torch's default shrinks the signal at each ReLU, which costs a short run its first minute.
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d) and layer.bias is not None:
            nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
            nn.init.zeros_(layer.bias)


class GaussianEncoder(Encoder):
    """The VAE's encoder, q(z|x). It is never told the domain."""

    def __init__(self, layout: ObservationLayout, latent_size: int) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            FirstLayer(3, 16, 5, stride=3),
            nn.ReLU(inplace=True),
            nn.Conv2d(16, 32, 3, stride=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 64, 3, stride=2),
            nn.ReLU(inplace=True),
        )
        self.padding = -layout.size % _CELL
        self.head = nn.Linear(len(layout.cameras) * _cells(layout.size) ** 2 * 64, 2 * latent_size)
        keep_variance(self.trunk)

    def forward(self, frames: Tensor) -> Tensor:
        """Return the means, [batch, latents]."""
        return self.posterior(frames)[0]

    def posterior(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Return the means and the log variances."""
        images = by_camera(frames)
        if self.padding:
            images = functional.pad(images, (0, 0, 0, self.padding, 0, self.padding))
        mean, spread = self.head(_flatten(self.trunk(images), self.head)).float().chunk(2, dim=-1)
        return mean, _MIN_LOG_VARIANCE + spread.abs()


class NormedEncoder(Encoder):
    """The encoder of DBC and MISA: four 3×3 convolutions, then a LayerNorm."""

    def __init__(self, layout: ObservationLayout, latent_size: int, channels: int = 32) -> None:
        super().__init__()
        layers: list[nn.Module] = [FirstLayer(3, channels, 3, stride=2), nn.ReLU(inplace=True)]
        for _ in range(3):
            layers += [nn.Conv2d(channels, channels, 3), nn.ReLU(inplace=True)]
        side = (layout.size - 3) // 2 + 1 - 3 * 2
        self.trunk = nn.Sequential(*layers)
        self.head = nn.Linear(len(layout.cameras) * channels * side * side, latent_size)
        self.norm = nn.LayerNorm(latent_size)
        keep_variance(self.trunk)

    def forward(self, frames: Tensor) -> Tensor:
        """Return the latents, [batch, latents]."""
        features = _flatten(self.trunk(by_camera(frames)), self.head)
        latents: Tensor = self.norm(self.head(features).float())
        return latents


class Decoder(nn.Module):
    """From a code to a frame in about 0…1."""

    def __init__(self, layout: ObservationLayout, code_size: int) -> None:
        super().__init__()
        self.size, self.cells = layout.size, _cells(layout.size)
        self.stem = nn.Linear(code_size, len(layout.cameras) * self.cells**2 * 64)
        self.trunk = nn.Sequential(
            _Upsampling(64, 32, 3, stride=2),
            nn.ReLU(inplace=True),
            _Upsampling(32, 16, 3, stride=2),
            nn.ReLU(inplace=True),
        )
        # A transposed convolution (kernel 6, stride 3) to 3 channels, with each three pixels of
        # a row taken as one of 9 channels. The map is the same, and oneDNN is far faster at it.
        self.pixels = nn.ConvTranspose2d(16, 9, (6, 2), stride=(3, 1), bias=False)
        self.colour = nn.Parameter(torch.full((3,), 0.5))
        # Spreads that over a row. The compiler cannot vectorise a `repeat`.
        self.in_row = nn.Buffer(torch.eye(3).repeat(1, self.size), persistent=False)
        keep_variance(self.trunk)

    def forward(self, codes: Tensor) -> Tensor:
        """Return the images."""
        maps = self.stem(codes).view(-1, self.cells, self.cells, 64).permute(0, 3, 1, 2)
        rows = self.pixels(self.trunk(maps)).permute(0, 2, 3, 1).flatten(2).float()
        rows = rows[:, : self.size, : 3 * self.size] + (self.colour[:, None] * self.in_row).sum(0)
        return rows.reshape(len(codes), -1, self.size, 3)
