"""On the kernels, the VAE computes what its torch modules and autograd do."""

import pytest
import torch

from blockrl.algorithms.goal.encoders import GaussianEncoder
from blockrl.algorithms.pasf.inference import Inference
from blockrl.algorithms.pasf.settings import PASFSettings
from blockrl.algorithms.pasf.vae import VAE
from blockrl.algorithms.pasf.vae_gradients import VAEGradients
from blockrl.envs.goal.layout import ObservationLayout

LAYOUTS = [(48, 1), (24, 2), (41, 1)]


def made(size, cameras, **given):
    torch.manual_seed(0)
    layout = ObservationLayout.of_rgb((size, size, 3), size)
    layout = layout.model_copy(update={"cameras": layout.cameras * cameras})
    settings = PASFSettings(**{"name": "pasf", "latent_size": 5, "alpha_diff": 300.0} | given)
    vae = VAE(GaussianEncoder(layout, settings.latent_size), layout, 3, settings)
    for weight in vae.parameters():
        weight.data += 0.02 * torch.randn_like(weight)  # Biases begin at 0.
    return vae, settings, layout


def frames(layout, count):
    return torch.randint(256, (count, *layout.frame_shape), dtype=torch.uint8)


def seeded():
    return torch.Generator().manual_seed(1)


def assert_gradients_match(vae, settings, layout, shown, rows, aligned):
    targets = frames(layout, rows)
    gradients = VAEGradients(vae, settings, layout, (len(shown), rows, aligned))
    gradients(frames(layout, len(shown)), frames(layout, rows), seeded())
    for weight in vae.parameters():
        weight.data *= 0.9
    loss, wanted = vae.loss(vae.posterior(shown), targets, aligned, seeded())

    terms = gradients(shown, targets, seeded())

    torch.testing.assert_close(terms, wanted, rtol=1e-4, atol=1e-6)
    weights = list(vae.parameters())
    for weight, grad in zip(weights, torch.autograd.grad(loss, weights), strict=True):
        assert (weight.grad - grad).norm() < 1e-4 * grad.norm()


@pytest.mark.parametrize(("size", "cameras"), LAYOUTS)
@pytest.mark.parametrize(("shown", "rows", "aligned"), [(18, 9, 9), (9, 9, 9), (3, 3, 0)])
def test_every_gradient_and_term_matches(size, cameras, shown, rows, aligned):
    vae, settings, layout = made(size, cameras)
    assert_gradients_match(vae, settings, layout, frames(layout, shown), rows, aligned)


@pytest.mark.parametrize(
    "given", [{"squared_norms": True}, {"domain_decoder": False}, {"latent_size": 20}]
)
def test_they_match_under_other_settings_and_on_augmented_floats(given):
    vae, settings, layout = made(41, 2, **given)
    assert_gradients_match(vae, settings, layout, 0.9 * frames(layout, 12), 6, 6)


def test_domains_that_look_the_same_give_finite_gradients():
    vae, settings, layout = made(24, 1)
    assert_gradients_match(vae, settings, layout, frames(layout, 1).repeat(3, 1, 1, 1), 3, 3)


@pytest.mark.parametrize(("size", "cameras"), LAYOUTS)
@pytest.mark.parametrize("samples", [1, 10])
@torch.no_grad()
def test_posteriors_and_densities_match(size, cameras, samples):
    vae, settings, layout = made(size, cameras, density_samples=samples, pixel_variance=3)
    inference, shown = Inference(vae, settings, layout), frames(layout, 19)

    posterior = inference.posterior(shown)

    torch.testing.assert_close(posterior, vae.posterior(shown))
    found, wanted = (each.log_density(shown, posterior, 2, seeded()) for each in (inference, vae))
    torch.testing.assert_close(found, wanted, rtol=1e-5, atol=0)
