"""The losses of PA-SF, DBC and MISA, and RAD's augmentations, against derivations."""

import math

import numpy as np
import pytest
import torch
from torch import distributions, nn
from torch.nn import functional

from blockrl.algorithms.dbc.losses import bisimulation_loss, gaussian_nll
from blockrl.algorithms.goal.evaluation.scoring import latent_error_rate
from blockrl.algorithms.goal.networks.encoders import GaussianEncoder
from blockrl.algorithms.goal.replay.hindsight import skew_weights
from blockrl.algorithms.misa.losses import adversarial_terms, l1_norm
from blockrl.algorithms.pasf import losses
from blockrl.algorithms.pasf.settings import PASFSettings
from blockrl.algorithms.pasf.vae import VAE
from blockrl.algorithms.skewfit_rad import augmentations
from tests.algorithms.goal_toys import LAYOUT


@pytest.fixture(autouse=True)
def noise():
    return torch.manual_seed(0)


def random_frames(count):
    return torch.randint(256, (count, 48, 48, 3), dtype=torch.uint8)


def test_reconstruction_is_summed_over_an_image_and_averaged_over_images():
    frames = torch.full((2, 48, 48, 3), 255, dtype=torch.uint8)
    images = torch.stack([torch.ones(48, 48, 3), torch.full((48, 48, 3), 0.5)])

    assert losses.reconstruction_error(images, frames).item() == pytest.approx(6912 / 4 / 2)


def test_kl_matches_torch():
    mean, log_variance = torch.randn(5, 3), torch.randn(5, 3)
    posterior = distributions.Normal(mean, (log_variance / 2).exp())

    expected = distributions.kl_divergence(posterior, distributions.Normal(0, 1)).sum(1).mean()

    torch.testing.assert_close(losses.kl_to_prior(mean, log_variance), expected)


def test_random_features_approximate_the_gaussian_kernel():
    latents = 0.5 * torch.randn(6, 3)

    features = losses.random_features(
        latents, torch.randn(100_000, 3), 2 * math.pi * torch.rand(100_000)
    )

    kernel = torch.exp(-(torch.cdist(latents, latents) ** 2))
    torch.testing.assert_close(features @ features.T, kernel, atol=0.02, rtol=0)


@pytest.mark.parametrize(("squared", "expected"), [(False, 3 + 4 + 5), (True, 9 + 16 + 25)])
def test_mmd_is_the_mean_side_of_the_ring_of_mean_embeddings(squared, expected):
    corners = torch.tensor([[0.0, 0.0], [3.0, 0.0], [3.0, 4.0]])
    spread = torch.randn(3, 1, 2)
    features = corners[:, None] + torch.cat([spread, -spread], dim=1)

    assert losses.ring_mmd(features, squared=squared).item() == pytest.approx(expected / 3)


@pytest.mark.parametrize(("squared", "expected"), [(False, 13 / 2), (True, 169 / 2)])
def test_the_difference_is_taken_within_a_domain_never_across(squared, expected):
    latents = torch.tensor([[[0.0, 0.0], [5.0, 12.0]], [[70.0, 70.0], [70.0, 70.0]]])

    assert losses.mean_difference(latents, squared=squared).item() == pytest.approx(expected)


@pytest.mark.parametrize("loss", [losses.ring_mmd, losses.mean_difference])
def test_a_norm_of_zero_has_a_gradient_of_zero(loss):
    rows = torch.full((2, 3, 4), 7.0, requires_grad=True)

    loss(rows).backward()

    assert not rows.grad.any()


def test_the_density_estimate_is_exact_for_a_linear_model_with_its_true_posterior():
    # x = 2z + ε gives x ~ N(0, 5), and z | x ~ N(2x/5, 1/5). ℓ leaves out −½·log 2π.
    x, draws = torch.randn(7, 1), torch.randn(7, 1)
    latents = 2 * x / 5 + draws / math.sqrt(5)

    errors = (x - 2 * latents).square().sum(-1)
    found = losses.log_importance(latents, draws, torch.full_like(x, -math.log(5)), errors)

    expected = distributions.Normal(0, math.sqrt(5)).log_prob(x[:, 0]) + math.log(2 * math.pi) / 2
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(("power", "odds"), [(0, 1), (-0.5, 3), (-1, 9)])
def test_skewing_favours_the_rare_frame_however_low_the_densities(power, odds):
    rare, common = skew_weights(torch.tensor([-3000, -3000 + math.log(9)]), power)

    assert (rare / common, rare + common) == pytest.approx((odds, 1), rel=1e-3)


def test_frames_beyond_the_widest_skew_share_its_weight():
    weights = skew_weights(torch.tensor([0.0] * 98 + [-100, -200]), -1)

    assert weights[-2:].tolist() == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize("squared", [False, True])
def test_the_vae_loss_takes_each_term_from_its_own_batch_at_the_papers_scale(noise, squared):
    settings = PASFSettings(name="pasf", beta=3, alpha_mmd=50, alpha_diff=7, squared_norms=squared)
    vae = VAE(GaussianEncoder(LAYOUT, 8), LAYOUT, 2, settings)
    replay, aligned = random_frames(4), random_frames(6)

    batch = {"frames": torch.cat([replay, aligned]), "targets": replay}
    total, _ = vae.loss(batch, vae(batch, noise.manual_seed(1)), 6)

    mean, log_variance = vae.encoder.posterior(replay)
    latents = mean + (log_variance / 2).exp() * torch.randn(4, 8, generator=noise.manual_seed(1))
    images = vae.decoder(torch.cat([latents, torch.eye(2)[[0, 1, 0, 1]]], dim=1))
    codes = torch.stack([vae.encoder(aligned[0::2]), vae.encoder(aligned[1::2])])
    features = losses.random_features(codes, vae.frequencies, vae.phases)
    penalty = (
        3 * losses.kl_to_prior(mean, log_variance)
        + 50 * losses.ring_mmd(features, squared=squared)
        - 7 * losses.mean_difference(codes, squared=squared)
    )
    expected = (images - replay / 255).square().sum() / 4 + penalty / 32
    assert total.item() == pytest.approx(expected.item(), abs=0.005)


