"""One robot is opened once, plays while the learner works, and loses no episode that has ended."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import blockrl
from blockrl.algorithms.core.plain import PlainRun
from blockrl.platform.runs.checkpoints import read_state
from blockrl.platform.spec.raw import spec_from_names
from blockrl.platform.spec.resolve import resolve
from tests.envs import lone_robot
from tests.envs.dot_logs import draw
from tests.envs.lone_robot import WORKSHOP
from tests.runs import summary

NAMES = ("pasf-grounded", "tests.envs.lone_robot:LoneRobot")
SETTINGS = {
    "preset": "smoke",
    "env.instances": 1,
    "env.horizon": 10,
    "algo.aligned_frames": 200,
    "algo.diagnostics_every": 0,
    "stop.env_steps": 160,
}
WORDS = [*NAMES, *(f"{key}={value}" for key, value in SETTINGS.items())]


@pytest.fixture(autouse=True)
def _is_closed_on_every_way_out(monkeypatch):
    monkeypatch.setattr("tenacity.nap.time.sleep", lambda _: None)
    lone_robot.clear()
    yield
    assert WORKSHOP.open == 0 and WORKSHOP.most_open <= 1


def problem(**more):
    return resolve(spec_from_names(*NAMES, SETTINGS | more), complete=True).problem


def stored_episodes(run):
    return len(read_state(Path(run, "checkpoint"))["buffer"]["episodes"][-1])


def test_training_opens_one_instance_and_learns_while_it_plays(cli, ray_cluster):
    assert cli("train", *WORDS, "--out", "run").status == 0

    assert WORKSHOP.processes == [os.getpid()]
    assert WORKSHOP.steps_while_learning > 0
    found = summary(Path("run"))
    assert (found["env_steps"], stored_episodes("run")) == (160, 16)
    assert found["score"]["do_nothing"] > 0
    images = {"observation": draw(WORKSHOP.place), "desired_goal": draw(np.array([9, 9]))}
    assert lone_robot.LoneRobot.action_space.contains(blockrl.load_policy("run").act(images))


def test_a_lost_connection_costs_the_episode_under_way(cli, ray_cluster):
    WORKSHOP.drops_at, WORKSHOP.stays_down = {35}, True
    failed = cli("train", *WORDS, "env.audit=false", "--out", "run")

    assert failed.status == 1 and "the arm does not answer" in failed.err
    assert (summary(Path("run"))["env_steps"], stored_episodes("run")) == (30, 3)
    assert WORKSHOP.open == 0

    WORKSHOP.down = False
    assert cli("resume", "run").status == 0
    assert (summary(Path("run"))["env_steps"], stored_episodes("run")) == (160, 16)


@pytest.mark.parametrize(("drops", "steps"), [({4, 47}, 160), ({24, 25, 26}, 20)])
def test_it_connects_again_unless_every_try_fails(drops, steps):
    WORKSHOP.drops_at, chosen = drops, problem(**{"algo.eval_every": 99})
    with chosen.env.opened() as task:
        run = PlainRun(chosen, task)
        while not run.done and not run.workers.failure:
            run.step()

    assert run.workers.progress.env_steps == len(run.trainer.buffer.aligned_steps()) == steps
    assert isinstance(run.workers.failure, ConnectionResetError) == (steps < 160)


def test_a_fast_robot_gets_all_its_epochs():
    chosen = problem(**{"algo.hand_updates": 40, "algo.eval_every": 99})
    with chosen.env.opened() as task:
        run = PlainRun(chosen, task)
        counts = []
        while not run.done:
            counts.append(run.step()["env_steps"])

    # One from the warm-up's 10 steps, and one for each 30 that follow.
    assert len(counts) == 6 and counts[-2:] == [160, 160]


def test_goals_are_earlier_frames_or_the_users_photographs():
    with problem().env.opened() as task:
        episodes, seen = task.start("train/0", [0]), []
        for _ in range(10):
            seen.append(episodes.step(np.float32([[1, 1]])))
        episodes.step(np.float32([[-1, -1]]))
        assert np.array_equal(task.start("train/0", [5]).goals, seen[-1])

    Path("goals").mkdir()
    large = Image.fromarray(draw(WORKSHOP.place).repeat(3, 0).repeat(3, 1))
    large.save("goals/here.png")
    with problem(**{"env.goal_images": "goals"}).env.opened() as task:
        episodes = task.start("train/0", [0])
        episodes.step(np.float32([[0, 0]]))
        assert np.array_equal(episodes.goals, episodes.frames) and episodes.truth().distance == 0
        episodes.step(np.float32([[-1, -1]]))
        assert episodes.truth().distance > 0.01


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("resources.runners=2", "plays in one process"),
        ("env.goal_images=square.png", "another shape than the camera's 96×64"),
        ("env.goal_images=missing", "There is no file or folder"),
        ("env.domains.test=[{period: 1}]", "for one domain alone"),
    ],
)
def test_what_cannot_work_is_refused_before_it_moves(cli, word, message):
    Image.new("RGB", (64, 64)).save("square.png")
    result = cli("train", *WORDS, word)

    assert result.status == 2 and message in result.err
    assert WORKSHOP.steps == 0
