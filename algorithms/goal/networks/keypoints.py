"""An encoder that reads its latents from points in the picture."""

import torch
from torch import Tensor, nn

from blockrl.algorithms.goal.networks.actor_critic import full_precision, mlp
from blockrl.algorithms.goal.networks.encoders import Encoder, FirstLayer, by_camera, keep_variance
from blockrl.envs.goal.layout import ObservationLayout

_LEVELS = 16
COLOURS = _LEVELS**3
"""Colours are counted in so many bins."""

_KEYPOINTS = 16


def colour_bins(frames: Tensor) -> Tensor:
    """Return each pixel's bin, given frames in 0…255 of any type."""
    red, green, blue = (frames.float() * (_LEVELS / 256)).long().unbind(-1)
    return (red * _LEVELS + green) * _LEVELS + blue


class KeypointEncoder(Encoder):
    """Finds points in the picture, and reads the latents from where they are.

    A point is the mean place under a softmax over a map. It moves with what it has found, so it
    also holds in places that training seldom saw. The last latents are `objects` points of their
    own, as (point − origin)·gain: the others soon cling to the hand, and would never find one.
    Every camera gives points, and the first gives the objects'.
    """

    def __init__(
        self, layout: ObservationLayout, latent_size: int, channels: int = 24, objects: int = 0
    ) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            FirstLayer(4, channels // 2, 4, stride=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels // 2, channels, 3, stride=2, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.ReLU(inplace=True),
        )
        self.palette = nn.Buffer(torch.zeros(COLOURS))
        """How strongly each colour speaks for the foreground. It is a fourth channel."""
        self.maps = nn.Linear(channels, _KEYPOINTS + objects, bias=False)
        self.maps.weight.data[_KEYPOINTS:] = 0
        places = torch.linspace(-1, 1, layout.size // 4)
        self.grid = nn.Buffer(torch.cartesian_prod(places, places).flip(-1), persistent=False)
        self.cameras = len(layout.cameras)
        self.direct = nn.Linear(2 * _KEYPOINTS * self.cameras, latent_size - 2 * objects)
        self.bent = mlp(2 * _KEYPOINTS * self.cameras, [64], latent_size - 2 * objects)
        self.origins = nn.Buffer(torch.zeros(objects, 2))
        self.gains = nn.Buffer(torch.zeros(objects, 1))
        keep_variance(self.trunk)

    def forward(self, frames: Tensor) -> Tensor:
        """Return the latents, [batch, latents]."""
        frames = by_camera(frames)
        likely = self.palette[colour_bins(frames)]
        inputs = torch.cat([frames.float(), 255 * likely[..., None]], dim=-1)
        features = self.trunk(inputs).permute(0, 2, 3, 1).flatten(1, 2)
        maps = self.maps(features)
        # A place needs more digits than bfloat16 has.
        with full_precision(maps):
            maps = maps.float().transpose(1, 2).unflatten(0, (-1, self.cameras))
            points = maps.softmax(-1) @ self.grid
            shared = 3 * points[:, :, :_KEYPOINTS].flatten(1)
            own = (points[:, 0, _KEYPOINTS:] - self.origins) * self.gains
            return torch.cat([self.direct(shared) + self.bent(shared), own.flatten(1)], dim=-1)
