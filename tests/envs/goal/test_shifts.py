"""Shifts change what is seen, and nothing else."""

import functools

import mujoco
import numpy as np
import pytest

from blockrl.envs.goal.rollouts import play, replaying
from blockrl.envs.shifts.catalogue import catalogue
from blockrl.envs.shifts.scene import intercepting
from blockrl.envs.shifts.task import ShiftedTask, renders_with_mujoco
from blockrl.envs.tasks.sawyer.settings import PushSettings
from blockrl.envs.user_goal import UserGoalSettings
from tests.envs.camera_rig import rig_task

SHIFTS = catalogue(scenes=True)
KINDS = sorted({name.partition("/")[0] for name in SHIFTS} - {"none"})
ACTIONS = np.random.default_rng(0).uniform(-1, 1, (4, 3, 2)).astype(np.float32)
TASKS = {
    "sawyer": PushSettings,
    "scene": lambda: UserGoalSettings(name="tests.envs.gantry:Gantry"),
    "own renderer": lambda: UserGoalSettings(name="tests.envs.gantry:FilmedGantry", instances=1),
}


@functools.cache
def task_of(name):
    return TASKS[name]().build()


def played(task, shift):
    with intercepting():
        return play(ShiftedTask(task, SHIFTS[shift]), "train/0", range(4), replaying(ACTIONS), 3)


def gap(first, second):
    return np.abs(first.astype(int) - second).mean()


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_strong_shift_changes_more_than_a_mild_one_and_neither_the_truth(task, kind):
    task = task_of(task)

    plain, mild, strong = (played(task, s) for s in ("none", f"{kind}/mild", f"{kind}/strong"))

    assert 0 < gap(mild.frames, plain.frames) < gap(strong.frames, plain.frames)
    assert np.array_equal(strong.goals, plain.goals) == (kind == "after_goal")
    assert np.array_equal(strong.distances, plain.distances)


@pytest.mark.parametrize("task", TASKS)
def test_a_shift_repeats_and_leaves_no_trace(task):
    task, update = task_of(task), mujoco.mjv_updateScene
    before = play(task, "train/0", range(4), replaying(ACTIONS), 3)

    first, second = played(task, "all/strong"), played(task, "all/strong")

    assert np.array_equal(first.frames, second.frames)
    assert np.array_equal(played(task, "none").frames, before.frames)
    assert mujoco.mjv_updateScene is update


@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"after_goal"}))
def test_a_goal_is_shifted_like_its_frames_and_only_noise_differs(kind):
    # This environment's goal image is its frame.
    rollout = played(task_of("own renderer"), f"{kind}/strong")

    alike = np.array_equal(rollout.goals, rollout.frames[:, 0])

    assert alike == (kind not in ("noise", "all", "all_of_picture"))


def test_noise_has_its_stated_deviation():
    task = rig_task({"wall": 0}, domains={"train": [{"wall": 120}]})

    noise = played(task, "noise/strong").frames.astype(int) - played(task, "none").frames

    assert noise.std() == pytest.approx(12, rel=0.02)


def test_a_camera_without_a_goal_image_keeps_a_black_one():
    goals = played(rig_task(cameras=["front", "wrist"]), "haze/strong").goals

    assert goals[:, :48].min() > 0 and not goals[:, 48:].any()


def test_only_what_mujoco_draws_gets_shifts_of_the_scene():
    with intercepting():
        assert all(renders_with_mujoco(task_of(name)) for name in TASKS)
        assert not renders_with_mujoco(rig_task())
    assert not any(shift.scene for shift in catalogue(scenes=False).values())
