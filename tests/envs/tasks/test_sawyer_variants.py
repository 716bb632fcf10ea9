"""Two pucks that look alike, the webcam, and the paper's scenes."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from blockrl.envs.common.errors import InputError
from tests.envs.sawyer_controllers import CONTROLLERS
from tests.envs.tasks.test_sawyer_env import green, make
from tests.envs.tasks.test_sawyer_physics import play


def test_either_puck_may_take_either_goal():
    env = make("push-two", pixels=False)
    _, info = env.reset(seed=0)
    first, second = info["desired"].reshape(2, 2)

    env.physics.pucks[0][:], env.physics.pucks[1][:] = second, np.add(first, (0.03, 0.04))

    assert env.physics.distance(info["desired"]) == pytest.approx(0.05 / 2)


@pytest.mark.parametrize("side", [-1, 1])
def test_the_hand_pushes_one_puck_and_leaves_the_other(side):
    env = make("push-two", pixels=False)
    _, start = env.reset(seed=0)

    for _ in range(5):
        *_, info = env.step([side, 0])

    moved = (info["achieved"] - start["achieved"])[::2][::side]
    assert abs(moved[0]) < 1e-3 and side * moved[1] > 0.05


@pytest.mark.parametrize(("name", "webcam"), [("PushTwo", False), ("Reach", True)])
def test_they_keep_gymnasiums_contract(name, webcam):
    check_env(gymnasium.make(f"blockrl/Sawyer{name}-v0", webcam=webcam).unwrapped)


def test_through_webcams_the_states_agree_and_the_robots_pixels_do_not():
    def start(domain, webcam):
        observation, info = make("reach", domain=domain, webcam=webcam).reset(seed=3)
        return observation["observation"], info["desired"]

    (clean, goal), (first, own), (second, _), (again, _), (after, _) = (
        start(f"train/{domain}", webcam)
        for domain, webcam in ((0, False), (0, True), (1, True), (0, True), (0, False))
    )

    assert np.array_equal(goal, own) and np.array_equal(first, again)
    assert np.array_equal(clean, after)
    assert not (first == second).all(-1)[green(clean)].any()


@pytest.mark.parametrize("task", ["reach", "door", "push", "pickup"])
def test_the_papers_scenes_have_our_goals_and_can_be_solved(task):
    ours, papers = (make(task, pixels=False, scene=scene) for scene in (None, "paper"))

    starts = [papers.reset(seed=seed)[1] for seed in range(12)]
    ends = [play(papers, CONTROLLERS[task], seed)["distance"] for seed in range(12)]

    goals = [ours.reset(seed=seed)[1]["desired"] for seed in range(12)]
    np.testing.assert_allclose([start["desired"] for start in starts], goals, atol=1e-5)
    assert np.mean(ends) < 0.1 * np.mean([start["distance"] for start in starts])


def test_the_papers_reach_shows_less_background():
    def background(scene):
        frame = make("reach", domain="train/2", scene=scene).reset(seed=0)[0]["observation"]
        return (frame == (255, 0, 255)).all(-1).mean()

    assert 0.1 < background("paper") < 0.6 * background(None)


@pytest.mark.parametrize(("task", "scene"), [("push-two", "paper"), ("reach", "theirs")])
def test_a_scene_that_a_task_lacks_is_refused(task, scene):
    with pytest.raises(InputError, match="scene"):
        make(task, scene=scene)
