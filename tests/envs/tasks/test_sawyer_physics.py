import gymnasium
import numpy as np
import pytest

from blockrl.envs.registry import ENVIRONMENTS
from blockrl.envs.tasks.sawyer.pickup import BALL_RADIUS
from tests.envs.sawyer_controllers import CONTROLLERS, towards

TASKS = list(CONTROLLERS)
EXHAUSTIVE = pytest.mark.exhaustive


def make(task):
    return gymnasium.make(f"blockrl/{ENVIRONMENTS[task].gymnasium_id}", pixels=False).unwrapped


def play(env, controller, seed):
    info = env.reset(seed=seed)[1]
    for _ in range(env.horizon):
        info = env.step(controller(info["state"], info["desired"]))[-1]
    return info


def repeat(env, action, steps):
    return [env.step(action)[-1] for _ in range(steps)][-1]


@pytest.mark.parametrize(
    ("task", "limit"), [("reach", 0.01), ("door", 0.03), ("push", 0.02), ("pickup", 0.01)]
)
def test_a_scripted_controller_solves_50_goals(task, limit):
    env = make(task)

    distance = np.mean([play(env, CONTROLLERS[task], seed)["distance"] for seed in range(50)])

    print(f"{task}: scripted {distance:.4f}")
    assert distance < limit


@pytest.mark.parametrize(
    ("task", "expected"),
    # Mean distances from the start to the paper's goals: the centre of a 0.4 × 0.2 × 0.25 box,
    # half of 0.83, the centre of a 0.3 × 0.2 rectangle, and 0.75 · 0.0506 + 0.25 · 0.025.
    [("reach", 0.141), ("door", 0.415), ("push", 0.097), ("pickup", 0.044)],
)
def test_goals_are_as_far_from_the_start_as_the_papers(task, expected):
    env = make(task)

    distance = np.mean([env.reset(seed=seed)[1]["distance"] for seed in range(1000)])

    print(f"{task}: do nothing {distance:.4f}")
    assert distance == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("task", TASKS)
def test_nothing_moves_without_an_action(task):
    env = make(task)
    start = env.reset(seed=0)[1]["state"]

    end = repeat(env, np.zeros(env.action_space.shape), 20)["state"]

    np.testing.assert_allclose(end, start, atol=2e-4)


@pytest.mark.parametrize("task", TASKS)
def test_a_goal_state_holds_under_physics(task):
    physics = make(task).physics
    for seed in range(20):
        physics.reset()
        physics.pose_goal(np.random.default_rng(seed))
        posed = physics.state()
        action = np.zeros(physics.action_size)
        if task == "pickup" and posed[2] < 0.09:
            physics.data.ctrl[:], action[2] = 0.021, 1  # Squeeze what the picture shows held.

        for _ in range(5):
            physics.step(action)

        np.testing.assert_allclose(physics.state(), posed, atol=0.003)


def test_an_action_moves_the_hand_2_cm_a_unit_and_no_further_than_the_workspace():
    env = make("reach")
    env.reset(seed=0)

    first = env.step([1, -0.5, 7])[-1]["state"]
    last = repeat(env, [1, -1, 1], 15)["state"]

    np.testing.assert_allclose(first, [0.02, 0.64, 0.195], atol=1e-3)
    np.testing.assert_allclose(last, [0.2, 0.55, 0.3], atol=1e-3)


def test_the_arm_has_one_pose_for_a_hand_position_however_it_came():
    env = make("reach")
    physics = env.physics
    physics.reset()
    physics.pose_goal(np.random.default_rng(0))
    goal, pose = physics.achieved(), physics.data.qpos.copy()

    physics.reset()
    for action in np.random.default_rng(1).uniform(-1, 1, (200, 3)):
        physics.step(action)
    for _ in range(40):
        physics.step(towards(physics.hand, goal))

    np.testing.assert_allclose(physics.data.qpos, pose, atol=0.01)


def test_the_ball_is_held_by_the_grip_alone():
    env = make("pickup")
    env.reset(seed=0)
    repeat(env, [0, -1, -1], 3)
    repeat(env, [0, 0, 1], 3)

    lifted = repeat(env, [0, 1, 1], 40)["achieved"][1]
    dropped = repeat(env, [0, 0, -1], 5)["achieved"][1]

    assert lifted == pytest.approx(BALL_RADIUS + 0.08, abs=0.003)
    assert dropped == pytest.approx(BALL_RADIUS, abs=0.001)


@pytest.mark.parametrize(("drop", "opens"), [(0, False), (-1, True)])
def test_the_door_follows_only_a_hook_behind_its_handle(drop, opens):
    env = make("door")
    env.reset(seed=0)
    repeat(env, [0, 1, 0.2], 6)
    repeat(env, [0, 0, drop], 4)

    angle = repeat(env, [0, -1, 0], 8)["achieved"][0]

    assert angle > 0.5 if opens else abs(angle) < 1e-3


@pytest.mark.parametrize("episodes", [20, pytest.param(1000, marks=EXHAUSTIVE)])
@pytest.mark.parametrize("task", TASKS)
def test_random_episodes_are_stable_and_move_the_object(task, episodes):
    env, rng = make(task), np.random.default_rng(0)
    data = env.physics.data
    deepest, moved = 0.0, []
    for episode in range(episodes):
        # Every other episode holds full-scale actions, which drives the hand into things.
        actions = rng.uniform(-1, 1, (env.horizon, env.physics.action_size))
        if episode % 2:
            actions = np.repeat((3 * actions).clip(-1, 1), 8, axis=0)[: env.horizon]
        start, furthest = env.reset(seed=episode)[1]["achieved"], 0.0
        for action in actions:
            observation, *_, info = env.step(action)
            assert np.abs(observation["observation"]).max() < 1.1  # False for NaN too.
            deepest = max(deepest, -data.contact.dist.min(initial=0))
            furthest = max(furthest, np.linalg.norm(info["achieved"] - start))
        assert not data.warning.number.any()
        moved.append(furthest > (0.05 if task == "door" else 0.01))

    print(f"{task}: deepest {deepest:.4f}, moved in {np.mean(moved[::2]):.0%} of uniform episodes")
    assert deepest < 0.01  # The table is a half-space, so whatever sinks into it counts here.
    assert np.mean(moved) >= 0.15
