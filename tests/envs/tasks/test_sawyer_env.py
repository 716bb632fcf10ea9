import dataclasses
import itertools
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from blockrl.envs import domains as appearances
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.validation import validate
from blockrl.envs.goal.contract import SPLITS
from blockrl.envs.registry import ENVIRONMENTS, env_settings_class
from blockrl.envs.tasks.sawyer.reach import ReachEnv
from blockrl.envs.tasks.sawyer.settings import ReachSettings
from tests.envs.sawyer_controllers import CONTROLLERS

TASKS = list(CONTROLLERS)


def make(task, **kwargs):
    return gymnasium.make(f"blockrl/{ENVIRONMENTS[task].gymnasium_id}", **kwargs).unwrapped


def build(task):
    return env_settings_class(task, "goal")().build()


def blue(images):
    red, green, strength = np.moveaxis(images.astype(int), -1, 0)
    return (red < 40) & (strength > 2 * green + 20)


def green(images):
    return blue(images[..., [0, 2, 1]])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("pixels", [True, False])
@pytest.mark.parametrize("task", TASKS)
def test_gymnasium_accepts_it(task, pixels):
    check_env(make(task, domain="test/0", pixels=pixels, render_mode="rgb_array"))


@pytest.mark.parametrize("name", TASKS)
def test_replayed_actions_give_identical_states_in_every_domain_whatever_came_before(name):
    task, rng = build(name), np.random.default_rng(0)
    env = make(name, pixels=False)
    info, actions = env.reset(seed=5)[1], []
    for _ in range(15):  # The scripted controller makes contact; chance might not.
        actions.append(np.float32(CONTROLLERS[name](info["state"], info["desired"])))
        info = env.step(actions[-1])[-1]
    assert np.linalg.norm(info["achieved"] - env.reset()[1]["achieved"]) > 0.01

    for domain in itertools.chain(*task.task_spec.domains.values()):
        earlier = task.start(domain, [9])
        for action in rng.uniform(-1, 1, (8, 1, len(actions[0]))):
            earlier.step(action)
        episodes = task.start(domain, [5])
        for action in actions:
            episodes.step(action[None])

        assert np.array_equal(episodes.truth().state[0], info["state"])
        assert np.array_equal(episodes.truth().desired[0], info["desired"])


def test_frames_depend_on_seed_domain_and_actions_alone():
    def play(task, domain, seeds):
        episodes = task.start(domain, seeds)
        frames = [episodes.step(np.ones((len(seeds), 3))) for _ in range(5)]
        return np.stack([episodes.goals, *frames], axis=1)

    door = build("door")
    first = play(door, "test/4", [1, 2, 3])
    play(door, "train/1", [7])
    play(build("reach"), "test/0", [7])

    assert np.array_equal(play(door, "test/4", [3, 1]), first[[2, 0]])


def test_a_moving_background_moves_from_a_place_that_the_seed_chooses():
    episodes = build("reach").start("test/7", [0, 1])
    first = episodes.frames

    second = episodes.step(np.zeros((2, 3)))

    corner = np.s_[:12, :12]
    assert not np.array_equal(first[0][corner], second[0][corner])
    assert not np.array_equal(first[0][corner], first[1][corner])
    assert np.array_equal(first[0, -6:, 20:], second[1, -6:, 20:])  # The table.


def test_the_arm_is_the_same_in_every_domain_and_all_else_differs():
    task = build("reach")
    goals = np.stack([task.start(name, [0]).goals[0] for name in task.task_spec.domains["train"]])

    same = (goals == goals[0]).all(axis=(0, -1))

    assert same[green(goals[0])].all()
    assert 0.05 < same.mean() < 0.3
    assert goals[:, 0, 0].tolist() == [[0, 255, 255], [255, 255, 0], [255, 0, 255]]


def test_drawing_only_what_moves_gives_the_picture_of_the_whole_scene():
    class Stock(ReachEnv):
        _quality = "shadowless"

    fast, stock = (env("test/1").reset(seed=0)[0]["desired_goal"] for env in (ReachEnv, Stock))

    assert np.mean(np.abs(fast.astype(int) - stock).max(axis=-1) > 12) < 0.12  # Smoothed edges.


@pytest.mark.parametrize(
    ("task", "hand", "thing"),
    [("reach", 8, 0), ("door", 15, 60), ("push", 30, 15), ("pickup", 80, 30)],
)
def test_hand_and_object_fill_enough_pixels_in_every_goal(task, hand, thing):
    env = make(task)

    goals = np.stack([env.reset(seed=seed)[0]["desired_goal"] for seed in range(100)])

    assert green(goals).sum(axis=(1, 2)).min() >= hand
    assert blue(goals).sum(axis=(1, 2)).min() >= thing


