"""What the controller knows beside the latents of a frame and its goal."""

import torch
from torch import Tensor, nn

from blockrl.envs.goal.layout import ObservationLayout


class Context(nn.Module):
    """How the latents moved over the stacked frames, and the standardised proprioception.

    Frames are stacked after the encoder, not before it. So a goal stays one photograph, a frame
    is stored and encoded once, and the reward does not depend on how a state was reached.
    """

    def __init__(self, layout: ObservationLayout, latent_size: int) -> None:
        super().__init__()
        self.earlier = layout.frames - 1
        self.size = self.earlier * latent_size + layout.proprio_size
        stored = layout.proprio_size > 0
        self.mean = nn.Buffer(torch.zeros(layout.proprio_size), persistent=stored)
        self.deviation = nn.Buffer(torch.ones(layout.proprio_size), persistent=stored)
        self.gain = nn.Buffer(torch.ones(()), persistent=self.earlier > 0)
        """On the latents' steps, which may be far shorter than the latents."""

    def standardise(self, proprio: Tensor) -> None:
        """Take the mean and the deviation from these readings, [steps, numbers]."""
        deviation, mean = torch.std_mean(proprio.double(), dim=0, correction=0)
        self.mean.copy_(mean)
        # A reading that stood still may yet move, and must not then swamp the others.
        still = deviation <= 1e-4 * mean.abs() + 1e-6
        self.deviation.copy_(torch.where(still, mean.abs().clamp(min=1), deviation))

    def scaled(self, proprio: Tensor) -> Tensor:
        """Return the readings, standardised."""
        return (proprio - self.mean) / self.deviation

    def forward(self, stack: Tensor, proprio: Tensor) -> Tensor:
        """Return [batch, size], given latents, newest first, [batch, frames, latents]."""
        steps = self.gain * (stack[:, :-1] - stack[:, 1:]).flatten(1)
        return torch.cat([steps, self.scaled(proprio)], dim=-1)
