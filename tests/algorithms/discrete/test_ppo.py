import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from blockrl.algorithms.core.collector import RolloutRequest
from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem
from blockrl.algorithms.core.settings import Stop
from blockrl.algorithms.ppo.collector import PPOCollector
from blockrl.algorithms.ppo.policy import PPOPolicy
from blockrl.algorithms.ppo.trainer import PPOTrainer
from blockrl.envs.common.errors import InputError
from tests.algorithms.blindfold import Blindfold
from tests.algorithms.slippery_taxi import taxi_section
from tests.envs.corridor import corridor_section

LOCK = {"name": "lock", "horizon": 5}
LAVA = {"name": "lava", "horizon": 8}


def problem(name="ppo", env=LOCK, preset="smoke", episodes=None, **algo):
    return resolve_problem({"name": name, **algo}, env, preset=preset, stop={"episodes": episodes})


def flat_weights(trainer):
    return torch.nn.utils.parameters_to_vector(trainer.networks.parameters()).detach()


def record_updates(run):
    batches, learn = [], run.trainer.learn
    run.trainer.learn = lambda batch: batches.append(batch) or learn(batch)
    return batches


@pytest.mark.parametrize("name", ["ppo", "ppo-rnd"])
def test_it_solves_a_short_lock_and_stops(name):
    settings = problem(name, {"name": "lock", "horizon": 3}, "cpu", 30_000, solved_evaluations=3)
    run = PlainRun(settings)

    score = run.finish()

    assert score["ratio"] >= 0.95
    assert run.workers.progress.episodes == score["episodes_to_solve"] + 2000 < 30_000
    assert score["episodes_to_half"] <= score["episodes_to_solve"]
    assert score["random"] < score["mean_training_return"] < score["return"]


def test_it_learns_the_same_without_true_states():
    settings = problem("ppo-rnd", pretraining_episodes=8)
    runs = PlainRun(settings), PlainRun(settings, Blindfold(settings.env.build()))

    for run in runs:
        run.finish()

    np.testing.assert_equal(*(run.workers.snapshot().weights for run in runs))


def test_actions_are_drawn_from_the_policy():
    run = PlainRun(problem(env={"name": "lock", "horizon": 1}))
    chances = torch.arange(1.0, 11) / 55
    run.trainer.policy.layers[-1].weight.data.zero_()
    run.trainer.policy.layers[-1].bias.data.copy_(chances.log())

    actions = run.workers.sample([RolloutRequest(PPOCollector.explore, count=20_000)])[0]["actions"]

    np.testing.assert_allclose(np.bincount(actions[:, 0]) / 20_000, chances, atol=0.01)


def test_the_critic_learns_the_return_of_the_steps_taken_and_no_others():
    run = PlainRun(problem(gamma=0.5, epochs=300, lr=3e-3))
    batch = {
        "observations": np.eye(16, dtype=np.float32)[:12].reshape(2, 6, 16),
        "actions": np.zeros((2, 5), dtype=np.int64),
        "rewards": np.array([[0, 0, 0, 0, 1], [1, 1, np.nan, np.nan, np.nan]], dtype=np.float32),
        "lengths": np.array([5, 2]),
        "terminated": np.array([False, True]),
    }

    run.workers.learn(PPOTrainer.update, [batch])

    values = run.trainer.networks({"obs": torch.eye(16)[[0, 1, 2, 3, 4, 6, 7]]})[
        "vf_preds"
    ].detach()
    np.testing.assert_allclose(values, [1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 1.5, 1], atol=0.02)


def test_a_truncated_episode_is_worth_what_would_have_followed():
    run = PlainRun(problem(gamma=0.5, epochs=100, lr=3e-3))
    # Three one-step episodes. The first is cut off in the state in which the second earns 4.
    shown = np.array([[0, 1], [1, 2], [3, 1]]).repeat([1, 5], axis=1)
    batch = {
        "observations": np.eye(16, dtype=np.float32)[shown],
        "actions": np.zeros((3, 5), dtype=np.int64),
        "rewards": np.float32([[1], [4], [1]]) * (np.arange(5) == 0),
        "lengths": np.ones(3, dtype=np.int64),
        "terminated": np.array([False, True, True]),
    }

    for _ in range(4):
        run.workers.learn(PPOTrainer.update, [batch])

    values = run.trainer.networks({"obs": torch.eye(16)[[0, 1, 3]]})["vf_preds"].detach()
    np.testing.assert_allclose(values, [1 + 0.5 * 4, 4, 1], atol=0.1)


