import math
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch.nn import functional

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem
from blockrl.algorithms.core.trainer import Trainer
from blockrl.algorithms.discrete import adam as flat_adam
from blockrl.algorithms.discrete import descent, perceptrons
from blockrl.algorithms.discrete.adam import FlatAdam
from blockrl.algorithms.discrete.perceptrons import as_array
from blockrl.algorithms.ppo import losses, networks, settings
from blockrl.algorithms.ppo.losses import Coefficients, Targets
from blockrl.algorithms.ppo.novelty import Novelty

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def random_targets(actions, batch):
    chosen = functional.one_hot(torch.randint(actions, (batch,)), actions).T.float()
    old_probabilities = torch.empty(batch).uniform_(0.7, 1.3) / actions
    return Targets(chosen, old_probabilities, torch.randn(batch), torch.randn(batch))


def plain_forward(layers, inputs):
    """Run one network, given its [outputs, inputs + 1] matrices."""
    for layer in layers[:-1]:
        inputs = functional.linear(inputs, layer[:, :-1], layer[:, -1]).relu()
    return functional.linear(inputs, layers[-1][:, :-1], layers[-1][:, -1])


def cut_layers(flat, count, sizes):
    shapes = [(count, after, before + 1) for before, after in pairwise(sizes)]
    parts = flat.split([math.prod(shape) for shape in shapes])
    return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]


def take_steps(owner, rows, table, slope, coefficients=(), steps=1):
    """Return the last step's gradient before its clipping. The batch is padded."""
    trainer, gradients = Trainer(None, None, CPU), []
    trainer.average = lambda tensors: gradients.append(tensors[0][0].clone())
    job = descent.Descent(trainer, owner.adam, owner.shape, rows, table, slope, coefficients)
    job.take_steps([np.arange(len(rows) - 3)] * steps, len(rows))
    return gradients[-1]


def test_the_objective_on_each_side_of_the_clip():
    # π = (0.75, 0.25), and the first action was taken, so the ratios are 1.5, 1.5, 0.8, 0.8, 1.
    logits = torch.tensor([[math.log(3)], [0]]).expand(2, 5)
    targets = Targets(
        chosen=torch.tensor([[1.0], [0]]).expand(2, 5),
        old_probabilities=0.75 / torch.tensor([1.5, 1.5, 0.8, 0.8, 1]),
        advantages=torch.tensor([2.0, -2, 2, -2, 3]),
        returns=torch.tensor([1.0, 1, 1, 1, 6]),
    )

    terms = losses.ppo_losses(logits, torch.ones(5), targets, Coefficients(0.1, 0.5, 0.01))

    policy = -(1.1 * 2 - 1.5 * 2 + 0.8 * 2 - 0.9 * 2 + 3) / 5
    entropy = math.log(4) - 0.75 * math.log(3)
    expected = {"policy": policy, "value": 5, "entropy": entropy}
    expected["total"] = policy + 2.5 - 0.01 * entropy
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(expected)


