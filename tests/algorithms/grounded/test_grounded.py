"""pasf-grounded learns from images and actions alone, and says when its assumptions fail."""

import dataclasses
import io
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

from blockrl.algorithms.goal.rollout.sampling import warm_up
from blockrl.algorithms.goal.trainer import Goals, GoalTrainer
from blockrl.algorithms.pasf_grounded import method
from blockrl.envs.goal.contract import Truth
from blockrl.platform.policies.export import export_onnx
from tests.algorithms.goal_toys import HORIZON, WALLS, Slider, SliderEpisodes, draw, toy_run
from tests.algorithms.shover import BAR, BLOCK, Shover

SMALL = {
    "warmup_steps": 50 * HORIZON,
    "warmup_hold": 2,
    "replay_frames": 1000,
    "aligned_frames": 1000,
    "channels": 12,
    "pairs": 8,
    "objects": 1,
    "metric": "auto",
    "lr": 1e-2,
    "hand_updates": 150,
    "grounding_updates": 300,
    "model_hidden": (32, 32),
    "model_updates": 100,
    "model_batch": 64,
    "unroll": 3,
    "plans": 32,
    "plan_steps": 5,
    "plan_rounds": 2,
    "gamma": 0.9,
    "eval_every": 100,
    "precision": "auto",
}
SAC = {
    "controller": "sac",
    "hidden": (32, 32),
    "relative_goal": True,
    "gamma": 0.7,
    "tau": 0.1,
    "sac_lr": 5e-3,
    "sac_batch": 64,
    "sac_updates": 400,
    "initial_temperature": 0.02,
}


def grounded(task, **settings):
    run = toy_run("pasf-grounded", task, **SMALL | settings)
    run.metrics = run.step()
    return run


def practised(task, **settings):
    run = grounded(task, **settings)
    for _ in range(5):
        run.step()
    return run


def share_of_do_nothing(run, split):
    score = run.method.evaluate(run.workers, 32)
    return score[split] / score["do_nothing"]


class FramesOnly:
    """Shows the training domains' frames. Goals are blank, and it has no truth or other domain."""

    def __init__(self, task):
        self.task_spec = dataclasses.replace(
            task.task_spec, domains={"train": task.task_spec.domains["train"]}
        )

        def start(domain, seeds):
            assert domain.startswith("train")
            episodes, nothing = task.start(domain, seeds), np.full(len(seeds), np.nan)

            def step(actions):
                shown.frames = episodes.step(actions)
                return shown.frames

            shown = SimpleNamespace(
                frames=episodes.frames,
                goals=np.zeros_like(episodes.frames),
                proprio=episodes.proprio,
                step=step,
                truth=lambda: Truth(nothing, None, None, None),
            )
            return shown

        self.start = start


@pytest.fixture(scope="module")
def shover():
    return practised(Shover(), diagnostics_every=100)


def test_it_learns_the_same_weights_from_frames_alone(shover):
    blind = practised(FramesOnly(Shover()))

    ours, theirs = (run.trainer.snapshot().weights for run in (shover, blind))

    assert all(np.array_equal(ours[name], theirs[name]) for name in ours)


def test_it_finds_the_block_and_shoves_it_to_the_goal_in_unseen_domains(shover):
    assert (shover.metrics["grounding/objects"], shover.workers.progress.warnings) == (1, [])
    assert share_of_do_nothing(shover, "test") < 0.4


def test_the_picture_shows_which_pixels_it_took_for_the_object(shover):
    sheet = np.array(Image.open(io.BytesIO(shover.workers.files["foreground.png"])))

    _, foreground, found, _ = ({*map(tuple, row.reshape(-1, 3))} for row in np.split(sheet, 4))

    assert found == {BLOCK, (127, 127, 127)}
    assert found < foreground and not foreground & {*WALLS.values()}


def test_corruptions_are_what_keep_scenery_of_the_robots_colours_out_of_the_latents(shover):
    episodes = Shover().start("train/0", list(range(32)))
    plain = episodes.draw(np.linspace(-1, 0, 32), episodes.wanted)
    cluttered = plain.copy()
    cluttered[:, :5], cluttered[:, 37:] = BAR, BLOCK

    ours, unpasted = (
        (run.trainer.policy.encode(cluttered) - run.trainer.policy.encode(plain)).abs().mean()
        for run in (shover, grounded(Shover(), pasted=0, severity=0, model_updates=0))
    )

    assert ours < 0.5 * unpasted


