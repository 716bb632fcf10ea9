"""Cut the foreground out of one domain's frames: the scenery is what stays still.

A pixel's background is a colour that it often has, to within the noise. Where the robot or an
object also rests for long, it is the one of those that is most like the scenery around it.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

_CANDIDATES = 32
_SURE, _RAREST = 0.8, 0.04
"""Shares of the frames in which a pixel has one colour."""
_LEAST_NOISE, _MOST_NOISE = 2.0, 16.0
"""In levels. More is the scenery itself moving, as when the camera does."""
_RAMP = 24.0
"""Levels above the noise over which a pixel becomes opaque."""
_BLEEDING = 0.25
"""The share of a pixel's difference that blur and compression may spill onto its neighbours."""
_REACH = 0.06
"""How far around a pixel the scenery is looked at, as a share of the picture's side."""
_UNLIKE = 15.0


class StillMatte(nn.Module):
    """As `Matte`, for views from one domain."""

    def __init__(self, frame_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.background = nn.Buffer(torch.zeros(frame_shape))
        self.floor = nn.Buffer(torch.zeros(()))
        self.slopes = nn.Buffer(torch.zeros((*frame_shape[:2], 1)))
        """α for each level above the floor, and 0 where nothing stays still."""

    def fit(self, views: Tensor) -> tuple[float, float]:
        """Find the background, and return 1 and the share of the picture that stays still."""
        frames = views[0].float()
        median = frames.median(0).values
        frames = frames / _lights(frames, median)
        noise = float(_gaps(frames, median).median(0).values.quantile(0.25))
        self.floor.fill_(_LEAST_NOISE + 2 * min(noise, _MOST_NOISE))

        supports, colours = [], []
        for candidate in frames[:: -(-len(frames) // _CANDIDATES)]:
            alike = (_gaps(frames, candidate) <= self.floor).float()
            supports.append(alike.mean(0))
            colours.append((alike * frames).sum(0) / alike.sum(0))
        support, colour = torch.stack(supports), torch.stack(colours)
        best, commonest = support.max(0, keepdim=True)
        around = _inpainted(colour.take_along_dim(commonest, dim=0)[0], best[0] >= _SURE)
        merit = support.log() - _gaps(colour, around) / _UNLIKE - 1e3 * (support < _RAREST)
        chosen = torch.where(best >= _SURE, commonest, merit.argmax(0, keepdim=True))
        self.background.copy_(colour.take_along_dim(chosen, dim=0)[0])
        self.slopes.copy_((best[0] >= _RAREST) / _RAMP)
        return 1.0, float((best > 0.5).float().mean())

    def forward(self, views: Tensor) -> Tensor:
        """Return cutouts as bytes, [states, height, size, 4]: α·F, and then α."""
        frames = views[0].float()
        frames = frames / _lights(frames, self.background)
        gaps = _gaps(frames, self.background)
        beside = functional.max_pool2d(gaps[..., 0], 3, stride=1, padding=1)[..., None]
        above = gaps - self.floor - _BLEEDING * beside
        opacity = torch.where(self.slopes > 0, above * self.slopes, 1).clamp_(0, 1)
        colours = (frames - (1 - opacity) * self.background).clamp_(min=0).minimum(255 * opacity)
        return torch.cat([colours, 255 * opacity], dim=-1).round_().byte()


def _gaps(frames: Tensor, other: Tensor) -> Tensor:
    return (frames - other).abs_().amax(-1, keepdim=True)


def _lights(frames: Tensor, background: Tensor) -> Tensor:
    """Return each frame's exposure and white balance against the background, camera by camera."""
    size = frames.shape[2]
    ratios = ((frames + 8) / (background + 8)).unflatten(1, (-1, size))[:, :, ::3, ::3]
    gains = ratios.flatten(2, 3).median(2).values.where(background.any(), 1)
    return gains.repeat_interleave(size, dim=1)[:, :, None]


def _inpainted(image: Tensor, known: Tensor) -> Tensor:
    """Return the mean of the known pixels near each, within its camera's picture."""
    size = image.shape[1]
    pixels = torch.arange(size, device=image.device)
    kernel = (-(pixels[:, None] - pixels).abs() / (_REACH * size)).exp()
    weighted = functional.pad(image, (0, 1), value=1) * (known + 1e-9)
    sums = torch.einsum("yi,cijp,xj->cyxp", kernel, weighted.unflatten(0, (-1, size)), kernel)
    return (sums[..., :3] / sums[..., 3:]).flatten(0, 1)
