"""Sampling, scoring, diagnostics and the deployed policy."""

import csv
import io

import numpy as np
import pytest
import torch
from PIL import Image

from blockrl.algorithms.core.collector import RolloutRequest
from blockrl.algorithms.core.plain import PlainRun, RolloutWorker
from blockrl.algorithms.core.problem import resolve_problem
from blockrl.algorithms.core.workers import Evaluator
from blockrl.algorithms.goal.evaluation import video
from blockrl.algorithms.goal.evaluation.scoring import scoring_seeds
from blockrl.algorithms.goal.policy import GoalPolicy
from blockrl.algorithms.goal.rollout.collector import GoalCollector
from blockrl.envs.common.errors import InputError
from tests.algorithms.goal_toys import HORIZON, WALLS, Slider, draw, goal_of, toy_run
from tests.envs.dot_world import HIGH, LOW, DotWorld


def evaluator_of(run, task):
    """Return an evaluator that has the policy, and no learner."""
    settings, snapshot = run.workers.settings, run.trainer.snapshot()
    return Evaluator(
        settings, task.task_spec, 0, RolloutWorker(run.method, settings, task), lambda: snapshot
    )


def always_right(run):
    run.trainer.policy.actor.layers[-1].bias.data.fill_(100)
    return run


@pytest.fixture(scope="module")
def users_run():
    domains = {"train": [{"wall": 10}, {"wall": 60}], "test": [{"wall": 120}]}
    env = {"name": "tests.envs.dot_world:DotWorld", "horizon": 6, "domains": domains}
    algo = {"name": "pasf", "diagnostics_every": 0, "eval_episodes": 3, "relative_goal": True}
    run = PlainRun(resolve_problem(algo, env, preset="smoke"))
    return run, run.finish()


def test_an_aligned_request_shows_the_same_states_in_every_training_domain():
    goals = draw(np.array([0.5, -0.5]), "train/1")
    request = RolloutRequest(
        GoalCollector.aligned, domain=1, count=2, goals=goals, random=False, steps=5
    )

    (result,) = toy_run("pasf").workers.sample([request])

    assert sorted(batch["domain"] for batch in result["batches"]) == [0, 1, 2]
    assert (result["episodes"], result["env_steps"], result["drift"]) == (6, 30, 0)
    for batch in result["batches"]:
        places = np.zeros(2)
        for step, actions in enumerate(result["batches"][0]["actions"].transpose(1, 0, 2)):
            places = np.clip(places + 0.25 * actions[:, 0], -1, 1)
            shown = draw(places, f"train/{batch['domain']}")
            assert np.array_equal(batch["frames"][:, step + 1], shown)
        own = goals if batch["domain"] == 1 else batch["frames"][:, -1]
        assert np.array_equal(batch["goals"], own)


def test_the_warm_up_holds_each_random_action():
    request = RolloutRequest(GoalCollector.explore, domain=0, count=1, goals=None, random=True)

    (result,) = toy_run("pasf", warmup_hold=3).workers.sample([request])

    changes = np.flatnonzero(np.diff(result["batches"][0]["actions"][0, :, 0])) + 1
    assert changes.tolist() == [3, 6]


def test_a_tether_keeps_the_warm_up_nearer_its_start():
    def spread(tether):
        request = RolloutRequest(GoalCollector.explore, domain=0, count=99, goals=None, random=True)
        (result,) = toy_run("pasf", warmup_tether=tether).workers.sample([request])
        actions = result["batches"][0]["actions"]
        return actions.sum(1).std() / actions.std()

    assert spread(0.8) < 0.6 * spread(0.0)


@pytest.mark.parametrize("slip", [0, 0.25])
def test_drift_is_logged_and_warned_of_once(slip):
    run = toy_run("pasf", Slider(slip))

    drifts = [run.step()["aligned/drift"] for _ in range(2)]

    assert drifts == pytest.approx([slip, slip])
    assert len(run.workers.progress.warnings) == bool(slip)


def test_scores_are_final_true_distances_over_the_episodes_asked_for():
    run = always_right(toy_run("pasf"))
    goals = np.array([goal_of(seed) for seed in scoring_seeds(run.workers, 40)])

    score = run.method.evaluate(run.workers, 40)

    assert score["do_nothing"] == pytest.approx(np.abs(goals).mean())
    assert score["domains"] == pytest.approx(dict.fromkeys(WALLS, (1 - goals).mean()))
    assert run.workers.progress.env_steps == 0


def test_splits_average_their_domains_and_error_rates_leave_the_reference_out():
    run = toy_run("pasf", ler_states=40)
    goals = np.array([goal_of(seed) for seed in scoring_seeds(run.workers, 40)])
    codes = {name: run.trainer.policy.encode(draw(goals, name)).detach() for name in WALLS}
    rates = {
        name: ((z - codes["train/0"]).norm(dim=1) / z.norm(dim=1)).mean().item()
        for name, z in codes.items()
    }

    score = run.method.evaluate(run.workers, 2)

    assert score["test"] == pytest.approx(np.mean([score["domains"][f"test/{i}"] for i in (0, 1)]))
    assert score["latent_error_rate"] == pytest.approx(
        {
            "train": (rates["train/1"] + rates["train/2"]) / 2,
            "validation": rates["validation/0"],
            "test": (rates["test/0"] + rates["test/1"]) / 2,
        },
        rel=1e-4,
    )