def test_rare_places_of_the_object_are_proposed_more_often(shover):
    def spread(power):
        part = shover.trainer.goals
        part.settings = part.settings.model_copy(update={"skew_power": power})
        shover.workers.learn(GoalTrainer.refresh, True)
        goals = shover.workers.learn(Goals.propose_goals, [0, 1, 2] * 100)
        return np.mean((goals[:, 25, 35:] == BLOCK).all(-1).any(-1))

    assert spread(-1.0) > spread(0.0) + 0.15


def test_under_torques_it_falls_back_on_time_and_says_that_sac_needs_speeds():
    run = grounded(Shover(torques=True), grounding_updates=0, controller="sac", sac_updates=0)

    (warning,) = run.workers.progress.warnings

    assert "closeness in time" in warning and "env.frames=2" in warning
    assert "grounding/crossing" in run.metrics


class Coasting(SliderEpisodes):
    speeds = 0.0

    def step(self, actions):
        self.speeds = np.where(np.abs(self.places) < 1, self.speeds, -self.speeds)
        self.speeds = np.clip(self.speeds + 0.2 * actions[:, 0], -1, 1)
        return super().step(self.speeds[:, None])


def test_under_torques_the_planner_stops_at_goals_from_single_frames():
    task = Slider()
    task.task_spec = dataclasses.replace(task.task_spec, horizon=24)
    task.start = lambda domain, seeds: Coasting(domain, seeds, 0)

    run = grounded(task, aligned_length=24, warmup_steps=720, plan_steps=8)

    assert run.workers.progress.warnings == []
    assert share_of_do_nothing(run, "test") < 0.25
    assert run.method.final_score(run.workers)["latents"] != "action sums"


@pytest.mark.parametrize(("least", "contrasted"), [(0, False), (2, True)])
def test_closeness_in_time_is_enough_to_reach_goals_in_unseen_domains(
    monkeypatch, least, contrasted
):
    monkeypatch.setattr(method, "_LEAST_CROSSING", least)

    run = grounded(Slider(), metric="time")

    assert ("loss/time" in run.metrics) == contrasted
    assert share_of_do_nothing(run, "test") < 0.4


def test_with_other_paint_in_each_domain_it_says_so_and_still_finds_the_hand():
    run = grounded(Shover(repainted=True), grounding_updates=0, model_updates=0)

    (warning,) = run.workers.progress.warnings

    assert "cannot be told from its background" in warning
    assert run.metrics["grounding/explained"] > 0.8


@pytest.fixture(scope="module")
def slider():
    return grounded(Slider())


def test_the_planner_reaches_goals_in_unseen_domains_and_the_score_names_it(slider):
    score = slider.method.final_score(slider.workers)

    assert share_of_do_nothing(slider, "test") < 0.2
    assert (score["controller"], score["latents"], score["objects"]) == (
        "planner",
        "action sums",
        0,
    )


def test_sac_reaches_them_too_if_it_is_chosen():
    run = grounded(Slider(), **SAC)

    assert "loss/critic" in run.metrics and "loss/dynamics" not in run.metrics
    assert share_of_do_nothing(run, "test") < 0.4


def test_a_pusher_with_nothing_to_push_says_so():
    run = toy_run("pasf-grounded", controller="pusher")

    run.finish()

    assert sum("no object" in warning for warning in run.workers.progress.warnings) == 1


def sights(kind):
    """Return observations of a slider on its way to the right, until its camera fails."""
    rng, frames = np.random.default_rng(0), draw(np.linspace(-1, 0.2, 7), "test/0")
    goal = draw(np.array([0.9]), "test/0")[0]
    if kind == "covered":
        frames[3:] = rng.normal(20, 5, frames[3:].shape).clip(0)
    elif kind == "another room":
        frames[3:] = rng.integers(256, size=(6, 6, 3)).repeat(8, 0).repeat(8, 1)
    elif kind == "frozen":
        frames[3:] = frames[2]
    elif kind == "no goal":
        goal[:] = 20
    return [{"observation": frame, "desired_goal": goal} for frame in frames]


@pytest.mark.parametrize(
    ("kind", "seeing", "lost_from"),
    [
        ("clean", 7, 7),
        ("covered", 3, 3),
        ("another room", 3, 3),
        ("frozen", 3, 5),
        ("no goal", 0, 0),
    ],
)
def test_a_policy_that_cannot_see_holds_still_and_says_so(slider, kind, seeing, lost_from):
    policy = slider.method.policy.restore(slider.trainer.snapshot())

    steps = [(float(policy.act(sight)[0]), policy.lost) for sight in sights(kind)]

    assert all(action > 0.3 and not lost for action, lost in steps[:seeing])
    assert steps[lost_from:] == [(0, True)] * (7 - lost_from)
    assert policy.act(sights("clean")[4]) > 0.3 and not policy.lost


