"""Each method's own loss does its job on the slider, where the same run without it does not."""

import numpy as np
import pytest
import torch

from blockrl.algorithms.dbc.losses import bisimulation_loss
from blockrl.algorithms.goal.control.controller import SACController
from blockrl.algorithms.goal.control.rewarded import JointRepresentation
from blockrl.algorithms.goal.evaluation.scoring import latent_error_rate
from blockrl.algorithms.goal.replay.hindsight import SkewedGoals
from blockrl.algorithms.goal.rollout.sampling import warm_up
from blockrl.algorithms.goal.trainer import Goals, GoalTrainer
from blockrl.algorithms.pasf.parts import VAERepresentation
from tests.algorithms.goal_toys import HORIZON, draw, toy_run

PLACES = np.linspace(-1, 1, 21)
DATA = {"warmup_steps": 20 * HORIZON, "warmup_hold": 4, "replay_frames": 500}
VAE = {**DATA, "aligned_frames": 500, "vae_batch": 3, "lr": 2e-3}
SAC = {
    "hidden": (32, 32),
    "relative_goal": True,
    "gamma": 0.5,
    "tau": 0.1,
    "sac_lr": 5e-3,
    "initial_temperature": 0.02,
}
REWARDED = {**DATA, **SAC, "channels": 4, "model_width": 32, "sac_batch": 12}


def warmed(name, **settings):
    run = toy_run(name, **settings)
    warm_up(run.workers)
    return run


def codes(run, domain):
    return run.trainer.policy.encode(draw(PLACES, domain)).detach()


def error_rate(run):
    return latent_error_rate(codes(run, "train/1").numpy(), codes(run, "train/0").numpy())


def share_of_do_nothing(run, split="train"):
    score = run.method.evaluate(run.workers, 32)
    return score[split] / score["do_nothing"]


@pytest.fixture(scope="module")
def pasf():
    run = warmed("pasf", **VAE, **SAC, sac_batch=64)
    run.workers.learn(VAERepresentation.fit_vae, 250, True)
    run.workers.learn(GoalTrainer.refresh, False)
    return run


@pytest.fixture(scope="module")
def skewfit():
    run = warmed("skewfit", **VAE)
    run.workers.learn(VAERepresentation.fit_vae, 250)
    return run


def test_mmd_gives_the_domains_one_code_where_skew_fit_does_not(pasf, skewfit):
    assert error_rate(pasf) < 0.1
    assert error_rate(skewfit) > 0.5


def test_the_decoder_takes_the_looks_from_the_domain_index(pasf):
    with torch.no_grad():
        images = pasf.trainer.representation.vae.decode(
            codes(pasf, "train/0"), torch.full((len(PLACES),), 1)
        )

    errors = [
        (images - torch.tensor(draw(PLACES, f"train/{e}")) / 255).square().mean() for e in (0, 1)
    ]
    assert errors[1] < 0.5 * errors[0]


def test_pasf_reaches_goals_in_domains_that_it_has_never_seen(pasf):
    pasf.workers.learn(SACController.fit_sac, 300)

    assert share_of_do_nothing(pasf, "test") < 0.3


def test_the_difference_loss_spreads_the_states_apart():
    spreads = []
    for weight in (0, 3000):
        run = warmed("pasf", **VAE, alpha_diff=weight)
        run.workers.learn(VAERepresentation.fit_vae, 30, True)
        spreads.append(torch.pdist(codes(run, "train/0")).mean())

    assert spreads[1] > 2 * spreads[0]


def test_skewing_draws_rare_states_more_often():
    # Nine episodes in ten stay at the start.
    run = toy_run("skewfit", **VAE, goals_from="buffer", skew_power=-0.1, pixel_variance=1)
    places = np.repeat([[0.0]] * 18 + [[-1.0], [1.0]], HORIZON + 1, axis=1)
    run.workers.learn(GoalTrainer.store, [episodes_at(places, domain) for domain in range(3)])
    run.workers.learn(VAERepresentation.fit_vae, 100)

    shares = []
    for skewed in (False, True):
        run.workers.learn(GoalTrainer.refresh, skewed)
        goals = run.workers.learn(Goals.propose_goals, [0, 1, 2] * 200)
        shares.append(np.mean(goals[:, 24, 24, 0] < 255))

    assert shares[0] == pytest.approx(0.1, abs=0.04)
    assert shares[1] > 0.5