def test_a_policy_alone_is_scored_on_other_domains():
    run = toy_run("pasf")
    score = run.finish()

    again = run.method.evaluate(evaluator_of(run, Slider(domains=["train/0", "test/1"])), None)

    assert again["test"] == score["domains"]["test/1"]
    assert again["validation"] is again["latent_error_rate"]["train"] is None


def test_a_run_leaves_its_columns_and_pictures():
    run = toy_run("pasf", diagnostics_every=2, eval_every=100, ler_states=5)

    first, second = run.step(), run.step()
    during = set(run.workers.files)
    run.finish()

    splits = ("train", "validation", "test")
    assert set(second) - set(first) == {
        *(f"score/{name}" for name in (*splits, "do_nothing")),
        *(f"distance/{name}" for name in WALLS),
        *(f"ler/{split}" for split in splits),
    }
    assert during == {"tsne.csv", "tsne.png", "reconstructions.png"}
    rows = list(csv.DictReader(io.StringIO(run.workers.files["tsne.csv"].decode())))
    shown = [("train/0", "train"), ("train/1", "train"), ("test/0", "test")]
    assert [(row["domain"], row["split"]) for row in rows] == [p for p in shown for _ in range(5)]
    assert np.isfinite([(float(row["x"]), float(row["y"])) for row in rows]).all()
    sheet = Image.open(io.BytesIO(run.workers.files["reconstructions.png"]))
    assert sheet.height == 3 * 96
    assert [sheet.getpixel((96 * i, 0)) for i in range(3)] == list(WALLS.values())[:3]
    assert Image.open(io.BytesIO(run.workers.files["policy.gif"])).n_frames > 1


def test_the_video_shows_the_policy_beside_its_goal_in_each_domain():
    run = always_right(toy_run("dbc"))
    goal = goal_of(scoring_seeds(run.workers, 1)[0])

    frames = video.record(evaluator_of(run, Slider()))

    assert (frames.shape, frames.dtype) == ((HORIZON + 1, 2 * 112, 4 * 208, 3), np.uint8)
    for index, domain in enumerate(WALLS):
        top, left = index // 4 * 112 + 16, index % 4 * 208 + 8
        for step, place in ((0, 0.0), (HORIZON, 1.0)):
            pair = np.concatenate(draw(np.array([place, goal]), domain), axis=1)
            assert np.array_equal(frames[step, top : top + 96 : 2, left : left + 192 : 2], pair)


def test_acting_on_a_users_own_images_and_bounds_earns_the_reported_score(users_run):
    run, score = users_run
    policy, env, distances = GoalPolicy.restore(run.trainer.snapshot()), DotWorld(wall=120), []

    for seed in scoring_seeds(run.workers, 3):
        observation, _ = env.reset(seed=seed)
        for _ in range(6):
            observation, *_, info = env.step(policy.act(observation))
        distances.append(info["distance"])

    assert np.mean(distances) == pytest.approx(score["test"], abs=1e-3)


def test_doing_nothing_is_the_action_nearest_zero_not_the_middle_of_the_bounds(users_run):
    run, score = users_run
    env, distances = DotWorld(), []

    for seed in scoring_seeds(run.workers, 3):
        env.reset(seed=seed)
        distances.append([env.step(np.zeros(2, np.float32))[-1] for _ in range(6)][-1]["distance"])

    assert score["do_nothing"] == pytest.approx(np.mean(distances))


def test_the_graph_acts_as_the_policy_does(users_run):
    policy = GoalPolicy.restore(users_run[0].trainer.snapshot())
    graph = policy.graph()
    images = np.random.default_rng(0).integers(256, size=(2, 3, 60, 96, 3), dtype=np.uint8)

    (actions,) = graph.module(*torch.tensor(images))
    actions = actions.numpy()

    expected = [
        policy.act(dict(zip(graph.inputs, pair, strict=True))) for pair in zip(*images, strict=True)
    ]
    assert actions == pytest.approx(np.array(expected), abs=1e-4)
    assert ((actions > LOW) & (actions < HIGH)).all()


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        (np.zeros((60, 96, 3), np.uint8), "has no 'observation'"),
        ({"observation": np.zeros((60, 96, 3), np.uint8)}, "has no 'desired_goal'"),
        ({"observation": np.zeros((48, 48, 5), np.uint8)}, r"\(48, 48, 5\)"),
        ({"observation": np.full((60, 96, 3), 255.0)}, "float64"),
    ],
)
def test_the_policy_says_what_is_wrong_with_an_observation(users_run, observation, message):
    with pytest.raises(InputError, match=message):
        users_run[0].trainer.policy.act(observation)
