"""MuJoCo environments that observe states, photographed as goal tasks."""

import functools
from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import pytest
from PIL import Image

from blockrl.algorithms.core.problem import resolve_problem
from blockrl.envs.common.errors import InputError
from blockrl.envs.goal.audit import audit
from blockrl.envs.scenes.simulation import Simulation, place
from blockrl.envs.scenes.views.domains import DOMAINS
from blockrl.envs.user_goal import UserGoalSettings

GANTRY = "tests.envs.gantry:Gantry"
STOCK = {
    "gymnasium_robotics:FetchReach-v4": "robot0:grip",
    "gymnasium_robotics:FetchPush-v4": "object0",
    "gymnasium_robotics:FetchPickAndPlace-v4": "object0",
    "gymnasium_robotics:PointMaze_UMaze-v3": "particle_site",
}


def scene(name=GANTRY, **keys):
    return UserGoalSettings(name=name, **keys).completed(Path.cwd())


@functools.cache
def stock(name):
    return scene(name).build()


def coloured(frames, channel):
    """Return the pixels that are plainly red, green or blue."""
    others = np.delete(frames, channel, axis=-1).max(axis=-1)
    return frames[..., channel] > 3 * others.astype(int) + 40


def faults(task):
    return [str(finding) for finding in audit(task) if finding.level != "ok"]


def test_a_goal_image_is_what_the_camera_sees_once_the_goal_is_reached():
    episodes = scene().build().start("train/1", range(6))
    start = episodes.frames

    for _ in range(50):
        truth = episodes.truth()
        episodes.step(np.clip(6 * (truth.desired - truth.achieved), -1, 1).astype(np.float32))

    assert episodes.truth().distance.max() < 1e-3 and episodes.truth().success.all()
    assert np.abs(episodes.frames.astype(int) - episodes.goals).mean() < 0.05
    assert np.abs(start.astype(int) - episodes.goals).mean() > 1


def test_the_camera_frames_every_goal_and_the_marker_is_hidden_unless_asked_for():
    hidden, shown = (scene(hide=hide).build().start("test/0", range(16)) for hide in (None, []))

    assert coloured(hidden.goals, 1).sum(axis=(1, 2)).min() >= 20
    assert not coloured(hidden.frames, 0).any()
    assert coloured(shown.frames, 0).any(axis=(1, 2)).mean() > 0.8


def test_a_view_is_kept_as_far_as_it_is_given():
    chosen, given = scene().view, scene(view={"elevation": -35, "distance": 3}).view

    assert chosen.elevation == -90
    assert (given.elevation, given.distance) == (-35, 3) and given.is_complete()


def test_a_small_object_is_seen_from_below_the_wrist_in_larger_frames_unless_a_size_is_given():
    name = "gymnasium_robotics:FetchPush-v4"

    chosen = scene(name)

    assert chosen.view.elevation > -50
    assert (chosen.size, scene(name, size=48).size, scene().size) == (64, 48, 48)


def test_looks_change_the_scenery_and_the_light_and_no_picture_is_in_two_splits():
    task = scene().build()
    frames = {name: task.start(name, [0]).frames[0] for name in DOMAINS}
    ball = coloured(frames["test/0"], 1)

    def pictures(split):
        appearances = [appearance for name, appearance in DOMAINS.items() if name.startswith(split)]
        found = {
            str(p)
            for appearance in appearances
            for p in (appearance.background, appearance.table, *appearance.others)
        }
        return {name.removeprefix("moving ") for name in found} - {"None"}

    assert faults(task) == []
    assert frames["test/2"][ball].mean() < 0.95 * frames["test/1"][ball].mean()
    assert not pictures("train") & (pictures("validation") | pictures("test"))
    assert not pictures("validation") & pictures("test")


def test_a_users_photographs_cover_the_background_and_the_table(tmp_path):
    for name, colour in (("wall.png", "blue"), ("bench.jpg", "red")):
        Image.new("RGB", (70, 50), colour).save(tmp_path / name)
    appearance = {"background": str(tmp_path / "wall.png"), "table": str(tmp_path / "bench.jpg")}
    settings = scene(domains={"test": [appearance]}, view={"distance": 1.5})

    (frame,) = settings.build().start("test/0", [0]).frames

    assert coloured(frame, 2)[0].all() and coloured(frame, 0)[17, 20:28].all()
    assert len(settings.domains.train) == 3


def test_a_scenes_own_cameras_and_joints_can_be_seen():
    settings = scene(cameras=["side", "overview"], proprio=["joint_angles"], size=32)
    both, alone = (
        settings.build().start("train/0", [3]),
        scene(size=32).build().start("train/0", [3]),
    )

    assert np.array_equal(both.goals[:, 32:], alone.goals)
    assert coloured(both.goals[:, :32], 1).any()
    both.step(np.float32([[1, 0]]))
    np.testing.assert_allclose(both.proprio, both.truth().achieved, atol=1e-6)