def test_it_never_holds_still_if_that_is_turned_off(slider):
    snapshot = slider.trainer.snapshot()
    snapshot.description["lost_above"] = None
    policy = slider.method.policy.restore(snapshot)

    for sight in sights("frozen") + sights("covered"):
        assert policy.act(sight).any() and not policy.lost


def test_onnx_plans_and_is_lost_as_the_policy_is(shover, tmp_path):
    policy = shover.method.policy.restore(shover.trainer.snapshot())
    graph = export_onnx(policy, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    episode, flags = Shover().start("test/0", [0]), []
    state = {name: values.numpy() for name, values in policy.blank_memory(1).items()}

    for covered in (False, False, True, False):
        sight = {"observation": episode.frames * (not covered), "desired_goal": episode.goals}
        found = dict(zip(graph.outputs, session.run(None, sight | state), strict=True))
        state = {name: found[f"next_{name}"] for name in state}
        action = policy.act({name: images[0] for name, images in sight.items()})
        assert np.allclose(found["action"], action, atol=1e-3)
        flags.append((bool(found["lost"][0]), policy.lost))
        episode.step(action[None])

    assert flags == [(False, False), (False, False), (True, True), (False, False)]


def test_domains_that_look_the_same_are_reported(monkeypatch):
    monkeypatch.setitem(WALLS, "train/1", WALLS["train/0"])
    run = toy_run("pasf-grounded", Slider(domains=["train/0", "train/1"]))

    run.step()

    (warning,) = run.workers.progress.warnings
    assert "no background" in warning


def test_one_look_through_a_camera_that_moves_is_reported(monkeypatch):
    room = np.random.default_rng(0).integers(256, size=(48, 400, 3), dtype=np.uint8)

    def panned(places, _):
        return np.array([room[:, int(170 * (at + 1)) :][:, :48] for at in places])

    monkeypatch.setattr("tests.algorithms.goal_toys.draw", panned)
    run = toy_run("pasf-grounded", Slider(domains=["train/0"]), warmup_steps=10 * HORIZON)

    run.step()

    (warning,) = run.workers.progress.warnings
    assert "Fix the camera in place" in warning


@pytest.mark.parametrize("first", [{"env_steps": 96}, {"env_steps": 270}, {"episodes": 35}])
def test_a_run_that_is_extended_from_any_budget_equals_an_unbroken_one(first):
    short, extended, whole = (
        toy_run("pasf-grounded", stop=stop, warmup_steps=80)
        for stop in (first, {"env_steps": 312}, {"env_steps": 312})
    )
    short.finish()
    extended.restore(short)

    assert extended.finish() == whole.finish()
    assert extended.workers.progress == whole.workers.progress


def test_with_objects_the_teacher_learns_only_while_the_buffer_holds_the_whole_warm_up():
    run = toy_run("pasf-grounded", aligned_frames=3 * HORIZON)
    run.step()
    run.workers.progress.notes["objects"] = 1

    assert ["loss/hand" in run.step() for _ in range(2)] == [True, False]


@pytest.mark.parametrize("earlier", [0, 1])
def test_in_little_play_no_more_objects_are_found_than_the_old_run_had(earlier):
    brief = {"warmup_steps": 45 * HORIZON, "grounding_updates": 0, "model_updates": 1}
    run = toy_run("pasf-grounded", Shover(), **SMALL | brief)
    run.trainer.representation.finder.adopt({"count": earlier})

    assert run.step()["grounding/objects"] == earlier


def test_a_pair_holds_the_actions_between_its_frames_in_any_domain():
    run = toy_run("pasf-grounded", warmup_steps=5 * HORIZON, pasted=0, severity=0)
    warm_up(run.workers)
    buffer, noise = run.trainer.buffer, run.trainer.noise

    both, actions = buffer.draw_pairs(buffer.aligned_steps(), 4, noise)

    for before, after, taken in zip(*both.chunk(2), actions, strict=True):
        assert before < after <= min(before + 4, buffer.last[before])
        assert torch.equal(taken[: after - before], buffer.actions[before:after])
        assert not taken[after - before :].any()
    run.trainer.augmentation.renew()
    shown = run.trainer.augmentation.show(both, noise)
    domains = (shown - buffer.aligned_views(both)).abs().flatten(2).amax(-1) < 1
    assert domains.sum(0).eq(1).all() and domains.any(1).all()
    assert torch.equal(*domains.chunk(2, dim=1))
