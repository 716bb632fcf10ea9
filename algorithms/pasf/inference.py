"""The VAE's posteriors and densities, on the kernels."""

from functools import cached_property
from typing import cast

import torch
from torch import Generator, Tensor

from blockrl.algorithms.goal.encoders import GaussianEncoder, gaussian
from blockrl.algorithms.pasf import losses
from blockrl.algorithms.pasf.passes import DecoderPasses, EncoderPasses
from blockrl.algorithms.pasf.settings import PASFSettings
from blockrl.algorithms.pasf.vae import VAE, sample
from blockrl.envs.goal.layout import ObservationLayout

_IMAGES = 16
"""About so many at once keep their maps in the cache."""


class Inference:
    """Stands in for a VAE with the Gaussian encoder, while its weights stay as they are."""

    def __init__(self, vae: VAE, settings: PASFSettings, layout: ObservationLayout) -> None:
        self._vae, self._layout = vae, layout
        self._size, self._samples = settings.latent_size, settings.density_samples
        self._variance = settings.pixel_variance
        self._encoder = EncoderPasses(cast(GaussianEncoder, vae.encoder), layout, _IMAGES)
        self._encoder.read_weights()

    def posterior(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """As `VAE.posterior`."""
        outputs = [self._encoder(part).clone() for part in frames.split(_IMAGES)]
        return gaussian(torch.cat(outputs)[:, : 2 * self._size])

    def log_density(
        self, frames: Tensor, posterior: tuple[Tensor, Tensor], domain: int, generator: Generator
    ) -> Tensor:
        """As `VAE.log_density`."""
        decoder, errors = self._decoder, []
        draws = [sample(*posterior, generator) for _ in range(self._samples)]
        latents, noise = (torch.stack(drawn, dim=1) for drawn in zip(*draws, strict=True))
        decoder.codes[..., self._size :] = self._vae.labels[domain]
        room = len(decoder.frames)
        for part, codes in zip(frames.split(room), latents.split(room), strict=True):
            decoder.frames[: len(part)], decoder.codes[: len(part), :, : self._size] = part, codes
            errors.append(decoder()[: len(part)] / self._variance)
        log_variance = posterior[1][:, None]
        return losses.log_importance(latents, noise, log_variance, torch.cat(errors)).mean(1)

    @cached_property
    def _decoder(self) -> DecoderPasses:
        frames = -(-_IMAGES // self._samples)
        decoder = DecoderPasses(self._vae.decoder, self._layout, frames, self._samples)
        decoder.read_weights()
        return decoder
