"""A scene that misbehaves gets the right score, or is refused with the cause."""

from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

from blockrl.envs.common.errors import InputError
from blockrl.envs.goal.audit import audit
from blockrl.envs.goal.rollouts import play, replaying
from blockrl.envs.user_goal import UserGoalSettings
from tests.envs.gantry import Gantry

SPINNER = """
<mujoco><option gravity="0 0 0"/><worldbody>
  <light pos="0 0 3"/>
  <body name="top"><joint type="{}"/><geom type="box" size="0.1 0.05 0.02" pos="0.1 0 0"/></body>
</worldbody></mujoco>
"""


class Restless(Gantry):
    """Its goal drifts, or is replaced once reached."""

    def __init__(self, drifts):
        super().__init__()
        self.drifts = drifts

    def step(self, action):
        observation, *rest, info = super().step(action)
        info["is_success"] = np.linalg.norm(self.data.qpos - observation["desired_goal"]) < 0.03
        if self.drifts:
            self.data.mocap_pos[0, 0] += 0.005
        elif info["is_success"]:
            self.data.mocap_pos[0, :2] = -self.data.mocap_pos[0, 1::-1]
        return observation, *rest, info


class Stale(Gantry):
    """Never calls `mj_forward`, so its ball's position is a whole step old."""

    def observe(self):
        place, goal = self.data.body("carriage").xpos[:2].copy(), self.data.mocap_pos[0, :2].copy()
        return {"observation": place, "achieved_goal": place, "desired_goal": goal}, {}


class Stiff(Gantry):
    def __init__(self):
        super().__init__()
        self.model.jnt_stiffness[:], self.model.jnt_limited[:] = 1e5, 0


class Pinned(Gantry):
    def __init__(self):
        super().__init__()
        self.action_space = Box(np.float32([-1, 0]), np.float32([1, 0]))


class Brief(Gantry):
    def step(self, action):
        observation, reward, _, _, info = super().step(action)
        return observation, reward, False, self.data.time > 0.1, info


class Spinner(gymnasium.Env):
    """An action of 1 turns it by a quarter turn about z. Its goal is a half turn from the start."""

    action_space = Box(-1, 1, (1,), np.float32)

    def __init__(self, reading):
        self.reading = reading
        joint = "ball" if reading == "quaternion" else "hinge"
        self.model = mujoco.MjModel.from_xml_string(SPINNER.format(joint))
        self.data = mujoco.MjData(self.model)
        vector = Box(-np.inf, np.inf, self.read(0).shape, np.float64)
        self.observation_space = Dict(observation=vector, achieved_goal=vector, desired_goal=vector)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.angle = self.start = self.np_random.uniform(-3, 3)
        return self.step([0])[0], {}

    def step(self, action):
        self.angle += float(action[0]) * np.pi / 2
        seen = self.read(self.angle)
        self.data.qpos[:] = seen if self.reading == "quaternion" else self.angle
        mujoco.mj_forward(self.model, self.data)
        goals = {"achieved_goal": seen, "desired_goal": self.read(self.start + np.pi)}
        return {"observation": seen, **goals}, 0.0, False, False, {}

    def read(self, angle):
        if self.reading == "quaternion":
            return np.array([np.cos(angle / 2), 0, 0, np.sin(angle / 2)])
        return np.array([angle % (2 * np.pi) if self.reading == "wrapped" else angle])


def scene(name, **keys):
    name = f"{__name__}:{name}" if name[0].isupper() and "-v" not in name else name
    return UserGoalSettings(name=name, **keys).completed(Path.cwd()).build()


def steered(episodes, steps):
    for _ in range(steps):
        truth = episodes.truth()
        episodes.step(np.clip(6 * (truth.desired - truth.achieved), -1, 1).astype(np.float32))
    return episodes.truth()


@pytest.mark.parametrize("reading", ["quaternion", "angle"])
def test_a_rotations_distance_is_the_least_angle_that_reaches_the_goal(reading):
    task, turning = scene("Spinner", kwargs={"reading": reading}), np.ones((2, 7, 1), np.float32)

    distances = play(task, "train/0", range(2), replaying(turning), 7).distances

    assert distances / (np.pi / 2) == pytest.approx(np.tile([1, 0, 1, 2, 1, 0, 1], (2, 1)))


def test_an_angle_that_the_environment_wraps_is_never_over_half_a_turn_away():
    task = scene("Spinner", kwargs={"reading": "wrapped"}, goals="play")
    episodes = task.start("train/0", range(16))

    truth = episodes.truth()

    assert truth.distance == pytest.approx(np.arccos(np.cos(truth.achieved - truth.desired))[:, 0])
    assert np.abs(truth.achieved - truth.desired).max() > np.pi


def test_a_goal_that_is_replaced_once_reached_counts_as_reached():
    truth = steered(scene("Restless", kwargs={"drifts": False}).start("train/0", range(4)), 40)

    assert truth.success.all() and truth.terminated.all() and truth.distance.max() < 0.05


def test_stale_positions_give_the_distance_of_the_pose_that_is_photographed():
    truth = steered(scene("Stale").start("train/0", range(4)), 3)

    assert truth.distance == pytest.approx(
        np.linalg.norm(truth.state[:, :2] - truth.desired, axis=1)
    )


@pytest.mark.parametrize(
    ("name", "kwargs", "cause"),
    [
        ("Restless", {"drifts": True}, "desired_goal changes within an episode"),
        ("Pinned", {}, "action axis 1 has the bounds 0 and 0"),
    ],
)
def test_the_checks_refuse_what_no_policy_could_be_scored_on(name, kwargs, cause):
    (finding,) = audit(scene(name, kwargs=kwargs))

    assert finding.level == "error" and cause in finding.text


def test_physics_that_blows_up_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes its log here.
    with pytest.raises(InputError, match="unstable"):
        scene("Stiff")


def test_the_horizon_replaces_a_time_limit_and_no_other_truncation():
    still = replaying(np.zeros((1, 60, 2), np.float32))
    tasks = scene("Brief"), scene("Reacher-v5", body="fingertip", horizon=60)

    assert [play(task, "train/0", [0], still, 60).lengths[0] for task in tasks] == [3, 60]


@pytest.mark.parametrize(
    ("name", "body"), [("InvertedPendulum-v5", "cart"), ("Hopper-v5", "torso")]
)
def test_a_stock_task_ends_at_the_step_at_which_it_does_in_gymnasium(name, body):
    task, env, lengths = scene(name, body=body), gymnasium.make(name), []
    high = env.action_space.high
    actions = np.random.default_rng(0).uniform(-1, 1, (3, 1000, len(high))).astype(np.float32)
    for seed, moves in enumerate(actions):
        env.reset(seed=seed)
        lengths.append(next(n for n, move in enumerate(moves, 1) if env.step(high * move)[2]))

    rollout = play(task, "train/0", range(3), replaying(actions), 1000)

    assert rollout.lengths.tolist() == lengths and rollout.terminated.all()
