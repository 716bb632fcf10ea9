"""Observations of any form, read into one layout."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

from blockrl.envs.common.errors import InputError
from blockrl.envs.goal.scaling import resize
from blockrl.envs.goal.settings import GoalEnvSettings
from blockrl.envs.goal.spaces import lay_out
from blockrl.envs.tasks.sawyer.settings import ReachSettings
from tests.envs.camera_rig import FORMS, CameraRig, rig_task

IMAGE = Box(0, 255, (48, 48, 3), np.uint8)


def said(task):
    return "\n".join(f"{finding.level}: {finding}" for finding in task.task_spec.findings)


@pytest.mark.parametrize("form", [form for form in FORMS if form != "rgb"])
def test_every_form_of_image_reads_like_rgb_and_is_reported(form):
    task = rig_task({"form": form})

    episodes, plain = task.start("train/1", [1, 2]), rig_task().start("train/1", [1, 2])

    assert np.array_equal(episodes.frames, plain.frames)
    assert np.array_equal(episodes.goals, plain.goals)
    assert "converted to RGB bytes" in said(task)


def test_what_is_dropped_or_shrunk_is_reported_with_its_remedy():
    unset = said(rig_task())
    everything = said(rig_task({"wrist_goal": True}, cameras=["front", "wrist"], proprio="joints"))

    assert "warning: The observation's 'wrist' is dropped" in unset
    assert "env.cameras=[front, wrist]" in unset
    assert "'joints' is dropped" in unset and "env.proprio" in unset
    assert "'front' is shrunk from 96×60 to 48×48" in unset
    assert "dropped" not in everything


@pytest.mark.parametrize("wrist_goal", [True, False])
def test_cameras_lie_one_below_the_other_in_the_order_given(wrist_goal):
    task = rig_task({"wrist_goal": wrist_goal}, size=20, cameras=["wrist", "front"])
    observation, _ = CameraRig(wall=10, wrist_goal=True).reset(seed=5)
    small = {key: resize(value, 20) for key, value in observation.items() if key != "joints"}

    episodes = task.start("train/0", [5])

    assert np.array_equal(episodes.frames[0], np.vstack([small["wrist"], small["front"]]))
    assert np.array_equal(episodes.goals[0, 20:], small["desired_goal_front"])
    assert np.array_equal(episodes.goals[0, :20], small["desired_goal_wrist"] * wrist_goal)
    assert ("goals are black" in said(task)) != wrist_goal


def test_only_the_vectors_that_are_named_are_read():
    read, unread = (rig_task(proprio=names).start("train/0", [0]) for names in (["joints"], []))

    read.step(np.float32([[1, 0]]))

    assert read.proprio.tolist() == [[32, 48]]
    assert unread.proprio.shape == (1, 0)


def test_nested_cameras_are_paired_with_their_goals():
    views = Dict(front=IMAGE, wrist=IMAGE)
    space = Dict(observation=views, achieved_goal=views, desired_goal=views)

    layout, findings = lay_out(space, GoalEnvSettings(name="a", cameras=["wrist", "front"]))

    assert [camera.goal.path for camera in layout.cameras] == [
        ("desired_goal", "wrist"),
        ("desired_goal", "front"),
    ]
    assert not findings


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"cameras": ["writs"]}, "Did you mean 'wrist'"),
        ({"cameras": ["wrist"]}, "no goal image for 'wrist'"),
        ({"proprio": ["joint"]}, "Did you mean 'joints'"),
        ({"proprio": ["wrist"]}, "no vector 'wrist'"),
        ({"body": "hand"}, "env.body is for a MuJoCo scene"),
    ],
)
def test_a_key_that_the_environment_lacks_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        rig_task(**keys).start("train/0", [0])


def test_two_cameras_and_one_goal_image_are_not_guessed_at():
    space = Dict(front=IMAGE, wrist=IMAGE, desired_goal=IMAGE)

    with pytest.raises(InputError, match=r"List those that the policy sees in env\.cameras"):
        lay_out(space, GoalEnvSettings(name="a"))


def test_the_sawyer_is_drawn_at_the_size_asked_for_and_gives_its_joints():
    large = ReachSettings(size=96, proprio=["joint_angles"]).build().start("test/0", [0])
    small = ReachSettings().build().start("test/0", [0])
    before = large.proprio

    assert np.abs(resize(large.frames, 48).astype(int) - small.frames).mean() < 12
    assert (large.frames[:, ::2] != large.frames[:, 1::2]).any()
    large.step(np.ones((1, 3), np.float32))
    assert before.shape == (1, 7) and (large.proprio != before).any()
