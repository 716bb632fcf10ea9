import numpy as np
import pytest
import torch
from torch import distributions, nn
from torch.nn import functional

from blockrl.algorithms.goal.control.sac import SAC
from blockrl.algorithms.goal.networks.actor_critic import Actor, TwinCritic
from blockrl.algorithms.goal.networks.encoders import Decoder, GaussianEncoder
from blockrl.algorithms.goal.settings.shared import GoalSettings
from tests.algorithms.goal_toys import LAYOUT, toy_run


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def new_sac(**values):
    settings = GoalSettings(name="sac", hidden=(16, 8), **values)
    return SAC(Actor(3, settings.hidden, 2, relative_goal=False), 2, settings)


def reference_sample(actor, states, noise):
    mean, log_std = actor.layers(states).chunk(2, dim=-1)
    raw = mean + log_std.exp() * noise
    log_density = distributions.Normal(mean, log_std.exp()).log_prob(raw)
    return raw.tanh(), (log_density - torch.log(1 - raw.tanh() ** 2)).sum(dim=-1)


def test_the_actor_gives_the_density_of_a_squashed_gaussian():
    actor, states, noise = Actor(3, [8], 2, False), torch.randn(50, 6), torch.randn(50, 2)

    torch.testing.assert_close(
        actor.sample(states, noise), reference_sample(actor, states, noise), atol=1e-4, rtol=1e-4
    )
    torch.testing.assert_close(actor(states), actor.sample(states, 0 * noise)[0])


def test_the_density_stays_finite_where_tanh_saturates():
    _, log_density = Actor(3, [8], 2, False).sample(torch.randn(4, 6), torch.full((4, 2), 100.0))

    assert log_density.isfinite().all()


def test_a_relative_goal_is_the_way_from_the_latent():
    latents, goals = torch.tensor([[1.0]]), torch.tensor([[5.0]])

    assert Actor(1, [2], 1, False).states(latents, goals).tolist() == [[1, 5]]
    assert Actor(1, [2], 1, True).states(latents, goals).tolist() == [[1, 4]]


def test_the_twin_critic_is_two_separate_networks():
    critic, states, actions = TwinCritic(5, [7, 4]), torch.randn(9, 3), torch.randn(9, 2)

    values = critic(states, actions)

    for twin in range(2):
        first, second, second_bias, third, third_bias = (t[twin] for t in critic.tensors)
        hidden = functional.linear(torch.cat([states, actions], 1), first[:, :-1], first[:, -1])
        hidden = functional.linear(hidden.relu(), second, second_bias[:, 0])
        alone = functional.linear(hidden.relu(), third, third_bias[:, 0])
        torch.testing.assert_close(values[twin], alone[:, 0])
    assert not torch.allclose(*values)


def test_one_backward_pass_gives_each_part_the_gradient_of_its_own_loss():
    sac = new_sac(gamma=0.9, initial_temperature=0.3)
    for weight in sac.target.parameters():
        weight.add_(0.1 * torch.randn_like(weight))
    latents, actions, rewards = (
        torch.randn(32, 3).requires_grad_(),
        torch.rand(32, 2),
        torch.randn(32),
    )
    next_latents, goals = torch.randn(2, 32, 3)
    batch = {"latents": latents, "actions": actions, "rewards": rewards}
    batch |= {"next_latents": next_latents, "goals": goals}

    sac.loss(batch, sac(batch, torch.Generator().manual_seed(1)))[0].backward()

    noise = torch.randn(2, 32, 2, generator=torch.Generator().manual_seed(1))
    states, later = (torch.cat([z, goals], dim=1) for z in (latents, next_latents))
    next_actions, next_log_density = reference_sample(sac.actor, later, noise[0])
    wanted = rewards + 0.9 * (torch.min(*sac.target(later, next_actions)) - 0.3 * next_log_density)
    critics = sum(functional.mse_loss(q, wanted.detach()) for q in sac.critic(states, actions))
    fresh, log_density = reference_sample(sac.actor, states, noise[1])
    actor = (0.3 * log_density - torch.min(*sac.critic(states, fresh))).mean()
    tuning = -(sac.log_temperature * (log_density.detach() - 2)).mean()
    for loss, weights in (
        (critics, [*sac.critic.parameters(), latents]),
        (actor, list(sac.actor.parameters())),
        (tuning, [sac.log_temperature]),
    ):
        expected = list(torch.autograd.grad(loss, weights, retain_graph=True))
        torch.testing.assert_close([w.grad for w in weights], expected, atol=1e-4, rtol=1e-3)


def test_targets_move_a_share_tau_towards_the_critics():
    sac = new_sac(tau=0.25)
    for critic, target in zip(sac.critic.parameters(), sac.target.parameters(), strict=True):
        nn.init.constant_(critic, 4.0)
        nn.init.zeros_(target)

    sac.update_target()

    assert all((target == 1).all() for target in sac.target.parameters())


def test_the_encoder_convolves_centred_pixels_and_floors_the_variance():
    encoder, frames = (
        GaussianEncoder(LAYOUT, 4),
        torch.randint(256, (3, 48, 48, 3), dtype=torch.uint8),
    )
    first = encoder.trunk[0]
    nn.init.normal_(first.bias)

    plain = functional.conv2d(frames.permute(0, 3, 1, 2) / 255 - 0.5, first.weight, first.bias, 3)

    torch.testing.assert_close(first(frames), plain, atol=1e-5, rtol=1e-4)
    assert encoder.posterior(frames)[1].exp().min() >= 1e-3


def test_the_decoders_last_layer_is_the_papers_transposed_convolution():
    decoder, codes = Decoder(LAYOUT, 4), torch.randn(2, 4)
    nn.init.normal_(decoder.colour)
    maps = decoder.trunk(decoder.stem(codes).view(2, 3, 3, 64).permute(0, 3, 1, 2))
    # Channel 3·p + c at kernel column k is colour c at column 3·k + p.
    kernel = torch.einsum("ipcrk->icrkp", decoder.pixels.weight.unflatten(1, (3, 3))).flatten(3)

    plain = functional.conv_transpose2d(maps, kernel, decoder.colour, stride=3)

    assert kernel.shape == (16, 3, 6, 6)
    torch.testing.assert_close(decoder(codes), plain.permute(0, 2, 3, 1), atol=1e-5, rtol=1e-4)


def test_a_round_reports_means_and_leaves_denormal_numbers_as_they_were():
    trainer, values = toy_run("pasf").trainer, iter([1.0, 2.0, 6.0])
    weight = nn.Parameter(torch.zeros(()))
    optimizer = trainer.adam(([weight], 0.1))

    def loss():
        return weight, {"x": torch.tensor(next(values))}

    assert trainer.fit(optimizer, loss, 3) == {"x": 3.0}
    assert trainer.fit(optimizer, loss, 0) == {}
    assert weight.item() == pytest.approx(-0.3)
    assert np.float32(1e-38) / np.float32(100) > 0
