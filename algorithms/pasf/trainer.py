"""PA-SF's learner: a VAE, the latents and skew weights that it gives, and SAC on those."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Generator, Tensor

from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.goal.encoders import GaussianEncoder
from blockrl.algorithms.goal.plan import per_domain
from blockrl.algorithms.goal.sac import Terms, relabel
from blockrl.algorithms.goal.trainer import GoalTrainer, floats
from blockrl.algorithms.pasf.losses import skew_weights
from blockrl.algorithms.pasf.settings import PASFSettings
from blockrl.algorithms.pasf.vae import VAE
from blockrl.envs.goal.contract import Frames, GoalFacts

# Frames encoded at once: on a CPU, few enough that their activations stay in its cache.
_CPU_CHUNK, _GPU_CHUNK = 64, 2048


class PASFTrainer(GoalTrainer[PASFSettings]):
    """SAC never touches a frame: it reads latents that are recomputed after each VAE round."""

    def __init__(self, settings: PASFSettings, facts: GoalFacts, device: torch.device) -> None:
        super().__init__(settings, facts, device)
        encoder = cast(GaussianEncoder, self.policy.encoder)
        self.vae = self.networks["encoder"] = VAE(encoder, self.domains, settings).to(device)
        self.optimizers["vae"] = self._adam((self.vae.parameters(), settings.lr))
        self.optimizers["sac"] = self._adam((self.sac.parameters(), settings.sac_lr))
        self.latents = torch.zeros((self.buffer.slots, settings.latent_size), device=device)
        self.log_densities = torch.zeros(self.buffer.slots, device=device)
        self.columns = {"latents": self.latents, "log_densities": self.log_densities}
        self.skewed = False
        self._cumulative = torch.zeros(0)

    def store(self, batches: Sequence[Arrays]) -> None:
        """Add episodes, each frame with a latent and a skew weight of its own."""
        super().store(batches)
        self._weigh()

    @torch.no_grad()
    def propose_goals(self, domains: Sequence[int]) -> Frames:
        """Return a goal image to explore towards in each of `domains`."""
        wanted, generator = torch.tensor(domains).to(self.device), self._common_generator()
        if self.settings.goals_from == "prior":
            return _as_bytes(self.vae.decode(self._draw_prior(len(wanted), generator), wanted))
        return self.buffer.frames[self._draw_skewed(wanted, generator)].cpu().numpy()

    def fit_sac(self, updates: int) -> Metrics:
        """Train SAC on the stored latents, with relabelled goals."""
        return floats(self._update_sac(updates))

    def fit_vae(self, batches: int, aligned_only: bool = False) -> Metrics:
        """Train the VAE. The stored latents are stale until `refresh`."""
        return floats(self._update_vae(batches, aligned_only))

    def refresh(self, skewed: bool) -> None:
        """Recompute the latent of every frame in replay, and if `skewed` its weight."""
        self.skewed = skewed
        for domain, slots in enumerate(self.buffer.replay_slots()):
            self._encode(slots, domain)
        self._weigh()

    @torch.no_grad()
    def reconstructions(self, count: int) -> Frames | None:
        """Return rows of frames, their reconstructions, and those under the next domain's index."""
        if not all(self.buffer.sizes):
            return None
        domains = self.buffer.deal(count)
        frames = self.buffer.frames[self.buffer.draw_steps(domains, self._common_generator()) + 1]
        latents = self.vae.encoder(frames)
        shifts = (0, 1) if self.settings.domain_decoder else (0,)
        images = [self.vae.decode(latents, (domains + shift) % self.domains) for shift in shifts]
        return _as_bytes(torch.stack([frames / 255, *images]))

    def state_dict(self) -> dict[str, Any]:
        """Return all that resuming needs."""
        return {**super().state_dict(), "skewed": self.skewed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Copy a saved state in."""
        super().load_state_dict(state)
        self.skewed = state["skewed"]
        self._weigh()

    def _update_sac(self, count: int) -> Terms:
        settings, buffer, noise = self.settings, self.buffer, self.noise
        domains = buffer.deal(self._rows(settings.sac_batch))
        shares = (settings.resampled_goals, settings.future_goals)

        def loss() -> tuple[Tensor, Terms]:
            if settings.goals_from == "prior":
                goals = self._draw_prior(len(domains), noise)
            else:
                goals = self.latents.index_select(0, self._draw_skewed(domains, noise))
            slots = buffer.draw_steps(domains, noise)
            return self.sac.loss(relabel(buffer, self.latents, slots, goals, shares, noise), noise)

        return self._fit("sac", loss, count, after=self.sac.update_target)

    def _update_vae(self, count: int, aligned_only: bool = False) -> Terms:
        settings, buffer, noise = self.settings, self.buffer, self.noise
        each = self._rows(per_domain(settings.vae_batch, settings, self.facts))
        domains = buffer.deal(each * self.domains)
        aligning = aligned_only or settings.alpha_mmd > 0 or settings.alpha_diff > 0

        def loss() -> tuple[Tensor, Terms]:
            slots = [] if aligned_only else [self._draw_skewed(domains, noise)]
            if aligning:
                slots.append(buffer.draw_aligned(each, noise).T.flatten())
            frames = buffer.frames.index_select(0, torch.cat(slots))
            inputs, rows = self._augment(frames, noise), len(domains)
            return self.vae.loss(inputs, frames[:rows], rows if aligning else 0, noise)

        return self._fit("vae", loss, count)

    def _augment(self, frames: Tensor, generator: Generator) -> Tensor:
        """Return stored frames as the encoder is to see them."""
        return frames

    def _annotate(self, slots: Tensor, batch: Arrays) -> None:
        self._encode(slots.flatten(), batch["domain"])

    @torch.no_grad()
    def _encode(self, slots: Tensor, domain: int) -> None:
        generator = self._common_generator()
        for chunk in slots.split(_CPU_CHUNK if self.device.type == "cpu" else _GPU_CHUNK):
            frames = self.buffer.frames.index_select(0, chunk)
            posterior = self.vae.encoder.posterior(self._augment(frames, generator))
            self.latents[chunk] = posterior[0]
            if self.skewed:
                densities = self.vae.log_density(frames, posterior, domain, generator)
                self.log_densities[chunk] = densities

    def _weigh(self) -> None:
        """Sum up the weights of replay's frames, so that domain e's rise from e to e + 1."""
        power = self.settings.skew_power if self.skewed else 0.0
        parts = self.log_densities[self.buffer.steps + 1].split(self.buffer.sizes)
        sums = [skew_weights(part, power).cumsum(0) for part in parts]
        self._cumulative = torch.cat([e + part / part[-1:] for e, part in enumerate(sums)])

    def _draw_skewed(self, domains: Tensor, generator: Generator) -> Tensor:
        uniform = torch.rand(len(domains), generator=generator, device=self.device).double()
        rows = torch.searchsorted(self._cumulative, domains + uniform, right=True)
        # The clamp matters only once the weights are NaN: the next loss then says so.
        return self.buffer.steps[rows.clamp_(max=len(self.buffer.steps) - 1)] + 1

    def _draw_prior(self, count: int, generator: Generator) -> Tensor:
        shape = (count, self.settings.latent_size)
        return torch.randn(shape, generator=generator, device=self.device)

    def _common_generator(self) -> Generator:
        """Return a generator on the device that, unlike `noise`, is the same on every rank."""
        return Generator(self.noise.device).manual_seed(int(self.rng.integers(2**63)))


def _as_bytes(images: Tensor) -> Frames:
    return (255 * images).round().clamp(0, 255).byte().cpu().numpy()
