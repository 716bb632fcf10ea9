"""The β-VAE whose decoder knows the domain, with PA-SF's whole loss."""

import math

import torch
from torch import Generator, Tensor, nn

from blockrl.algorithms.core.updates.objective import Batch, Terms
from blockrl.algorithms.goal.networks.encoders import Decoder, Encoder, GaussianEncoder
from blockrl.algorithms.pasf import losses
from blockrl.algorithms.pasf.settings import PASFSettings
from blockrl.envs.goal.layout import ObservationLayout

_RANDOM_FEATURES = 1024
_LOG_VARIANCE = -4.0


class VAE(nn.Module):
    """An encoder, its decoder, and the random features that compare domains."""

    def __init__(
        self,
        encoder: Encoder,
        layout: ObservationLayout,
        domains: int,
        settings: PASFSettings,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.labels = nn.Buffer(torch.eye(domains)[:, : domains if settings.domain_decoder else 0])
        self.decoder = Decoder(layout, settings.latent_size + self.labels.shape[1])
        self.frequencies = nn.Buffer(torch.randn(_RANDOM_FEATURES, settings.latent_size))
        self.phases = nn.Buffer(2 * math.pi * torch.rand(_RANDOM_FEATURES))
        if not isinstance(encoder, GaussianEncoder):
            self.log_variance = nn.Parameter(torch.full((settings.latent_size,), _LOG_VARIANCE))
        self._settings = settings

    def posterior(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Return q's means and log variances. An encoder that gives none has a learned constant."""
        if isinstance(self.encoder, GaussianEncoder):
            return self.encoder.posterior(frames)
        return self.encoder(frames), self.log_variance.expand(len(frames), -1)

    def decode(self, latents: Tensor, domains: Tensor) -> Tensor:
        """Return the images of `latents` as they would look in `domains`."""
        images: Tensor = self.decoder(torch.cat([latents, self.labels[domains]], dim=-1))
        return images

    def forward(self, batch: Batch, generator: Generator) -> Batch:
        """Return q's `means` and `log_variances`, and the `images` that samples decode to.

        Args:
            batch: `frames`, of which row i is of domain i mod domains, and the `targets` that the
                first rows are to be decoded to. The decoder sees no others.
            generator: For the latent samples.
        """
        (means, log_variances), rows = self.posterior(batch["frames"]), len(batch["targets"])
        latents, _ = sample(means[:rows], log_variances[:rows], generator)
        images = self.decode(latents, torch.arange(rows, device=latents.device) % len(self.labels))
        return {"means": means, "log_variances": log_variances, "images": images}

    def loss(self, batch: Batch, outputs: Batch, aligned: int) -> tuple[Tensor, Terms]:
        """L = mean ‖x − x̂‖² + (β·KL + α_MMD·L_MMD − α_DIFF·D) / 32, and its terms.

        So many of the last rows are `aligned`. They may be those that are decoded.
        """
        settings, count, targets = self._settings, len(self.labels), batch["targets"]
        means, images = outputs["means"], outputs["images"]
        mean, log_variance = means[: len(targets)], outputs["log_variances"][: len(targets)]
        terms = {
            "loss/reconstruction": losses.reconstruction_error(images, targets),
            "loss/kl": losses.kl_to_prior(mean, log_variance),
        }
        penalty = settings.beta * terms["loss/kl"]
        if aligned:
            codes = means[-aligned:].unflatten(0, (-1, count)).transpose(0, 1)
            features = losses.random_features(codes, self.frequencies, self.phases)
            mmd = losses.ring_mmd(features, squared=settings.squared_norms)
            difference = losses.mean_difference(codes, squared=settings.squared_norms)
            penalty = penalty + settings.alpha_mmd * mmd - settings.alpha_diff * difference
            terms |= {"loss/mmd": mmd, "loss/difference": difference}
        return terms["loss/reconstruction"] + penalty / losses.PAPER_BATCH, terms

    def log_density(
        self, frames: Tensor, posterior: tuple[Tensor, Tensor], domain: int, generator: Generator
    ) -> Tensor:
        """Return ℓ of one domain's frames: the mean of `density_samples` estimates of log p(x)."""
        mean, log_variance = posterior
        domains = torch.full((len(frames),), domain, device=frames.device)
        targets, total = frames.float().div_(255), mean.new_zeros(len(frames))
        for _ in range(self._settings.density_samples):
            latents, noise = sample(mean, log_variance, generator)
            gaps = self.decode(latents, domains).sub_(targets).flatten(1)
            errors = torch.linalg.vector_norm(gaps, dim=-1).square() / self._settings.pixel_variance
            total += losses.log_importance(latents, noise, log_variance, errors)
        return total / self._settings.density_samples


def sample(mean: Tensor, log_variance: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
    """Return z = μ + σ·ε, and ε."""
    noise = torch.randn(mean.shape, generator=generator, device=mean.device)
    return torch.addcmul(mean, (0.5 * log_variance).exp(), noise), noise