def test_check_warns_when_the_thing_that_counts_is_too_small_to_see():
    (fault,) = faults(scene(kwargs={"radius": 0.012}).build())

    assert "too small to see" in fault and "env.size" in fault


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        (GANTRY, {"body": "cariage"}, "Did you mean 'carriage'"),
        (GANTRY, {"body": "bench"}, "never moves"),
        (GANTRY, {"hide": ["flg"]}, "Did you mean 'flag'"),
        (GANTRY, {"cameras": ["sdie"]}, "Did you mean 'side'"),
        (GANTRY, {"proprio": ["achieved_goal"]}, "no vector 'achieved_goal'"),
        (GANTRY, {"domains": {"test": ["test/9"]}}, "no domain 'test/9'"),
        (GANTRY, {"domains": {"test": [{"background": "gone.jpg"}]}}, r"gone\.jpg"),
        ("Reacher-v5", {}, r"Name the body that counts with env\.body.*fingertip"),
        ("Pendulum-v1", {"scene": True}, r"holds no mujoco\.MjModel"),
    ],
)
def test_what_a_scene_lacks_is_refused(name, keys, message):
    with pytest.raises(InputError, match=message):
        scene(name, **keys).check()


@pytest.mark.parametrize(("name", "body"), [("Reacher-v5", "fingertip"), ("Pusher-v5", "object")])
def test_without_goals_of_its_own_the_named_body_gets_them_from_play(name, body):
    task, env = scene(name, body=body).build(), gymnasium.make(name).unwrapped

    truth = task.start("train/0", range(8)).truth()

    env.reset(seed=7)
    np.testing.assert_allclose(truth.achieved[7], env.data.body(body).xpos, atol=1e-6)
    assert truth.success is None and truth.distance.min() > 0.005
    assert len(np.unique(truth.desired, axis=0)) > 4


@pytest.mark.parametrize("name", STOCK)
def test_a_stock_task_keeps_its_own_goals_distance_success_and_horizon(name):
    episodes, env = stock(name).start("test/1", [4]), gymnasium.make(name)
    env.reset(seed=4)

    for action in np.random.default_rng(0).uniform(-1, 1, (5, 1, *env.action_space.shape)):
        episodes.step(action.astype(np.float32))
        own, *_, info = env.step(action[0].astype(np.float32))

    truth = episodes.truth()
    # Ours is of the pose that is photographed. The task reads its block a substep earlier.
    distance = np.linalg.norm(own["achieved_goal"] - own["desired_goal"])
    assert truth.distance[0] == pytest.approx(distance, abs=1e-9)
    assert truth.success[0] == info.get("is_success", info.get("success"))
    assert stock(name).task_spec.horizon == env.spec.max_episode_steps


def test_a_goal_inside_the_table_is_photographed_on_top_of_it():
    name = "gymnasium_robotics:FetchReach-v4"
    env, worked_out = gymnasium.make(name), stock(name).scene
    simulation = Simulation.find(env)
    posed = mujoco.MjData(simulation.model)
    observation, _ = env.reset(seed=0)
    sunk = observation | {"desired_goal": np.array([1.38, 0.68, 0.39])}

    pose, _ = worked_out.goal(simulation.model, simulation.pose(), sunk, None)

    for _ in range(20):
        towards = np.clip(15 * (sunk["desired_goal"] - observation["achieved_goal"]), -1, 1)
        observation, *_ = env.step(np.append(towards, 0))
    place(simulation.model, posed, pose)
    assert observation["achieved_goal"][2] > 0.41
    np.testing.assert_allclose(
        posed.site("robot0:grip").xpos, observation["achieved_goal"], atol=5e-3
    )


def test_a_redundant_arm_is_photographed_as_it_would_arrive():
    episodes = stock("gymnasium_robotics:FetchReach-v4").start("train/0", range(8))

    for _ in range(20):
        truth = episodes.truth()
        towards = np.clip(15 * (truth.desired - truth.achieved), -1, 1)
        episodes.step(np.pad(towards, ((0, 0), (0, 1))).astype(np.float32))

    gaps = np.abs(episodes.frames.astype(int) - episodes.goals).mean(axis=(1, 2, 3))
    assert np.median(gaps) < 2


@pytest.mark.parametrize(("name", "site"), STOCK.items())
def test_a_stock_task_is_posed_at_its_own_goal_with_its_marker_hidden(name, site):
    env, worked_out = gymnasium.make(name), stock(name).scene
    simulation = Simulation.find(env)
    posed = mujoco.MjData(simulation.model)

    for seed in range(100, 110):
        observation, _ = env.reset(seed=seed)
        pose, _ = worked_out.goal(simulation.model, simulation.pose(), observation, None)

        place(simulation.model, posed, pose)
        goal = observation["desired_goal"]
        if "Reach" in name:  # Its goals go below where the fingers meet the table.
            goal = np.maximum(goal, (0, 0, 0.42))
        np.testing.assert_allclose(posed.site(site).xpos[: len(goal)], goal, atol=2e-3)
    assert "target" in worked_out.describe().partition("Hidden")[2]


@pytest.mark.parametrize(
    ("preset", "given", "horizon"),
    [("cpu", {}, 1000), ("smoke", {}, 50), ("smoke", {"horizon": 80}, 80)],
)
def test_smoke_cuts_a_long_time_limit_unless_a_horizon_is_given(preset, given, horizon):
    env = {"name": "InvertedPendulum-v5", "body": "pole", **given}

    assert (
        resolve_problem({"name": "pasf"}, env, preset=preset, complete=True).env.horizon == horizon
    )