def test_the_latent_error_rate_is_relative_to_the_codes_own_length():
    latents = np.float32([[3, 4], [0, 0]])
    reference = np.float32([[3, 5], [0, 0.02]])

    assert latent_error_rate(latents, reference) == pytest.approx((1 / 5 + 0.02 / 0.01) / 2)


def test_bisimulation_compares_huber_distances_with_reward_and_transport():
    latents = torch.tensor([[[3.0]], [[0.0]]], requires_grad=True)  # H = 2.5
    rewards = torch.tensor([[0.0], [-0.4]])  # H = 0.08
    mean = torch.tensor([[[0.0]], [[0.3]]], requires_grad=True)
    std = torch.tensor([[[0.5]], [[0.1]]])  # W₂ = 0.5

    loss = bisimulation_loss(latents, rewards, mean, std, discount=0.9)
    loss.backward()

    gap = 2.5 - 0.08 - 0.9 * 0.5
    assert loss.item() == pytest.approx(gap**2)
    assert latents.grad.flatten().tolist() == pytest.approx([2 * gap, -2 * gap])
    assert mean.grad is None


def test_the_dynamics_loss_is_a_gaussians_negative_log_likelihood():
    mean, std, later = torch.randn(5, 3), torch.rand(5, 3) + 0.1, torch.randn(5, 3)

    expected = functional.gaussian_nll_loss(mean, later, std**2)

    torch.testing.assert_close(gaussian_nll(mean, std, later), expected)


def test_the_classifier_and_the_encoder_each_get_only_their_side_of_the_game():
    classifier = nn.Linear(2, 2, bias=False)
    nn.init.eye_(classifier.weight)
    latents = torch.tensor([[math.log(3), 0.0]], requires_grad=True)  # Chances of 3/4 and 1/4.

    error, entropy = adversarial_terms(classifier, latents, torch.tensor([1]))

    assert error.item() == pytest.approx(math.log(4))
    assert entropy.item() == pytest.approx(0.75 * math.log(4 / 3) + 0.25 * math.log(4))
    for term, reached in ((error, [True, False]), (entropy, [False, True])):
        gradients = torch.autograd.grad(term, [classifier.weight, latents], allow_unused=True)
        assert [gradient is not None for gradient in gradients] == reached


def test_the_l1_norm_covers_every_weight():
    assert l1_norm([torch.tensor([[1.0, -2.0]]), torch.tensor([-4.0])]) == 7


def test_a_crop_is_a_window_of_the_padded_frame_at_any_of_the_81_places(noise):
    frame = random_frames(1)
    padded = np.pad(frame[0].numpy(), ((4, 4), (4, 4), (0, 0)), mode="edge")
    windows = {padded[y : y + 48, x : x + 48].tobytes() for y in range(9) for x in range(9)}

    crops = augmentations.crop(frame.repeat(800, 1, 1, 1), noise)

    assert {crop.tobytes() for crop in crops.numpy()} == windows


def test_a_crop_keeps_frames_apart(noise):
    frames = torch.arange(5, dtype=torch.uint8).view(5, 1, 1, 1).repeat(1, 48, 48, 3)

    assert torch.equal(augmentations.crop(frames, noise), frames)


def test_a_cutout_is_one_rectangle_of_one_colour(noise):
    for frame in augmentations.cutout_color(torch.zeros(30, 48, 48, 3, dtype=torch.uint8), noise):
        painted = (frame > 0).any(dim=-1)
        height, width = painted.any(dim=1).sum(), painted.any(dim=0).sum()
        assert 6 <= min(height, width) <= max(height, width) <= 18
        assert painted.sum() == height * width
        assert len(frame[painted].unique(dim=0)) == 1


def test_jitter_keeps_grey_grey_and_turns_a_hue_any_way(noise):
    frames = torch.full((200, 48, 48, 3), 100, dtype=torch.uint8)
    frames[:, 0, 0] = torch.tensor([120, 90, 90])

    jittered = augmentations.color_jitter(frames, noise)

    grey = jittered[:, 1, 1]
    torch.testing.assert_close(grey, grey[:, :1].expand(-1, 3), atol=1e-3, rtol=0)
    assert (grey.min().item(), grey.max().item()) == pytest.approx((60, 140), abs=3)
    assert jittered[:, 0, 0].argmax(dim=1).bincount().min() > 40


def test_grayscale_turns_three_frames_in_ten_into_luma(noise):
    frames = torch.tensor([200, 100, 0], dtype=torch.uint8).repeat(2000, 1, 1, 1)

    colours, counts = augmentations.grayscale(frames, noise)[:, 0, 0].unique(
        dim=0, return_counts=True
    )

    assert colours.float().numpy() == pytest.approx(np.array([[118.5] * 3, [200, 100, 0]]), abs=0.5)
    assert counts[0].item() == pytest.approx(600, abs=60)
