import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal

from blockrl.algorithms.tasid_em import hmm
from blockrl.algorithms.tasid_em.emissions.clustering import cluster, nearest
from blockrl.algorithms.tasid_em.emissions.densities import (
    StepGaussians,
    emission_loss,
    favour_unseen,
    fit_gaussians,
    log_normalisers,
)
from blockrl.algorithms.tasid_em.episodes import Episodes, columns_of
from blockrl.algorithms.tasid_em.validation.diagnostics import (
    better_emission,
    estimate_eta,
    held_out_gain,
    slip_rate,
    trust,
)

STEPS, EPISODES, STATES, ACTIONS = 4, 3, 4, 3


def random_episodes(seed, eta, lengths=(STEPS,) * EPISODES):
    rng = np.random.default_rng(seed)
    actions = torch.tensor(rng.integers(ACTIONS, size=(STEPS, EPISODES)))
    data = Episodes(
        features=torch.zeros(STEPS + 1, EPISODES, 1),
        present=(torch.arange(STEPS + 1)[:, None] <= torch.tensor(lengths)).float(),
        terminated=torch.full((STEPS + 1, EPISODES), 0.5),
        probs=hmm.carried_out(actions, ACTIONS, eta),
        start=torch.tensor([0.5, 0.5, 0, 0]),
        successors=torch.tensor(rng.integers(STATES, size=(STEPS, STATES, ACTIONS))),
        ended=torch.zeros(STATES),
    )
    return data, actions, torch.tensor(rng.normal(size=(STEPS + 1, EPISODES, STATES))).float()


def enumerate_paths(data, actions, log_emissions, eta, episode, steps):
    """Return every state sequence of so many steps, and its chance given the observations."""
    successors, emissions = data.successors.numpy(), log_emissions[:, episode].exp().numpy()
    paths = np.array(list(itertools.product(range(STATES), repeat=steps + 1)))
    weights = data.start.numpy()[paths[:, 0]].astype(float) * emissions[0, paths[:, 0]]
    for step in range(steps):
        leads_there = successors[step, paths[:, step]] == paths[:, step + 1, None]
        weights *= (1 - eta) * leads_there[:, actions[step, episode]] + eta * leads_there.mean(1)
        weights *= emissions[step + 1, paths[:, step + 1]]
    return paths, weights / weights.sum()


@pytest.mark.parametrize(("seed", "eta"), [(0, 0.0), (1, 0.1), (2, 0.5)])
def test_the_filter_matches_enumeration(seed, eta):
    data, actions, log_emissions = random_episodes(seed, eta)

    filtered = data.filter(data.likelihoods(log_emissions)).filtered

    for episode, step in itertools.product(range(EPISODES), range(STEPS + 1)):
        paths, probs = enumerate_paths(data, actions, log_emissions, eta, episode, step)
        expected = np.bincount(paths[:, -1], probs)
        np.testing.assert_allclose(filtered[step, episode], expected, atol=1e-5)


@pytest.mark.parametrize(("seed", "eta"), [(0, 0.0), (1, 0.1), (2, 0.5)])
def test_forward_backward_matches_enumeration_and_ignores_padding(seed, eta):
    lengths = (STEPS, 2, 1)
    data, actions, log_emissions = random_episodes(seed, eta, lengths)

    posteriors = data.posteriors(log_emissions)

    for episode, length in enumerate(lengths):
        paths, probs = enumerate_paths(data, actions, log_emissions, eta, episode, length)
        expected = [np.bincount(states, probs) for states in paths.T]
        np.testing.assert_allclose(posteriors[: length + 1, episode], expected, atol=1e-5)
        assert not posteriors[length + 1 :, episode].any()


def test_the_slip_rate_matches_enumeration():
    lengths = (STEPS, 3, 1)
    data, actions, log_emissions = random_episodes(3, 0.3, lengths)
    slips = 0.0
    for episode, length in enumerate(lengths):
        paths, probs = enumerate_paths(data, actions, log_emissions, 0.3, episode, length)
        for step in range(length):
            wanted = data.successors[step, paths[:, step], actions[step, episode]].numpy()
            slips += probs[wanted != paths[:, step + 1]].sum()

    beliefs = data.filter(data.likelihoods(log_emissions))

    rate = slip_rate(data, beliefs, data.smooth(beliefs))
    assert rate.item() == pytest.approx(slips / sum(lengths), abs=1e-5)