def test_the_effective_frames_are_those_of_the_domain_whose_weights_have_collapsed():
    run = warmed("skewfit", skew_power=-1)
    trainer, held = run.trainer, min(run.trainer.buffer.sizes)
    even = run.workers.learn(SkewedGoals.skew_spread)
    trainer.goals.skewed = True
    trainer.representation.log_densities.zero_()
    trainer.representation.log_densities[trainer.buffer.steps[-2:] + 1] = -50

    trainer.load_state_dict(trainer.state_dict())

    assert even == {"skew/effective_frames": pytest.approx(held)}
    assert run.workers.learn(SkewedGoals.skew_spread) == {"skew/effective_frames": pytest.approx(2)}


def test_a_new_frame_gets_its_own_skew_weight_not_that_of_the_frame_it_replaces():
    run = warmed("skewfit", replay_frames=HORIZON)
    run.workers.learn(GoalTrainer.refresh, True)
    run.trainer.representation.log_densities.fill_(torch.nan)

    run.workers.learn(GoalTrainer.store, [episodes_at(np.zeros((1, HORIZON + 1)), domain=1)])

    finite = [
        run.trainer.representation.log_densities[s].isfinite()
        for s in run.trainer.buffer.replay_slots()
    ]
    assert [part.float().mean() for part in finite] == [0, 1, 0]


def episodes_at(places, domain):
    frames = np.stack([draw(episode, f"train/{domain}") for episode in places])
    actions = np.zeros((len(places), HORIZON, 1), np.float32)
    batch = {"frames": frames, "goals": frames[:, -1], "actions": actions}
    return {**batch, "domain": domain, "aligned": False, "lengths": np.full(len(places), HORIZON)}


def test_rad_makes_the_code_ignore_its_augmentation(skewfit):
    rad = warmed("skewfit-rad", **VAE, augmentation="crop")
    rad.workers.learn(VAERepresentation.fit_vae, 250)

    def sensitivity(run):
        lowered = run.trainer.policy.encode(np.roll(draw(PLACES, "train/0"), 4, axis=1)).detach()
        plain = codes(run, "train/0")
        return (lowered - plain).norm(dim=1).mean() / torch.pdist(plain).mean()

    assert sensitivity(rad) < 0.5 * sensitivity(skewfit)


@pytest.mark.parametrize("name", ["dbc", "misa"])
def test_the_rewarded_methods_reach_goals(name):
    run = warmed(name, **REWARDED)

    run.workers.learn(JointRepresentation.fit, 150)

    assert share_of_do_nothing(run) < 0.4


def test_the_bisimulation_loss_finds_the_metric_of_two_absorbing_states():
    # With rewards 3 apart and γ = ½, a gap d > 1 solves d − ½ = (3 − ½) + d/2. So d = 6.
    latents = torch.tensor([[[0.1]], [[0.0]]], requires_grad=True)
    optimizer = torch.optim.SGD([latents], 0.1)

    for _ in range(100):
        optimizer.zero_grad()
        rewards = torch.tensor([[0.0], [-3.0]])
        bisimulation_loss(latents, rewards, latents, torch.ones(2, 1, 1), 0.5).backward()
        optimizer.step()

    assert (latents[0] - latents[1]).item() == pytest.approx(6, abs=1e-3)


def test_dbc_brings_its_encoders_distances_towards_that_metric():
    gaps = []
    for weight in (0, 1000):
        run = warmed("dbc", **REWARDED, bisimulation_weight=weight, lr=1e-2)
        run.trainer.reward.rewards.mul_(10)
        run.workers.learn(JointRepresentation.fit, 80)
        gaps.append(run.workers.learn(JointRepresentation.fit, 30)["loss/bisimulation"])

    assert gaps[1] < 0.8 * gaps[0]


def test_misa_hides_the_domain_from_its_classifier():
    errors = []
    for weight in (0, 10):
        run = warmed("misa", **REWARDED, entropy_weight=weight, lr=3e-3)
        # Rewards that follow the wall tempt the encoder to keep the domain.
        for domain, slots in enumerate(run.trainer.buffer.replay_slots()):
            run.trainer.reward.rewards[slots] = domain - 1.0
        run.workers.learn(JointRepresentation.fit, 60)
        errors.append(run.workers.learn(JointRepresentation.fit, 20)["loss/classifier"])

    # Guessing blindly among three domains costs log 3 = 1.1.
    assert errors[0] < 0.45
    assert errors[1] > 0.7
