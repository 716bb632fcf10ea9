"""SAC's written-out gradients are autograd's."""

from types import SimpleNamespace

import pytest
import torch

from blockrl.algorithms.goal.networks import Actor
from blockrl.algorithms.goal.sac import SAC, Transitions
from blockrl.algorithms.goal.sac_gradients import SACGradients


@pytest.mark.parametrize("hidden", [(8,), (16, 12), (8, 1, 8)])
@pytest.mark.parametrize("axes", [1, 3, 70])
def test_every_gradient_and_term_matches(hidden, axes):
    torch.manual_seed(0)
    settings = SimpleNamespace(hidden=hidden, initial_temperature=0.3, discount=0.9, tau=0.1)
    sac = SAC(Actor(4, hidden, axes, relative_goal=True), axes, settings)
    sac.actor.layers[-1].bias.data[-1] = 2  # About half of these deviations are clamped.
    sac.target.tensors[0].mul_(0.5)
    latents, following, goals = torch.randn(3, 32, 4)
    batch = Transitions(latents, torch.rand(32, axes), torch.randn(32), following, goals)
    loss, wanted = sac.loss(batch, torch.Generator().manual_seed(1))
    gradients = SACGradients(sac, 0.9, 32)
    states = torch.stack([sac.actor.states(side, goals) for side in (following, latents)])

    terms = gradients(states, batch.actions, batch.rewards, torch.Generator().manual_seed(1))

    torch.testing.assert_close(terms, wanted, rtol=1e-5, atol=1e-5)
    learned = [weight for weight in sac.parameters() if weight.requires_grad]
    torch.testing.assert_close([w.grad for w in learned], torch.autograd.grad(loss, learned))
