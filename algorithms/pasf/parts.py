"""PA-SF's parts: a VAE as the representation, and goals from its densities or its prior."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Generator, Tensor

from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.core.updates.objective import Batch, Objective, Terms
from blockrl.algorithms.goal.replay.hindsight import SkewedGoals
from blockrl.algorithms.goal.replay.plan import per_domain
from blockrl.algorithms.goal.trainer import EncoderBatch, GoalTrainer, Representation
from blockrl.algorithms.pasf.settings import PASFSettings
from blockrl.algorithms.pasf.vae import VAE
from blockrl.envs.goal.contract import Frames


class VAERepresentation(Representation[PASFSettings]):
    """The latents are the VAE's means, and a frame's density is its likelihood under the VAE."""

    default_encoder = "gaussian"

    def __init__(self, trainer: GoalTrainer) -> None:
        super().__init__(trainer)
        layout, domains = trainer.task_spec.layout, self.buffer.layout.domains
        self.vae = VAE(self.policy.encoder, layout, domains, self.settings).to(self.device)
        self.optimizer = trainer.adam((self.vae.parameters(), self.settings.lr), name="vae")
        self.log_densities = torch.zeros(self.buffer.slots, device=self.device)

    def fit_vae(self, batches: int, aligned_only: bool = False) -> Metrics:
        """Train the VAE. The stored latents are stale until `refresh`."""
        trainer, settings, buffer, noise = self.trainer, self.settings, self.buffer, self.noise
        each = trainer.rows(per_domain(settings.vae_batch, settings, trainer.task_spec))
        domains = buffer.deal(rows := each * buffer.layout.domains)
        aligning = aligned_only or settings.alpha_mmd > 0 or settings.alpha_diff > 0
        trainer.augmentation.renew()

        def draw() -> Batch:
            drawn = [] if aligned_only else [trainer.goals.draw_frames(domains, noise)]
            if aligning:
                drawn.append(buffer.draw_aligned(each, noise).T.flatten())
            slots = torch.cat(drawn)
            shown = trainer.as_frames_or_goals(trainer.augmentation.show(slots, noise))
            targets = buffer.frames.index_select(0, slots[:rows])
            return {"slots": slots, "frames": shown, "targets": targets}

        def loss(batch: Batch, outputs: Batch) -> tuple[Tensor, Terms]:
            shown = EncoderBatch(batch["slots"], batch["frames"], outputs["means"])
            return self.with_loss_terms(*self.vae.loss(batch, outputs, rows * aligning), shown)

        objective = Objective(self.optimizer, lambda batch: self.vae(batch, noise), loss, draw)
        return trainer.train(objective, batches)

    @torch.no_grad()
    def encode(self, slots: Tensor, domain: int) -> None:
        """Fill `latents` for these slots and, once skewing has begun, `log_densities`."""
        trainer, vae, generator = self.trainer, self.vae, self.trainer.common_generator()
        for chunk in self.chunks(slots):
            posterior = vae.posterior(trainer.augmentation.show(chunk, generator))
            self.latents[chunk] = posterior[0]
            if trainer.goals.skewed:
                frames = self.buffer.frames.index_select(0, chunk)
                self.log_densities[chunk] = vae.log_density(frames, posterior, domain, generator)

    def log_density(self, slots: Tensor) -> Tensor:
        """Return the stored densities."""
        return self.log_densities[slots]

    @torch.no_grad()
    def reconstructions(self, count: int) -> Frames | None:
        """Return rows of frames, their reconstructions, and those under the next domain's index."""
        if not all((buffer := self.buffer).sizes):
            return None
        domains = buffer.deal(count)
        frames = buffer.frames[buffer.draw_steps(domains, self.trainer.common_generator()) + 1]
        latents = self.vae.encoder(frames)
        indices = [domains, (domains + 1) % buffer.layout.domains][
            : 1 + self.settings.domain_decoder
        ]
        return _as_bytes(
            torch.stack([frames / 255, *(self.vae.decode(latents, e) for e in indices)])
        )


class VAEGoals(SkewedGoals[PASFSettings]):
    """Skewed goals, or with `goals_from: prior`, draws from the VAE's prior."""

    @torch.no_grad()
    def propose_goals(self, domains: Sequence[int]) -> Frames:
        """Return a goal image to explore towards in each of `domains`."""
        if self.settings.goals_from == "buffer":
            return super().propose_goals(domains)
        latents = self._draw_prior(len(domains), self.trainer.common_generator())
        vae = cast(VAERepresentation, self.trainer.representation).vae
        return _as_bytes(vae.decode(latents, torch.tensor(domains).to(self.device)))

    def resample(self, domains: Tensor) -> Tensor:
        """Return the latents of a fresh goal in each of `domains`."""
        if self.settings.goals_from == "buffer":
            return super().resample(domains)
        return self._draw_prior(len(domains), self.noise)

    def _draw_prior(self, count: int, generator: Generator) -> Tensor:
        shape = (count, self.settings.latent_size)
        return torch.randn(shape, generator=generator, device=self.device)


def _as_bytes(images: Tensor) -> Frames:
    return (255 * images).round().clamp(0, 255).byte().cpu().numpy()
