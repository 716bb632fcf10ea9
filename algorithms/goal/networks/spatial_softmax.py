"""An encoder that knows no colours: standardised images, batch norm, and soft-argmax points."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from blockrl.algorithms.goal.networks.actor_critic import full_precision, mlp
from blockrl.algorithms.goal.networks.encoders import Encoder, by_camera
from blockrl.envs.goal.layout import ObservationLayout

_POINTS = 32
_PEAKED = 8
_PEAK_POWER = 4
_FLOOR = 25.0
"""Added to a channel's variance, in levels squared, so that a blank image stays blank."""


def cell_middles(side: int, device: torch.device | None = None) -> Tensor:
    """Return each cell's middle in [−1, 1], across and down, row by row: [side², 2]."""
    line = torch.linspace(1 / side - 1, 1 - 1 / side, side, device=device)
    return torch.cartesian_prod(line, line).flip(-1)


class PointNetwork(nn.Module):
    """From planes, [batch·cameras, planes, size, size], to points in them, and on to latents.

    A point is the mean place under a softmax over a map. It moves with what it has found, so it
    also holds in places that training seldom saw.
    """

    def __init__(
        self, layout: ObservationLayout, planes: int, latent_size: int, channels: int
    ) -> None:
        super().__init__()
        self.fine = nn.Sequential(
            _Block(planes, channels // 2, 4, stride=2),
            _Block(channels // 2, channels, 3, stride=2),
            _Block(channels, channels, 3),
        )
        self.coarse = nn.Sequential(
            _Block(channels, 2 * channels, 3, stride=2), _Block(2 * channels, 2 * channels, 3)
        )
        self.spread = nn.Conv2d(2 * channels, channels, 1, bias=False)
        self.joined = _Block(channels, channels, 3)
        self.maps = nn.Linear(channels, _POINTS, bias=False)
        self.side = (layout.size // 2 + 1) // 2
        self.grid = nn.Buffer(cell_middles(self.side), persistent=False)
        inputs = 2 * _POINTS * len(layout.cameras)
        self.direct = nn.Linear(inputs, latent_size)
        self.bent = mlp(inputs, [128, 128], latent_size)
        self.used = nn.Buffer(torch.ones(latent_size))
        """0 for a latent that is kept at 0."""

    def forward(self, planes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the latents, the maps [images, points, cells], and the features behind those."""
        fine = self.fine(planes)
        wide = functional.interpolate(self.spread(self.coarse(fine)), scale_factor=2)
        features = self.joined(fine + wide[:, :, : self.side, : self.side]).permute(0, 2, 3, 1)
        maps = self.maps(features.flatten(1, 2))
        # A place needs more digits than bfloat16 has.
        with full_precision(maps):
            maps = maps.mT.float().contiguous()
            points = 3 * (maps.softmax(-1) @ self.grid).reshape(-1, self.direct.in_features)
            return (self.direct(points) + self.bent(points)) * self.used, maps, features


class Reading(NamedTuple):
    """What the encoder makes of frames, a row each."""

    latents: Tensor
    keypoint_std: Tensor
    """How widely each of the first camera's maps spreads. Object i has map i."""
    evidence: Tensor
    """How wide and how high every map is, and the mean and the peak of every feature."""


class SpatialSoftmaxEncoder(Encoder):
    """Each image is standardised by channel, which undoes exposure, a colour cast and haze."""

    def __init__(self, layout: ObservationLayout, latent_size: int, channels: int = 32) -> None:
        super().__init__()
        self.network = PointNetwork(layout, 3, latent_size, channels)
        self._cameras = len(layout.cameras)
        self.evidence_size = 2 * (_POINTS + channels) * self._cameras
        self.from_peaks = nn.Buffer(torch.zeros(_PEAKED, 2, latent_size))
        """How the latents follow the first maps' points, when those move to their highest peaks.

        A map that wavers between two places has its mean at neither.
        """

    def forward(self, frames: Tensor) -> Tensor:
        """Return the latents, [batch, latents]."""
        return self._latents(*self.network(standardised(frames))[:2])

    def read(self, frames: Tensor) -> Reading:
        """Return the latents, and what tells how far they can be trusted."""
        latents, maps, features = self.network(standardised(frames))
        probs, grid, features = maps.softmax(-1), self.network.grid, features.flatten(1, 2)
        variances = probs @ grid.square().sum(-1) - (probs @ grid).square().sum(-1)
        spreads, heights = variances.clamp(min=1e-4).log() / 4, maps.logsumexp(-1) / 10
        evidence = torch.cat([spreads, heights, features.mean(1), features.amax(1) / 4], dim=1)
        return Reading(
            self._latents(latents, maps),
            variances.unflatten(0, (-1, self._cameras))[:, 0].clamp(min=0).sqrt(),
            evidence.reshape(-1, self.evidence_size),
        )

    def _latents(self, latents: Tensor, maps: Tensor) -> Tensor:
        side = self.network.side
        with full_precision(maps):
            probs = maps.unflatten(0, (-1, self._cameras))[:, 0, :_PEAKED].softmax(-1)
            around = 9 * functional.avg_pool2d(probs.unflatten(-1, (side, side)), 3, 1, 1)
            peaks = probs * around.flatten(2) ** _PEAK_POWER
            moves = (peaks / peaks.sum(-1, keepdim=True) - probs) @ self.network.grid
            return latents + moves.flatten(1) @ self.from_peaks.flatten(0, 1)


def standardised(frames: Tensor) -> Tensor:
    """Return each camera's image as planes of mean 0 and variance 1, [images, 3, size, size]."""
    images = by_camera(frames).permute(0, 3, 1, 2).float().contiguous()
    mean = images.mean((2, 3), keepdim=True)
    gain = (images.square().mean((2, 3), keepdim=True) - mean.square() + _FLOOR).rsqrt()
    return torch.addcmul(-mean * gain, images, gain).contiguous(memory_format=torch.channels_last)


class _Block(nn.Module):
    """Only a gradient step normalises by its batch, so latents never do."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, images: Tensor) -> Tensor:
        norm, learning = self.norm, self.training and torch.is_grad_enabled()
        moments = norm.running_mean, norm.running_var
        maps = self.convolution(images)
        return functional.batch_norm(maps, *moments, norm.weight, norm.bias, learning).relu_()
