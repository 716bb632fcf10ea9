"""Two pucks that look alike, and the webcam."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from tests.envs.test_sawyer_env import green, make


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
