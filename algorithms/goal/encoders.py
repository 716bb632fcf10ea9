"""From frames to latents, and back. Frames are [batch, 48, 48, 3], in 0…255, of any type.

That layout is channels-last, the fastest for these convolutions, and no layer leaves it.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from blockrl.algorithms.goal.networks import full_precision, mlp
from blockrl.envs.goal.contract import FRAME_SIZE

_MIN_LOG_VARIANCE = -6.907755278982137  # log 1e-3
_BOTTLENECK = 3 * 3 * 64
_KEYPOINTS = 16


class _FirstLayer(nn.Conv2d):
    """Convolves (frames / 255 − ½). Scaling the kernel instead saves two passes over a batch."""

    def forward(self, frames: Tensor) -> Tensor:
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


def _flatten(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).flatten(1)


def _keep_variance(module: nn.Module) -> None:
    # torch's default shrinks the signal at each ReLU, which costs a short run its first minute.
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d) and layer.bias is not None:
            nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
            nn.init.zeros_(layer.bias)


class GaussianEncoder(nn.Module):
    """The VAE's encoder, q(z|x). It is never told the domain."""

    def __init__(self, latent_size: int) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            _FirstLayer(3, 16, 5, stride=3),
            nn.ReLU(inplace=True),
            nn.Conv2d(16, 32, 3, stride=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 64, 3, stride=2),
            nn.ReLU(inplace=True),
        )
        self.head = nn.Linear(_BOTTLENECK, 2 * latent_size)
        _keep_variance(self.trunk)

    def forward(self, frames: Tensor) -> Tensor:
        """Return the means, [batch, latents]."""
        return self.posterior(frames)[0]

    def posterior(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Return the means and the log variances."""
        mean, spread = self.head(_flatten(self.trunk(frames))).float().chunk(2, dim=-1)
        return mean, _MIN_LOG_VARIANCE + spread.abs()


class NormedEncoder(nn.Module):
    """The encoder of DBC and MISA: four 3×3 convolutions, then a LayerNorm."""

    def __init__(self, latent_size: int, channels: int) -> None:
        super().__init__()
        layers: list[nn.Module] = [_FirstLayer(3, channels, 3, stride=2), nn.ReLU(inplace=True)]
        for _ in range(3):
            layers += [nn.Conv2d(channels, channels, 3), nn.ReLU(inplace=True)]
        side = (FRAME_SIZE - 3) // 2 + 1 - 3 * 2
        self.trunk = nn.Sequential(*layers)
        self.head = nn.Linear(channels * side * side, latent_size)
        self.norm = nn.LayerNorm(latent_size)
        _keep_variance(self.trunk)

    def forward(self, frames: Tensor) -> Tensor:
        """Return the latents, [batch, latents]."""
        latents: Tensor = self.norm(self.head(_flatten(self.trunk(frames))).float())
        return latents


class KeypointEncoder(nn.Module):
    """Finds points in the picture, and reads the latents from where they are.

    A point is the mean place under a softmax over a map. It moves with what it has found, so it
    also holds in places that training seldom saw. The last latents are `objects` points of their
    own, as (point − origin)·gain: the others soon cling to the hand, and would never find one.
    """

    def __init__(self, latent_size: int, channels: int, objects: int) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            _FirstLayer(3, channels // 2, 4, stride=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels // 2, channels, 3, stride=2, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.ReLU(inplace=True),
        )
        self.maps = nn.Linear(channels, _KEYPOINTS + objects, bias=False)
        self.maps.weight.data[_KEYPOINTS:] = 0
        places = torch.linspace(-1, 1, FRAME_SIZE // 4)
        self.grid = nn.Buffer(torch.cartesian_prod(places, places).flip(-1), persistent=False)
        self.direct = nn.Linear(2 * _KEYPOINTS, latent_size - 2 * objects)
        self.bent = mlp(2 * _KEYPOINTS, [64], latent_size - 2 * objects)
        self.origins = nn.Buffer(torch.zeros(objects, 2))
        self.gains = nn.Buffer(torch.zeros(objects, 1))
        _keep_variance(self.trunk)

    def forward(self, frames: Tensor) -> Tensor:
        """Return the latents, [batch, latents]."""
        return self.read(frames)[0]

    def read(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Return the latents, and the logits of the objects' maps, [batch, objects, cells]."""
        maps = self.maps(self.trunk(frames).permute(0, 2, 3, 1).flatten(1, 2))
        # A place needs more digits than bfloat16 has.
        with full_precision(maps):
            maps = maps.float().transpose(1, 2)
            points = maps.softmax(-1) @ self.grid
            shared = 3 * points[:, :_KEYPOINTS].flatten(1)
            own = self.scale(points[:, _KEYPOINTS:]).flatten(1)
            hand = self.direct(shared) + self.bent(shared)
        return torch.cat([hand, own], dim=-1), maps[:, _KEYPOINTS:]

    def scale(self, places: Tensor) -> Tensor:
        """Return the objects' latents, given places across and down, [batch, objects, 2]."""
        return (places - self.origins) * self.gains


def build_encoder(description: Mapping[str, Any]) -> nn.Module:
    """Return the `encoder` that a description names, of the sizes that it gives."""
    kind, latent_size = description["encoder"], description["latent_size"]
    if kind == "gaussian":
        return GaussianEncoder(latent_size)
    if kind == "keypoints":
        return KeypointEncoder(latent_size, description["channels"], description["objects"])
    return NormedEncoder(latent_size, description["channels"])


class Decoder(nn.Module):
    """From a code to an image, [batch, 48, 48, 3] in about 0…1."""

    def __init__(self, code_size: int) -> None:
        super().__init__()
        self.stem = nn.Linear(code_size, _BOTTLENECK)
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
        _keep_variance(self.trunk)

    def forward(self, codes: Tensor) -> Tensor:
        """Return the images."""
        maps = self.stem(codes).view(-1, 3, 3, 64).permute(0, 3, 1, 2)
        rows = self.pixels(self.trunk(maps)).permute(0, 2, 3, 1).flatten(2).float()
        return (rows + self.colour.repeat(FRAME_SIZE)).unflatten(2, (FRAME_SIZE, 3))
