"""Environments that draw themselves, as goal tasks with domains."""

import numpy as np
import pytest

from blockrl.algorithms.core.problem import Problem, resolve_problem
from blockrl.envs.common.errors import InputError
from blockrl.envs.goal.audit import audit
from tests.envs.puck import GREY, POST, RED, puck

CYAN = (0, 255, 255)


def task(env):
    """Return the task as a worker has it, from the stored settings."""
    problem = resolve_problem({"name": "pasf"}, env, complete=True)
    return Problem.load(problem.dump()).env.build()


def where(frames):
    return np.array([np.argwhere((at == RED).all(axis=-1)).mean(axis=0) + 0.5 for at in frames])


def faults(task):
    return [str(finding) for finding in audit(task) if finding.level != "ok"]


@pytest.mark.parametrize("env", [puck(goals="goal"), puck(), puck("SegmentedPuck")], ids=str)
def test_heading_for_the_goal_image_solves_the_environments_own_goal(env):
    built = task(env)
    episodes = built.start("train/1", range(5))

    for _ in range(20):
        gaps = where(episodes.goals) - where(episodes.frames)
        episodes.step((gaps / 2).clip(-1, 1).astype(np.float32))

    assert episodes.truth().success.all() and np.array_equal(episodes.frames, episodes.goals)
    assert episodes.truth().benchmark_score.min() > -1.5
    assert not faults(built)


@pytest.mark.parametrize("goals", ["goal", "goal_state"])
def test_a_goal_from_info_is_shown_in_domains_of_the_users_own(goals):
    floors = {"train": [{}, {"background": 200}], "test": [{"background": 10}]}
    built = task(puck("FlooredPuck", goals=goals) | {"domains": floors})
    plain = task(puck(goals=goals)).start("test/0", [3])

    episodes = built.start("train/1", [3])

    assert (episodes.goals[0, -1, -1] == 200).all() and (episodes.frames[0, -1, -1] == 200).all()
    assert np.array_equal(where(episodes.goals), where(plain.goals))
    assert not [fault for fault in faults(built) if "validation" not in fault]


def test_a_camera_that_moves_is_reported():
    assert any(
        "of its picture stays still" in fault for fault in faults(task(puck("FollowedPuck")))
    )


def test_what_stays_still_is_repainted_but_for_the_environments_own_domain():
    built = task(puck())

    own, painted = (built.start(name, [3]).frames[0] for name in ("test/0", "train/0"))

    moving = (own == RED).all(axis=-1)
    assert built.task_spec.own_domain == "test/0"
    assert {tuple(pixel) for pixel in own[~moving]} == {GREY, POST}
    assert (painted[moving] == RED).all() and (painted[~moving] == CYAN).all()


def test_a_segmentation_says_what_is_kept_and_where_the_table_is():
    frame = task(puck("SegmentedPuck")).start("train/0", [3]).frames[0]

    assert (frame[:3, :3] == POST).all() and (frame[3, :] == CYAN).all()
    assert len(np.unique(frame[-1], axis=0)) > 1 and not (frame[-1] == CYAN).all(axis=-1).any()


def test_goals_that_cannot_be_drawn_are_refused_and_the_remedy_works():
    with pytest.raises(InputError, match=r"cannot be drawn\. Set env\.goals=play"):
        task(puck(goals=None)).start("train/0", [0])

    episodes = task(puck(goals=None) | {"goals": "play"}).start("test/0", range(4))

    truth = episodes.truth()
    assert np.abs(where(episodes.goals) - truth.desired).max() <= 0.5
    assert truth.distance.min() > 1 and truth.success is None and truth.benchmark_score is None


def test_a_stock_environment_with_no_goal_needs_only_its_name(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    built = task({"name": "Pendulum-v1", "domains": {"validation": [], "test": ["test/0"]}})

    assert built.task_spec.horizon == 200 and not faults(built)


def test_a_policy_reads_no_hidden_state():
    with pytest.raises(InputError, match="no vector 'achieved_goal'"):
        _ = task(puck() | {"proprio": ["achieved_goal"]}).task_spec


def test_a_camera_cannot_be_asked_of_one_that_draws_itself():
    with pytest.raises(InputError, match=r"env\.view is for a MuJoCo scene"):
        task(puck() | {"view": {"distance": 2}})