@pytest.mark.parametrize("look", ["millimetres", "depth"])
@pytest.mark.parametrize("name", ["ppo", "ppo-rnd"])
def test_the_old_policy_is_the_one_that_acted(tmp_path, monkeypatch, name, look):
    run = PlainRun(problem(name, corridor_section(tmp_path, look=look), lr=0.03))
    seen, descend = [], run.trainer.descend
    monkeypatch.setattr(
        run.trainer, "descend", lambda *given: seen.append(given[1]) or descend(*given)
    )

    for _ in range(3):
        acted = PPOPolicy.restore(copy.deepcopy(run.workers.snapshot()))
        [batch] = run.workers.sample([RolloutRequest(PPOCollector.explore, count=6)])
        run.workers.learn(PPOTrainer.update, [batch])

        taken = np.nonzero(np.arange(8) < batch["lengths"][:, None])
        with torch.no_grad():
            probs = acted(torch.tensor(batch["observations"][taken]), {})[0].softmax(dim=1)
        expected = probs[np.arange(len(probs)), batch["actions"][taken]]
        np.testing.assert_allclose(seen[-1]["action_logp"].exp(), expected, rtol=1e-4)
    assert acted.gain.any()


def test_the_bonus_draws_the_policy_to_the_action_with_novel_outcomes():
    def chance_of_the_novel_action(bonus):
        run = PlainRun(problem("ppo-rnd", {"name": "lock", "horizon": 1}, bonus=bonus))
        observations, actions = np.zeros((200, 2, 8), dtype=np.float32), np.arange(200) % 10
        for seed in range(8):
            observations[actions == 3, 1] = np.random.default_rng(seed).normal(size=(20, 8))
            batch = {"observations": observations, "actions": actions[:, None]}
            unpaid = {"rewards": np.zeros((200, 1), np.float32), "lengths": np.ones(200, int)}
            run.workers.learn(PPOTrainer.update, [batch | unpaid | {"terminated": actions < 0}])
        return run.trainer.policy(torch.zeros(1, 8), {})[0].softmax(dim=1)[0, 3]

    assert chance_of_the_novel_action(100) > 1.3 * chance_of_the_novel_action(0)


def test_pretraining_is_counted_apart_from_the_targets_episodes():
    run = PlainRun(problem(episodes=10, pretraining_episodes=12))
    batches = record_updates(run)

    rows = [run.step() for _ in range(4)]

    counts = [(row["pretraining_episodes"], row["episodes"], row["env_steps"]) for row in rows]
    assert counts == [(8, 0, 0), (12, 0, 0), (12, 8, 40), (12, 16, 80)] and run.done
    score = run.method.final_score(run.workers)
    assert score["pretraining_episodes"] == 12
    earned = sum(batch["rewards"].sum() for batch in batches[3:])
    assert score["mean_training_return"] == pytest.approx(earned / 16)


def test_pretraining_meets_a_new_domain_every_so_many_episodes_and_never_the_target():
    settings = problem(episodes=4, pretraining_episodes=12, domain_episodes=6)
    run = PlainRun(settings)
    batches = record_updates(run)

    run.finish()

    # All episodes begin in one state, so its code tells the domains apart.
    firsts = np.concatenate([batch["observations"][:, 0] for batch in batches])
    alike = np.linalg.norm(firsts[:, None] - firsts, axis=-1) < 3.5
    domains = np.repeat([0, 1, 2], [6, 6, 8])
    np.testing.assert_array_equal(alike, domains[:, None] == domains)


def test_epopt_keeps_the_worst_episodes_of_pretraining_alone():
    def batches(epopt):
        sizes = dict.fromkeys(["iteration_episodes", "batch_episodes", "pretraining_episodes"], 50)
        run = PlainRun(problem(episodes=50, epopt=epopt, **sizes))
        seen = record_updates(run)
        run.finish()
        return [np.sort(batch["rewards"].sum(axis=1)) for batch in seen]

    (everything, _), (worst, in_target) = batches(1), batches(0.2)

    np.testing.assert_array_equal(worst, everything[:10])
    assert len(in_target) == 50


