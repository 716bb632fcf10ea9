import math

import numpy as np
import pytest
import torch
from torch.nn import functional

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem
from blockrl.algorithms.core.updates.objective import clipped
from blockrl.algorithms.ppo import losses
from blockrl.algorithms.ppo.novelty import Novelty
from blockrl.algorithms.ppo.policy import through
from blockrl.algorithms.ppo.settings import PPOSettings


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def test_the_objective_on_each_side_of_the_clip():
    # π = (0.75, 0.25), and the first action was taken, so the ratios are 1.5, 1.5, 0.8, 0.8, 1.
    outputs = {
        "action_dist_inputs": torch.tensor([[math.log(3), 0]]).expand(5, 2),
        "vf_preds": torch.ones(5),
    }
    batch = {
        "actions": torch.zeros(5, dtype=torch.int64),
        "action_logp": (0.75 / torch.tensor([1.5, 1.5, 0.8, 0.8, 1])).log(),
        "advantages": torch.tensor([2.0, -2, 2, -2, 3]),
        "value_targets": torch.tensor([1.0, 1, 1, 1, 6]),
    }

    terms = losses.ppo_losses(batch, outputs, PPOSettings(clip=0.1, value_weight=0.5, entropy=0.01))

    policy = -(1.1 * 2 - 1.5 * 2 + 0.8 * 2 - 0.9 * 2 + 3) / 5
    entropy = math.log(4) - 0.75 * math.log(3)
    expected = {"policy": policy, "value": 5, "entropy": entropy}
    expected["total"] = policy + 2.5 - 0.01 * entropy
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(expected)


@pytest.mark.parametrize("env", ["lock", "lava"])
def test_the_documented_loss_is_what_trains(env, monkeypatch):
    def nothing(batch, outputs, settings):
        return {"total": 0 * losses.ppo_losses(batch, outputs, settings)["total"]}

    plain, idle = (
        PlainRun(resolve_problem({"name": "ppo"}, {"name": env}, preset="smoke")) for _ in "ab"
    )
    first = idle.workers.snapshot().weights

    plain.step()
    monkeypatch.setattr("blockrl.algorithms.ppo.trainer.ppo_losses", nothing)
    idle.step()

    np.testing.assert_equal(idle.workers.snapshot().weights, first)
    assert not np.array_equal(
        plain.workers.snapshot().weights["layers.0.bias"], first["layers.0.bias"]
    )


@pytest.mark.parametrize("size", [1, 1e-3, 0])
def test_clipping_is_torchs(size):
    weights = [torch.nn.Parameter(torch.zeros(shape)) for shape in ((3, 4), (5,))]
    for weight in weights:
        weight.grad = size * torch.randn_like(weight)

    ours = clipped({weight: weight.grad.clone() for weight in weights}, 0.25)

    torch.nn.utils.clip_grad_norm_(weights, 0.25)
    torch.testing.assert_close(list(ours.values()), [weight.grad for weight in weights])


@pytest.mark.parametrize("decay", [0, 0.6, 1])
def test_advantages_are_the_weighted_mean_of_n_step_estimates(decay):
    rewards, values, gamma = torch.randn(5, 2), torch.randn(5, 2), 0.9

    def n_step(start, end):
        onward = gamma ** (end - start) * values[end] if end < 5 else 0
        earned = sum(gamma ** (step - start) * rewards[step] for step in range(start, end))
        return earned + onward - values[start]

    advantages = losses.generalised_advantages(rewards, values, gamma, decay)

    for start in range(5):
        cut_short = sum(
            decay ** (end - start - 1) * n_step(start, end) for end in range(start + 1, 5)
        )
        expected = (1 - decay) * cut_short + decay ** (4 - start) * n_step(start, 5)
        torch.testing.assert_close(advantages[start], expected)


@pytest.mark.parametrize(
    ("share", "expected"), [(0.01, [3]), (0.3, [1, 3, 7]), (0.7, [0, 1, 2, 3, 5, 7, 9])]
)
def test_epopt_keeps_the_lowest_returns(share, expected):
    returns = np.array([4.0, 1, 5, -2, 9, 3, 8, 2, 7, 6])

    assert losses.worst_episodes(returns, share).tolist() == expected


def test_novelty_is_the_predictors_squared_error():
    novelty = Novelty((6,), 56)
    batch = novelty.observe(torch.randn(30, 6))

    error = novelty.loss(batch, novelty(batch))[0]

    predicted, wanted = (through(net, batch["obs"]) for net in (novelty.predictor, novelty.fixed))
    torch.testing.assert_close(error, functional.mse_loss(predicted, wanted))


def test_novelty_normalises_by_all_observations_so_far():
    novelty = Novelty((3,), 56)
    first, second = 5 + 3 * torch.randn(50, 3), torch.randn(20, 3)

    novelty.observe(first)
    rows = novelty.observe(second)["obs"]

    both = torch.cat([first, second])
    expected = (second - both.mean(dim=0)) / both.std(dim=0, correction=0)
    torch.testing.assert_close(rows, expected, atol=1e-5, rtol=0)


def test_what_is_seen_often_stops_being_novel():
    novelty = Novelty((8,), 56)
    batch, optimizer = novelty.observe(torch.eye(8)), torch.optim.Adam(novelty.parameters(), 3e-3)

    for _ in range(100):
        optimizer.zero_grad()
        novelty(batch)["errors"][:5].mean().backward()
        optimizer.step()

    errors = novelty(batch)["errors"]
    assert errors[5:].min() > 100 * errors[:5].max()