def test_the_filter_recovers_from_a_step_that_the_table_forbids():
    stay = torch.tensor([[[0], [1]]]).expand(3, 2, 1)
    sure_of_state_1 = hmm.likelihoods(torch.tensor([-1e9, 0]), torch.zeros(2), torch.zeros(()))

    beliefs = hmm.run_filter(
        torch.tensor([1.0, 0]), stay, torch.ones(3, 1, 1), sure_of_state_1.expand(4, 1, 2)
    )

    assert beliefs.filtered[-1, 0].tolist() == pytest.approx([0, 1], abs=1e-6)


def test_termination_is_evidence_of_an_ended_state_and_going_on_is_evidence_against():
    ended, terminated = torch.tensor([0.0, 1]), torch.tensor([1, 0, 0.5])

    likelihood = hmm.likelihoods(torch.zeros(3, 2), ended, terminated)

    np.testing.assert_allclose(likelihood, [[0, 1], [1, 0], [1, 1]], atol=1e-8)


def test_normalisers_are_means_over_the_observations_present():
    scores = torch.tensor([[1.0, 3.0], [8.0, 99.0], [99.0, 99.0]]).log()[..., None]
    present = torch.tensor([[1.0, 1], [1, 0], [0, 0]])

    by_step = log_normalisers(scores, present, pooled=False).exp()
    pooled = log_normalisers(scores, present, pooled=True).exp()

    assert by_step.flatten().tolist() == pytest.approx([2, 8, 4])
    assert pooled.flatten().tolist() == pytest.approx([4, 4, 4])


def test_the_emission_loss_is_least_where_e_is_the_posterior_over_its_mean():
    posteriors = torch.rand(2, 5, 3, generator=torch.Generator().manual_seed(0)).softmax(dim=2)
    scores = posteriors.log().requires_grad_()
    emissions = scores - log_normalisers(scores, torch.ones(2, 5), pooled=False)[:, None]

    loss = emission_loss(emissions, posteriors)
    loss.backward()

    ratios = posteriors / posteriors.mean(dim=1, keepdim=True)
    assert loss.item() == pytest.approx(-(posteriors * ratios.log()).sum().item() / 10, abs=1e-6)
    assert scores.grad.abs().max() < 1e-7


def test_a_state_is_ruled_out_only_as_far_as_it_has_been_seen():
    emissions = favour_unseen(
        torch.tensor([[0, -9.0, -9, -9]]), torch.tensor([50, 0, 4, 1000])
    ).exp()

    assert emissions.flatten().tolist() == pytest.approx([1, 1 / 2, 1 / 50, math.exp(-9)], rel=1e-5)


def test_gaussians_score_each_point_as_a_fit_without_it_would():
    rng = np.random.default_rng(0)
    points, posteriors = rng.normal(size=(6, 3)), rng.dirichlet([0.5, 0.5], size=6)
    points -= points.mean(axis=0)
    plain_means = [np.average(points, axis=0, weights=weights) for weights in posteriors.T]
    within = (posteriors.T[..., None] * (points - np.array(plain_means)[:, None]) ** 2).sum() / 18
    kappa = within / (np.mean(points**2) - within)

    def density(point, state, rows):
        count = posteriors[rows, state].sum() + kappa
        mean = posteriors[rows, state] @ points[rows] / count
        normal = multivariate_normal(mean, within * (1 + 1 / count))
        return normal.logpdf(points[point]) + 1.5 * math.log(2 * math.pi)

    model = StepGaussians(1, 2, 3)
    batch = torch.tensor(points)[None]
    model.means, model.variances, left_out = fit_gaussians(batch, torch.tensor(posteriors)[None])

    whole = model(batch, torch.tensor([0]))
    for point, state in itertools.product(range(6), range(2)):
        assert whole[0, point, state] == pytest.approx(density(point, state, np.arange(6)))
        assert left_out[0, point, state] == pytest.approx(
            density(point, state, np.arange(6) != point)
        )