@pytest.mark.parametrize("env", [LOCK, LAVA], ids=["lock", "lava"])
def test_a_resumed_run_equals_an_unbroken_one(env):
    settings = problem("ppo-rnd", env, episodes=8, pretraining_episodes=12, eval_episodes=2)
    unbroken = PlainRun(settings)
    resumed = PlainRun(settings)
    unbroken.step()
    resumed.trainer.load_state_dict(copy.deepcopy(unbroken.trainer.state_dict()))
    resumed.workers.progress = copy.deepcopy(unbroken.workers.progress)

    assert resumed.finish() == unbroken.finish()
    np.testing.assert_equal(resumed.workers.snapshot().weights, unbroken.workers.snapshot().weights)


@pytest.mark.parametrize("env", [LOCK, LAVA], ids=["lock", "lava"])
def test_an_update_stays_on_its_device(env):
    settings = problem("ppo-rnd", env, epochs=1)
    batch = PlainRun(settings).workers.sample([RolloutRequest(PPOCollector.explore, count=2)])[0]

    losses = PlainRun(settings, device="meta").trainer.learn(batch)

    assert "loss/novelty" in losses and all(loss.is_meta for loss in losses.values())


def test_two_ranks_take_the_steps_that_one_would():
    settings = problem("ppo-rnd", minibatch=8)
    alone, *ranks = (PlainRun(settings) for _ in range(3))
    batch = alone.workers.sample([RolloutRequest(PPOCollector.explore, count=8)])[0]
    barrier, posted = threading.Barrier(2, timeout=60), {}

    def learn(rank):
        def average(tensors):
            posted[rank] = [tensor.clone() for tensor in tensors]
            barrier.wait()
            for tensor, first, second in zip(tensors, posted[0], posted[1], strict=True):
                tensor.copy_((first + second) / 2)
            barrier.wait()

        trainer = ranks[rank].trainer
        trainer.rank, trainer.ranks, trainer.average = rank, 2, average
        trainer.learn(batch)
        return flat_weights(trainer)

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(learn, range(2))
    alone.trainer.learn(batch)

    assert torch.equal(first, second) and not torch.equal(posted[0][0], posted[1][0])
    torch.testing.assert_close(first, flat_weights(alone.trainer))


def test_the_estimate_counts_pretraining_and_covers_the_checkpoint():
    short, long = (PlainRun(problem("ppo-rnd", pretraining_episodes=n)) for n in (0, 10**9))

    costs = [run.method.estimate(run.workers, Stop(episodes=10)) for run in (short, long)]

    assert costs[1] > 1000 * costs[0] > 0
    assert short.trainer.footprint(Stop()).checkpoint > 3 * flat_weights(short.trainer).nbytes


@pytest.mark.parametrize("pixels", [False, True], ids=["numbers", "pixels"])
def test_it_learns_to_avoid_fines_in_a_users_taxi(tmp_path, pixels):
    # Uniform actions are fined 10 on one step in three, and so earn about −4 a step.
    small = {"iteration_episodes": 50, "batch_episodes": 10, "minibatch": 32, "eval_episodes": 8}
    env = taxi_section(tmp_path, eta=0, pixels=pixels, horizon=4)
    run = PlainRun(problem("ppo-rnd", env, "cpu", 250, bonus=1, **small))

    returns = [run.step()["score/training_return"] for _ in range(5)]

    assert returns[0] < -10 and returns[-1] > -7


USERS = {"name": "FrozenLake-v1", "simulator": "lake.csv", "start": "0", "horizon": 5}


@pytest.mark.parametrize(
    ("env", "algo", "message"),
    [
        (LOCK, {"epopt": 0.5}, "algo.epopt is 0.5, but it acts on pretraining alone"),
        (USERS, {"pretraining_episodes": 10}, "only the bundled targets can be randomised"),
        (USERS, {"solved_evaluations": 3}, "no score counts as solved"),
    ],
)
def test_settings_that_could_have_no_effect_are_refused(env, algo, message):
    with pytest.raises(InputError, match=message):
        problem(env=env, **algo)
