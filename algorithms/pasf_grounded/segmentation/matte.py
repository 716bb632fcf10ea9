"""Cut the foreground out of aligned frames, by how much of each background shows through.

With a foreground F of opacity α, domain d shows g_d·α·F + (1 − α)·B_d, where g_d is its light. So
the views differ by (1 − α) times what the backgrounds differ by (Smith and Blinn, 1996). Noise and
shading add a floor to that difference, which is measured on pixels that move.
"""

import torch
from torch import Tensor, nn

_MOVED = 20.0
"""Levels, of 255, by which a pixel that has moved differs from its median."""
_BARE = 0.97
"""The quantile of a pixel's spread at which nothing is taken to cover it."""
_LEAST_SPREAD = 10.0
_LEAST_AGREEMENT = 0.5
_BRIGHTEST = 2.0
"""A domain's light, over the mean of all. What differs by more is paint."""


class Matte(nn.Module):
    """Views are [domains, states, height, size, 3]. Until it is fitted, all is foreground."""

    def __init__(self, domains: int, frame_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.gains = nn.Buffer(torch.ones(domains, 1, 1, 1, 3))
        self.background = nn.Buffer(torch.zeros(frame_shape))
        """The mean of the domains' backgrounds."""
        self.floor = nn.Buffer(torch.zeros(()))
        self.slopes = nn.Buffer(torch.zeros((*frame_shape[:2], 1)))
        """1 − α for each level of spread above the floor."""

    def fit(self, views: Tensor) -> tuple[float, float]:
        """Measure the lights and backgrounds.

        Returns:
            How well the domains agree on what moves, from 0 (as little as on what it covers) to 1,
            and the share of the picture in which their backgrounds differ.
        """
        medians = views.median(1, keepdim=True).values.float()
        moved = ((views - medians).abs_().amax(-1) > _MOVED).float().mean(0) > 0.5
        if not moved.any():
            return 1.0, 0.0
        # A background that has been uncovered moves too, so the closer half is taken.
        pixels, gains = views[:, moved].float(), torch.ones_like(self.gains[:, 0, 0])
        for _ in range(3):
            spreads = _spread(pixels / gains)[1][:, 0]
            totals = pixels[:, spreads <= spreads.median()].mean(1, keepdim=True) + 1
            gains = (totals / totals.mean(0)).clamp(1 / _BRIGHTEST, _BRIGHTEST)
        self.gains.copy_(gains[:, None, None])
        means, spreads = _spread(views / self.gains)
        widest = spreads.kthvalue(max(round(_BARE * len(spreads)), 1), dim=0).values
        bare = (spreads >= 0.8 * widest).float()
        self.background.copy_((bare * means).sum(0) / bare.sum(0))
        typical = (bare * spreads).sum(0) / bare.sum(0)

        differing = moved & (typical[..., 0] > _LEAST_SPREAD)
        if not differing.any():
            return 1.0, 0.0
        agreement = 1 - float((spreads / typical)[differing].quantile(0.25))
        if agreement >= _LEAST_AGREEMENT:
            self.floor.copy_(1 + 2 * spreads[differing].quantile(0.25))
            full = (0.85 * typical).clamp(min=_LEAST_SPREAD).maximum(1.6 * self.floor)
            self.slopes.copy_(1 / (full - self.floor))
        return agreement, float((self.slopes * (typical - self.floor) > 0.5).float().mean())

    def forward(self, views: Tensor) -> Tensor:
        """Return cutouts as bytes, [states, height, size, 4]: α·F, and then α."""
        means, spreads = _spread(views / self.gains)
        through = ((spreads - self.floor) * self.slopes).clamp_(0, 1)
        opacity = 255 * (1 - through)
        colours = (means - through * self.background).clamp_(min=0).minimum(opacity)
        return torch.cat([colours, opacity], dim=-1).round_().byte()


def _spread(views: Tensor) -> tuple[Tensor, Tensor]:
    """Return the views' mean, and their root mean square distance from it."""
    means = views.mean(0)
    return means, (views - means).square_().mean(0).mean(-1, keepdim=True).sqrt_()
