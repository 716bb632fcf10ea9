"""The gradients of `VAE.loss`, written out, on the kernels."""

import math
from typing import cast

import torch
from torch import Generator, Tensor

from blockrl.algorithms.goal.encoders import GaussianEncoder, gaussian
from blockrl.algorithms.goal.sac import Terms
from blockrl.algorithms.pasf import losses
from blockrl.algorithms.pasf.passes import DecoderPasses, EncoderPasses
from blockrl.algorithms.pasf.settings import PASFSettings
from blockrl.algorithms.pasf.vae import VAE
from blockrl.envs.goal.layout import ObservationLayout


class VAEGradients:
    """Fills the `grad` of a VAE with the Gaussian encoder.

    Args:
        vae: Its weights are read anew in each call.
        settings: Its own.
        layout: Of the frames.
        rows: The frames that are encoded, the first of them that are decoded, and the last of
            them that are aligned.
    """

    def __init__(
        self,
        vae: VAE,
        settings: PASFSettings,
        layout: ObservationLayout,
        rows: tuple[int, int, int],
    ) -> None:
        self._vae, self._settings = vae, settings
        shown, self._rows, self._aligned = rows
        self._encoder = EncoderPasses(cast(GaussianEncoder, vae.encoder), layout, shown)
        self._decoder = DecoderPasses(vae.decoder, layout, self._rows)
        self._encoder.plan_backward(to_inputs=False)
        size, codes = settings.latent_size, self._decoder.codes[:, 0]
        self._to_latents = self._decoder.plan_backward(to_inputs=True)[:, :size]
        self._latents = codes[:, :size]
        codes[:, size:] = vae.labels[torch.arange(self._rows) % len(vae.labels)]
        self._frequencies = math.sqrt(2) * vae.frequencies.T.contiguous()

    @torch.no_grad()
    def __call__(self, shown: Tensor, targets: Tensor, generator: Generator) -> Terms:
        """Return the loss's terms."""
        encoder, decoder, rows, size = (
            self._encoder,
            self._decoder,
            self._rows,
            self._latents.shape[1],
        )
        encoder.read_weights()
        decoder.read_weights()
        outputs = encoder(shown)[:, : 2 * size]
        mean, log_variance = gaussian(outputs[:rows])
        variance = log_variance.exp()
        spread = variance.sqrt().mul_(torch.randn(mean.shape, generator=generator))
        torch.add(mean, spread, out=self._latents)
        decoder.frames.copy_(targets)
        terms = {
            "loss/reconstruction": decoder().mean(),
            "loss/kl": losses.kl_to_prior(mean, log_variance),
        }
        decoder.backward()

        slopes, beta = torch.zeros_like(outputs), self._settings.beta / losses.PAPER_BATCH / rows
        torch.add(self._to_latents, mean, alpha=beta, out=slopes[:rows, :size])
        to_log_variance = spread.mul_(self._to_latents).add_(variance.sub_(1), alpha=beta).mul_(0.5)
        torch.mul(to_log_variance, outputs[:rows, size:].sign(), out=slopes[:rows, size:])
        if self._aligned:
            last = slice(-self._aligned, None), slice(size)
            terms |= self._align(outputs[last], slopes[last])
        outputs.copy_(slopes)
        encoder.backward()
        return terms

    def _align(self, means: Tensor, slopes: Tensor) -> Terms:
        """Return the MMD and difference terms of aligned means, and add to their `slopes`."""
        settings, phases, shape = self._settings, self._vae.phases, (-1, len(self._vae.labels))
        angles = torch.addmm(phases, means, self._frequencies).unflatten(0, shape)
        scale = math.sqrt(2 / len(phases)) / len(angles)
        mmd, to_embeddings = self._ring(angles.cos().sum(0).mul_(scale))
        difference, to_codes = self._ring(means.unflatten(0, shape))
        slopes.addmm_(
            angles.sin_().mul_(to_embeddings).flatten(0, 1),
            self._frequencies.T,
            alpha=-scale * settings.alpha_mmd / losses.PAPER_BATCH,
        )
        slopes.sub_(to_codes.flatten(0, 1), alpha=settings.alpha_diff / losses.PAPER_BATCH)
        return {"loss/mmd": mmd, "loss/difference": difference}

    def _ring(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean distance between neighbours along the first axis, and its gradient."""
        gaps = points - points.roll(1, dims=0)
        norms = torch.linalg.vector_norm(gaps, dim=-1, keepdim=True)
        if self._settings.squared_norms:
            gaps, norms = gaps.mul_(2 / norms.numel()), norms.square()
        else:
            gaps /= norms.clamp(min=1e-30).mul_(norms.numel())
        return norms.mean(), gaps - gaps.roll(-1, dims=0)