def test_one_image_tells_the_hands_x_y_and_z():
    env = make("reach")
    resets = [env.reset(seed=seed) for seed in range(400)]
    images = np.float32([observation["desired_goal"].ravel() for observation, _ in resets])
    places = np.array([info["desired"] for _, info in resets])

    products = images @ images.T
    gaps = np.diag(products) - 2 * products + np.diag(np.full(len(images), np.inf))
    error = np.abs(places[gaps.argmin(axis=1)] - places).mean(axis=0)

    blind = np.abs(places - places.mean(axis=0)).mean(axis=0)
    assert (error < 0.4 * blind).all()


@pytest.mark.parametrize("task", ["reach", "door", "pickup"])
def test_solving_the_task_brings_the_picture_of_the_goal(task):
    env = make(task)
    part = green if task == "reach" else blue
    for seed in (0, 1, 2):
        observation, info = env.reset(seed=seed)
        for _ in range(40):
            observation, *_, info = env.step(CONTROLLERS[task](info["state"], info["desired"]))

        seen, wanted = part(observation["observation"]), part(observation["desired_goal"])
        assert (seen & wanted).sum() > 0.75 * min(seen.sum(), wanted.sum())  # Fingers may hide it.


@pytest.mark.parametrize(
    ("task", "tests", "varied"),
    [
        ("reach", 8, {"background", "table", "box"}),
        ("door", 6, {"background", "table", "box"}),
        ("push", 5, {"table"}),
        ("pickup", 3, {"background"}),
    ],
)
def test_splits_share_no_picture(task, tests, varied):
    settings = env_settings_class(task, "goal")()
    splits = [
        [dataclasses.asdict(settings.appearance(name)) for name in getattr(settings.domains, split)]
        for split in SPLITS
    ]

    pictures = [
        {appearance[part].removeprefix("moving ") for appearance in split for part in varied}
        for split in splits
    ]

    assert [len(split) for split in splits] == [3, 2, tests]
    assert all(not first & second for first, second in itertools.combinations(pictures, 2))
    for part in {"background", "table", "box"} - varied:
        assert len({appearance[part] for split in splits for appearance in split}) == 1


def test_every_picture_is_credited():
    folder = Path(appearances.__file__).parent / "pictures"
    rows = (folder / "CREDITS.md").read_text().splitlines()

    credited = {row.split("|")[1].strip() for row in rows if ".png |" in row}

    assert credited == {file.name for file in folder.glob("*.png")}


def test_the_episode_is_truncated_at_the_horizon():
    env = make("reach", horizon=3, pixels=False)
    env.reset(seed=0)

    assert [env.step(np.zeros(3))[3] for _ in range(3)] == [False, False, True]
    assert [make(task).horizon for task in TASKS] == [50, 100, 50, 50]


@pytest.mark.parametrize("action", [[0, 0], [0, np.nan, 0], 1.0])
def test_an_action_that_does_not_fit_is_refused(action):
    with pytest.raises(InputError, match="3 finite numbers"):
        make("reach").step(action)


def test_one_split_is_replaced_and_the_others_stay():
    settings = ReachSettings(domains={"train": ["test/1", "test/0"]})
    task = settings.build()

    assert settings.domains.test == ReachSettings().domains.test
    assert task.task_spec.domains["train"] == ("train/0", "train/1")
    assert np.array_equal(task.start("train/0", [0]).frames, task.start("test/1", [0]).frames)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"domains": {"test": ["test/8"]}}, "env.domains: There is no domain 'test/8'"),
        ({"domains": {"test": [3]}}, "env.domains.test: 3 is not a domain"),
        ({"domains": {"test": [{"backround": "a.png"}]}}, "Did you mean 'background'"),
        ({"domains": {"test": [{"table": "a\0.png"}]}}, "null character"),
        ({"domains": {"tset": []}}, "Did you mean 'env.domains.test'"),
        ({"domains": {"train": []}}, "env.domains.train .* at least 1"),
        ({"domains": ["train/0"]}, "env.domains should be"),
        ({"horizon": 0}, "env.horizon should be greater"),
    ],
)
def test_bad_settings_are_named(values, message):
    with pytest.raises(InputError, match=message):
        validate(ReachSettings, values, "env")
