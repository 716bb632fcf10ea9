"""Goals from rare frames and from later in an episode, as in Skew-Fit and hindsight replay."""

from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Generator, Tensor

from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.goal.replay.buffer import EpisodeBuffer
from blockrl.algorithms.goal.settings.hindsight import HindsightSettings
from blockrl.algorithms.goal.trainer import Goals
from blockrl.envs.goal.contract import Frames

S = TypeVar("S", bound=HindsightSettings)

_WIDEST = 40
"""How far α·ℓ counts from its mean, as in Skew-Fit's code."""


def skew_weights(log_densities: Tensor, power: float) -> Tensor:
    """w ∝ p̂(x)^α = exp(α·ℓ), summing to 1 over one domain's frames."""
    exponents = power * log_densities.double()
    return (exponents - exponents.mean()).clamp_(-_WIDEST, _WIDEST).softmax(dim=0)


def relabel(
    buffer: EpisodeBuffer,
    latents: Tensor,
    slots: Tensor,
    resampled: Tensor,
    shares: tuple[float, float],
    generator: Generator,
) -> Tensor:
    """Return the latents of a hindsight goal for each step after `slots`.

    Args:
        buffer: Where the episodes are.
        latents: The latent of each of its slots.
        slots: [batch].
        resampled: A fresh goal for each row, [batch, latents].
        shares: Of rows that get the fresh goal, and a later frame. The rest keep their own goal.
        generator: For the choices.
    """
    choice = torch.rand(len(slots), generator=generator, device=slots.device)
    future, own = buffer.draw_future(slots, generator), buffer.last[slots] + 1
    stored = latents.index_select(0, torch.where(choice < sum(shares), future, own))
    return torch.where(choice[:, None] < shares[0], resampled, stored)


class SkewedGoals(Goals[S]):
    """Draws stored frames by their skew weights, and relabels."""

    def propose_goals(self, domains: Sequence[int]) -> Frames:
        """Return a stored frame to explore towards in each of `domains`."""
        wanted, generator = torch.tensor(domains).to(self.device), self.trainer.common_generator()
        return self.buffer.frames[self.draw_frames(wanted, generator)].cpu().numpy()

    def draw_frames(self, domains: Tensor, generator: Generator) -> Tensor:
        """Return the slot of a frame in each of `domains`, by the weights."""
        uniform = torch.rand(len(domains), generator=generator, device=self.device).double()
        rows = torch.searchsorted(self._cumulative, domains + uniform, right=True)
        # The clamp matters only once the weights are NaN: the next loss then says so.
        return self.buffer.steps[rows.clamp_(max=len(self.buffer.steps) - 1)] + 1

    def draw_steps(self, domains: Tensor) -> tuple[Tensor, Tensor]:
        """Return steps, and their goals after relabelling."""
        fresh, slots = self.resample(domains), self.buffer.draw_steps(domains, self.noise)
        shares = (self.settings.resampled_goals, self.settings.future_goals)
        latents = self.trainer.representation.latents
        return slots, relabel(self.buffer, latents, slots, fresh, shares, self.noise)

    def resample(self, domains: Tensor) -> Tensor:
        """Return the latents of a fresh goal in each of `domains`."""
        slots = self.draw_frames(domains, self.noise)
        return self.trainer.representation.latents.index_select(0, slots)

    def skew_spread(self) -> Metrics:
        """Return 1/Σw², the count of frames that carry the skew weights, in the poorest domain."""
        weights = self._cumulative.diff(prepend=self._cumulative.new_zeros(1))
        sums = [part.square().sum() for part in weights.split(self.buffer.sizes)]
        return {"skew/effective_frames": float(1 / torch.stack(sums).max())}

    def update(self) -> None:
        """Sum up the weights of replay's frames, so that domain e's rise from e to e + 1."""
        densities = self.trainer.representation.log_density(self.buffer.steps + 1)
        power = self.settings.skew_power * self.skewed
        sums = [skew_weights(part, power).cumsum(0) for part in densities.split(self.buffer.sizes)]
        self._cumulative = torch.cat([e + part / part[-1:] for e, part in enumerate(sums)])