@pytest.mark.parametrize("entropy", [0, 0.3])
@pytest.mark.parametrize(("env", "library"), [("lock", np), ("lock", torch), ("lava", np)])
def test_the_hand_written_gradient_is_autograds(env, library, entropy, monkeypatch):
    if library is torch:
        for module in (perceptrons, networks, flat_adam, descent):
            monkeypatch.setattr(module, "as_array", torch.Tensor.detach)
    trainer = PlainRun(resolve_problem({"name": "ppo"}, {"name": env}, preset="smoke")).trainer
    policy, adam = trainer.policy, trainer.networks.adam
    shape = (40, *policy.preprocessor.shape)
    observations = torch.randn(shape) if env == "lock" else torch.randint(256, shape).byte()
    targets, coefficients = random_targets(policy.actions, 40), Coefficients(0.1, 0.7, entropy)

    rows, table = trainer.networks.rows(observations), perceptrons.as_array(torch.vstack(targets))
    assert perceptrons.library(rows) is library
    observations, targets = observations[:-3], Targets(*(part[..., :-3] for part in targets))
    trunk = [] if policy.trunk is None else list(policy.trunk.parameters())
    heads = adam.weights[: len(adam.weights) - sum(p.numel() for p in trunk)].clone()
    layers = cut_layers(heads.requires_grad_(), 2, policy.sizes)
    features = policy.features(observations)
    logits, values = (plain_forward([layer[i] for layer in layers], features) for i in (0, 1))
    total = losses.ppo_losses(logits.T, values[:, 0], targets, coefficients)["total"]
    expected = torch.cat([part.flatten() for part in torch.autograd.grad(total, [heads, *trunk])])
    torch.testing.assert_close(policy.forward(observations, {})[0], logits)

    if trunk:
        outputs, found = trainer.networks.forward(rows[:-3]), adam.gradient
        trainer.networks.backward(losses.table_slope(outputs, table[:, :-3], *coefficients))
    else:
        found = take_steps(trainer.networks, rows, table, losses.table_slope, coefficients)

    torch.testing.assert_close(found, expected, atol=1e-6, rtol=1e-4)


def test_flat_adam_follows_torchs_adam_with_clipping():
    ours = FlatAdam(torch.randn(20), learning_rate=0.01, max_norm=0.25)
    theirs = torch.nn.Parameter(ours.weights.clone())
    optimizer = torch.optim.Adam([theirs], lr=0.01)

    for size in [1, 1e-2, 1e-8, 0, 10] * 30:
        theirs.grad = size * torch.randn(20)
        ours.gradient.copy_(theirs.grad)
        ours.step()
        torch.nn.utils.clip_grad_norm_(theirs, 0.25)
        optimizer.step()

    torch.testing.assert_close(ours.weights, theirs.detach())


def test_a_dead_units_moments_reach_zero_rather_than_staying_subnormal():
    adam = FlatAdam(torch.zeros(1), learning_rate=0.01, max_norm=1)

    for step in range(1200):
        adam.gradient.fill_(step == 0)
        adam.step()

    assert adam.state_dict()["moments"][0] == 0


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


def test_the_distillation_gradient_is_autograds():
    novelty = Novelty((6,), settings.PPOSettings(), CPU)
    rows, embedding = novelty.observe(torch.randn(30, 6))

    weights = novelty.adam.weights.clone().requires_grad_()
    layers = [layer[0] for layer in cut_layers(weights, 1, (6, 56, 56, len(embedding)))]
    predicted = plain_forward(layers, torch.tensor(rows[:-3, :-1]))
    error = functional.mse_loss(predicted, torch.tensor(embedding).T[:-3])
    torch.testing.assert_close(novelty.errors(rows, embedding)[:-3].mean(), error)

    found = take_steps(novelty, rows, embedding, losses.distillation_slope)

    torch.testing.assert_close(found, torch.autograd.grad(error, weights)[0])


def test_novelty_normalises_by_all_observations_so_far():
    novelty = Novelty((3,), settings.PPOSettings(), CPU)
    first, second = 5 + 3 * torch.randn(50, 3), torch.randn(20, 3)

    novelty.observe(first)
    rows, _ = novelty.observe(second)

    both = torch.cat([first, second])
    expected = (second - both.mean(dim=0)) / both.std(dim=0, correction=0)
    np.testing.assert_allclose(rows[:, :-1], as_array(expected), atol=1e-5)


def test_what_is_seen_often_stops_being_novel():
    novelty = Novelty((8,), settings.PPOSettings(learning_rate=3e-3), CPU)
    rows, embedding = novelty.observe(torch.eye(8))

    take_steps(novelty, rows, embedding, losses.distillation_slope, steps=100)

    errors = novelty.errors(rows, embedding)
    assert errors[5:].min() > 100 * errors[:5].max()
