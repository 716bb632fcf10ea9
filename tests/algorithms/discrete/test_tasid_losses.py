import math

import numpy as np
import pytest
import torch

from blockrl.algorithms.discrete.moments import Moments
from blockrl.algorithms.tasid.losses import assignment_entropy, contrastive_loss, inverse_loss
from blockrl.algorithms.tasid.networks import Bank, classifier
from blockrl.algorithms.tasid.policy import mean_by_successor
from blockrl.algorithms.tasid.replay import rows_in_turn


def test_the_inverse_loss_is_the_mean_negative_log_likelihood():
    logits = torch.tensor([[1.0, 3.0], [1.0, 1.0]]).log() + 7

    loss = inverse_loss(logits, torch.tensor([1, 0]))
    assert loss.item() == pytest.approx(-(math.log(3 / 4) + math.log(1 / 2)) / 2)


def test_the_inverse_loss_is_least_at_the_posterior_of_the_requested_action():
    # One action of three leads to x′. With η = 0.3 it gets there with 0.8, and the others with 0.1.
    actions = torch.tensor([0] * 8 + [1, 2])
    logits = torch.tensor([0.8, 0.1, 0.1]).log().requires_grad_()

    inverse_loss(logits.expand(10, 3), actions).backward()
    assert logits.grad.abs().max() < 1e-6


def test_the_contrastive_loss_is_the_expected_squared_error():
    clusters = torch.tensor([[0.25, 0.75], [0.5, 0.5]])
    # [episode whose x′ is shown, cluster, action]
    realness = torch.tensor([[[0.9, 0.2], [0.6, 0.3]], [[0.1, 0.8], [0.4, 0.7]]])
    first = 0.25 * (0.1**2 + 0.1**2) + 0.75 * (0.4**2 + 0.4**2)
    second = 0.5 * (0.2**2 + 0.2**2) + 0.5 * (0.3**2 + 0.3**2)

    loss = contrastive_loss(clusters.log(), realness.logit(), torch.tensor([0, 1]))
    assert loss.item() == pytest.approx((first + second) / 4)


def test_a_bottleneck_that_says_nothing_cannot_beat_one_quarter():
    starts, actions = torch.arange(8) % 2, torch.zeros(8, dtype=torch.int64)
    sharp = 40 * torch.eye(2)[starts] - 20

    assert contrastive_loss(sharp, sharp[..., None], actions).item() == pytest.approx(0)
    assert contrastive_loss(0 * sharp, 0 * sharp[..., None], actions).item() == 0.25
    assert contrastive_loss(0 * sharp, sharp[..., None], actions).item() > 0.25


def test_the_entropy_is_of_each_row_not_of_their_mean():
    logits = torch.tensor([[50.0, 0, 0], [0, 50, 0], [1, 1, 1]])

    assert assignment_entropy(logits).item() == pytest.approx(math.log(3) / 3)


def test_the_mean_overrules_one_lucky_action():
    probabilities = torch.tensor([[0.3, 0.35, 0.2, 0.15]])

    means = mean_by_successor(probabilities, torch.tensor([[2, 0, 0, 0]]), states=3)
    assert means[0].tolist() == pytest.approx([0.3, 0.7 / 3, 0.7 / 3, 0.7 / 3])


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("shape", [(6,), (30, 44, 2)])
def test_the_bank_sends_each_row_through_its_own_network(monkeypatch, shape, traced):
    monkeypatch.setattr("blockrl.algorithms.tasid.networks.is_traced", lambda: traced)
    torch.manual_seed(0)
    networks = [classifier(shape, 4, hidden=5, convolutions=True) for _ in range(3)]
    bank = Bank(networks[0], 3)
    for index, network in enumerate(networks):
        network[0].bias.normal_()
        bank.store(index, network)
    inputs, indices = torch.randn(5, *shape), [2, 0, 1, 2, 0]

    expected = torch.stack([networks[index](inputs)[row] for row, index in enumerate(indices)])
    torch.testing.assert_close(bank(inputs, torch.tensor(indices)), expected)


def test_moments_standardise_what_varies_and_spare_what_does_not():
    data = np.random.default_rng(0).normal([5, 1000, 0.1], [0.5, 3, 0], (600, 3))
    moments = Moments((3,))
    moments.add(data[:100], data[100:])

    mean, deviation = moments.mean_and_deviation("vector")
    assert mean == pytest.approx(data.mean(axis=0))
    assert deviation[:2] == pytest.approx(data.std(axis=0)[:2])
    assert deviation[2] > 0.01


def test_thinning_takes_the_states_in_turn():
    assert rows_in_turn(np.array([7, 7, 7, 2, 7, 5, 2])).tolist() == [3, 5, 0, 6, 1, 2, 4]