def test_the_held_out_gain_is_what_history_tells_whatever_the_scale_of_e():
    predicted = torch.tensor([[[0.9, 0.1], [0.1, 0.9], [0.5, 0.5]]])
    present = torch.tensor([[1.0, 1, 0]])
    right = torch.tensor([[[1.0, 0], [0, 70], [1, 0]]])

    assert held_out_gain(predicted, right, present) == pytest.approx(math.log(0.9 / 0.5))
    assert held_out_gain(predicted, right.flip(2), present) == pytest.approx(math.log(0.1 / 0.5))
    assert held_out_gain(predicted, torch.ones(1, 3, 2), present) == pytest.approx(0, abs=1e-6)


def test_a_narrow_lead_of_the_gaussians_counts_only_on_many_episodes():
    gains = {"network": 0.50, "gaussian": 0.52}

    assert better_emission(gains, 16) == "network"
    assert better_emission(gains, 1024) == "gaussian"


def test_episodes_at_one_step_are_predicted_as_if_each_had_its_own_table():
    data, _, log_emissions = random_episodes(0, 0.2)
    belief, table = log_emissions[0].softmax(dim=1), data.successors[1].flatten()

    shared = hmm.predict(belief, table, data.probs[1])

    assert torch.equal(shared, hmm.predict(belief, table.expand(EPISODES, -1), data.probs[1]))


def test_leaving_out_states_that_cannot_be_reached_changes_no_posterior():
    data, _, log_emissions = random_episodes(3, 0.2)
    # State 2 is no start, and now nothing leads to it.
    data = replace(data, successors=data.successors.where(data.successors != 2, 3))
    kept = torch.tensor([0, 1, 3])

    narrow = data.among(kept).posteriors(log_emissions[..., [0, 1, 3, 2]])

    torch.testing.assert_close(narrow[..., columns_of(kept, 4)], data.posteriors(log_emissions))


def test_a_move_to_a_state_that_is_left_out_stays_put():
    data, _, _ = random_episodes(0, 0.2)
    table = torch.tensor([[3, 0, 1], [0, 0, 0], [1, 1, 1], [2, 0, 3]]).expand(STEPS, -1, -1)

    narrow = replace(data, successors=table).among(torch.tensor([0, 3]))

    assert narrow.successors[0].tolist() == [[1, 0, 0], [1, 0, 1], [2, 2, 2]]


@pytest.mark.parametrize("eta", [0.0, 0.15, 0.5])
def test_eta_counts_only_the_steps_at_which_a_slip_would_show(eta):
    # Two of three actions lead to the other state, and the third to one that holds for good.
    table, rng = np.array([[1, 1, 2], [0, 0, 2], [2, 2, 2]]), np.random.default_rng(0)
    states = [np.zeros(2000, dtype=int)]
    for _ in range(10):
        states.append(table[states[-1], rng.integers(3, size=2000) * (rng.random(2000) < eta)])
    data = Episodes(
        features=torch.zeros(11, 2000, 1),
        present=torch.ones(11, 2000),
        terminated=torch.full((11, 2000), 0.5),
        probs=hmm.carried_out(torch.zeros(10, 2000).long(), 3, 0.25),
        start=torch.tensor([1.0, 0, 0]),
        successors=torch.tensor(table).expand(10, -1, -1),
        ended=torch.zeros(3),
    )

    found, error = estimate_eta(data, data.likelihoods(30 * torch.eye(3)[np.array(states)]))

    assert abs(found - eta) < 3 * error < 0.05


def test_trust_is_a_share_of_the_robust_value_unless_that_is_near_zero():
    assert trust(0.05, value=0.5, stake=1.5) == pytest.approx(0.9)
    assert trust(0.05, value=0.0, stake=2.0) == pytest.approx(0.9)
    assert trust(0.05, value=100, stake=0.5) == pytest.approx(0.9)


@pytest.mark.parametrize("noise", [0, 0.3])
def test_clusters_are_the_looks_even_where_some_are_rare(noise):
    generator = torch.Generator().manual_seed(0)
    looks = torch.cat([torch.zeros(3000).long(), torch.arange(40).repeat(30), torch.tensor([40])])
    points = torch.randn(41, 100, generator=generator)[looks]
    points += noise * torch.randn(points.shape, generator=generator)
    points -= points.mean(dim=0)

    found = cluster(points)

    codes = nearest(points @ found.axes, found.centres)[1]
    assert len(found.centres) == len(set(zip(looks.tolist(), codes.tolist(), strict=True))) == 41
