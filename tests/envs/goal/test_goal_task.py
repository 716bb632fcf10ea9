import pickle

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from PIL import Image

from blockrl.envs.common.errors import InputError
from blockrl.envs.goal.scaling import resize, scale_actions
from blockrl.envs.goal.settings import GoalEnvSettings
from blockrl.envs.goal.task import GymnasiumGoalTask
from blockrl.envs.user_goal import UserGoalSettings
from tests.envs.dot_world import DotWorld, dot_settings

STILL = np.zeros((1, 2), np.float32)


@pytest.mark.parametrize("shape", [(96, 96), (60, 100), (7, 5), (48, 49), (1, 1)])
def test_resize_averages_over_areas(shape):
    image = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    # Blown up 48 times, every new pixel covers a whole number of cells.
    rows = image.repeat(48, axis=0).reshape(48, shape[0], shape[1], 3).mean(axis=1)
    exact = rows.repeat(48, axis=1).reshape(48, 48, shape[1], 3).mean(axis=2)

    assert np.abs(resize(image, 48) - exact).max() <= 0.502


def test_resize_matches_pillow_and_takes_batches():
    images = np.random.default_rng(0).integers(256, size=(2, 3, 96, 144, 3), dtype=np.uint8)

    expected = np.asarray(Image.fromarray(images[1, 2]).reduce((3, 2)), int)

    assert np.abs(resize(images, 48)[1, 2] - expected).max() <= 1
    assert (resize(np.full((97, 211, 3), 255, np.uint8), 48) == 255).all()


def test_actions_reach_the_bounds_and_never_pass_them():
    scaled = scale_actions([[-1, 1], [0, 0.5], [9, -9]], (0, -8), (4, 8))

    assert scaled.tolist() == [[0, 8], [2, 4], [4, -8]]


def test_actions_stay_inside_bounds_that_float32_cannot_write():
    space = Box(np.array([0.01, -0.7]), np.array([0.1, 0.3]), dtype=np.float64)

    scaled = scale_actions([[-1, -1], [1, 1]], space.low, space.high)

    assert all(map(space.contains, scaled))
    assert scaled == pytest.approx(np.array([space.low, space.high]))


def test_the_distance_may_come_from_step_alone():
    episodes = dot_settings(fault="quiet reset").build().start("train/0", [0])
    episodes.step(STILL)

    assert episodes.truth().distance > 0


def test_facts_give_the_environments_own_spaces():
    task_spec = pickle.loads(pickle.dumps(dot_settings().build().task_spec))

    assert task_spec.spaces() == (DotWorld().observation_space, DotWorld().action_space)
    assert task_spec.domains == {
        "train": ("train/0", "train/1"),
        "validation": (),
        "test": ("test/0",),
    }


def test_episodes_scale_actions_and_resize_frames():
    episodes = dot_settings().build().start("train/1", [3, 4])
    before = episodes.frames
    kept = before.copy()

    after = episodes.step(np.float32([[1, 0.5], [0, 0]]))

    assert episodes.truth().state.tolist() == [[32, 52], [30, 48]]
    assert after.shape == episodes.goals.shape == (2, 48, 48, 3)
    assert (after[:, 0, 0] == 60).all()
    assert (after != before).any(axis=(1, 2, 3)).tolist() == [True, False]
    assert np.array_equal(before, kept)


def test_an_episode_that_has_ended_stands_still():
    episodes = dot_settings(ends_after=2).build().start("train/0", [0])

    frames = [episodes.step(np.float32([[1, 0]])) for _ in range(5)]

    assert episodes.truth().state.tolist() == [[34, 48]]
    assert np.array_equal(frames[1], frames[4])


def test_a_state_is_optional():
    truth = dot_settings(gives_state=False).build().start("train/0", [0]).truth()

    assert truth.state is truth.achieved is truth.desired is None
    assert truth.distance.shape == (1,)


def test_a_users_exception_passes_through():
    episodes = dot_settings(fault="raises").build().start("train/0", [0])

    with pytest.raises(KeyError, match="the user's own"):
        episodes.step(STILL)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("no distance", r'info\["distance"\] is missing'),
        ("nan distance", r'info\["distance"\] is nan'),
        ("float images", r"is float64 of shape \(60, 96, 3\)"),
    ],
)
def test_a_broken_promise_is_named_by_the_first_step(fault, message):
    with pytest.raises(InputError, match=message):
        dot_settings(fault=fault).build().start("train/0", [0]).step(STILL)


def images(shape=(60, 96, 3), dtype=np.uint8, goal_shape=None, low=0):
    return Dict(
        observation=Box(low, 1, shape, dtype), desired_goal=Box(low, 1, goal_shape or shape, dtype)
    )


@pytest.mark.parametrize(
    ("attribute", "space", "message"),
    [
        ("action_space", Discrete(3), "continuous actions"),
        ("action_space", Box(-1, 1, (2, 2)), r"shape \(axes,\)"),
        ("action_space", Box(-np.inf, 1, (2,)), "unbounded"),
        ("action_space", Box(-3e38, 3e38, (2,)), "unbounded"),
        ("action_space", Box(-1, 1, (2,)), "may differ in appearance only"),
        ("observation_space", Box(0, 1, (4,)), "goal Dict"),
        ("observation_space", images((60, 96, 5)), "goal Dict"),
        ("observation_space", images(dtype=np.float32, low=-1), "what black and white are"),
        ("observation_space", images(goal_shape=(9, 9, 3)), "same camera and size"),
    ],
)
def test_spaces_that_do_not_fit_are_refused(attribute, space, message):
    def make(broken):
        env = DotWorld()
        if broken:
            setattr(env, attribute, space)
        return env

    domains = {"train": [False], "validation": [], "test": [True]}
    task = GymnasiumGoalTask(make, domains, GoalEnvSettings(name="dots"))

    with pytest.raises(InputError, match=message):
        task.start("test/0", [0])


def test_check_refuses_an_environment_of_another_kind():
    with pytest.raises(InputError, match="continuous actions"):
        UserGoalSettings(name="CartPole-v1").check()


def test_an_unknown_domain_gets_the_nearest_name():
    with pytest.raises(InputError, match="Did you mean 'test/0'"):
        dot_settings().build().start("test/1", [0])
