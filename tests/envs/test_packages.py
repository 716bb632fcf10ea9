"""Environments whose code is not the user's to edit."""

import sys

import gymnasium
import numpy as np
import pytest

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem
from blockrl.envs.benchmarks.packages import OwnGenerator
from blockrl.envs.common.errors import InputError
from blockrl.platform.checks.preflight import inspect
from tests.envs.gantry import Gantry
from tests.envs.puck import Puck

PUSH_T = "gym_pusht:gym_pusht/PushT-v0"


class Sealed(gymnasium.Env):
    """Keeps its simulation where no search of attributes reaches it."""

    def __init__(self):
        inner = Gantry()
        self.observation_space, self.action_space = inner.observation_space, inner.action_space
        self.inner = lambda: inner

    def reset(self, **arguments):
        return self.inner().reset(**arguments)

    def step(self, action):
        return self.inner().step(action)


class Opened(gymnasium.Wrapper):
    model = property(lambda self: self.unwrapped.inner().model)
    data = property(lambda self: self.unwrapped.inner().data)


def opened():
    return gymnasium.wrappers.TimeLimit(Opened(Sealed()), 20)


def misdeclared():
    env = gymnasium.make("CartPole-v1")
    return gymnasium.wrappers.TransformObservation(env, lambda x: x + 9, env.observation_space)


def problem(algo, name, **env):
    return resolve_problem({"name": algo}, {"name": f"{__name__}:{name}", **env}, complete=True)


def test_a_wrapper_can_offer_the_model_and_data_that_the_error_asks_for():
    with pytest.raises(InputError, match="`model` and `data`, of it or of a wrapper"):
        problem("pasf", "Sealed", scene=True)

    with problem("pasf", "opened").env.opened() as task:
        assert task.start("train/0", [0]).frames.std() > 10


def test_a_remedy_for_an_installed_environment_is_a_wrapper():
    (found,) = inspect(problem("ppo", "misdeclared"))[1]

    assert "widen the space. Leave gymnasium as it is" in found.remedy


class Careless(Puck):
    """Draws from NumPy's global generator."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int(np.random.randint(1000)))


def test_the_global_generator_follows_the_seed_and_is_left_as_it_was():
    env, before = OwnGenerator(Careless()), np.random.get_state()[1].copy()

    goals = [env.reset(seed=seed)[0]["desired_goal"].tolist() for seed in (1, 2, 1)]

    assert goals[0] == goals[2] != goals[1]
    assert np.array_equal(np.random.get_state()[1], before)


def test_a_missing_benchmark_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "gym_pusht", None)

    with pytest.raises(InputError, match=r"blockrl\[pusht\]"):
        resolve_problem({"name": "pasf"}, {"name": PUSH_T}, complete=True)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("algo", "name"),
    [
        *(("pasf", f"panda_gym:Panda{task}-v3") for task in ("Reach", "PickAndPlace", "Stack")),
        *((algo, PUSH_T) for algo in ("pasf", "mpc")),
        *(("mpc", f"panda_gym:Panda{task}-v3") for task in ("Push", "Flip")),
        ("pasf", "ogbench:visual-cube-single-v0"),
        ("pasf", "ogbench:pointmaze-medium-v0"),
        ("mpc", "ogbench:cube-single-v0"),
        ("pasf", "shimmy:dm_control/reacher-easy-v0"),
        ("mpc", "shimmy:dm_control/point_mass-easy-v0"),
    ],
)
def test_a_benchmark_passes_the_checks_and_trains_by_its_name(algo, name):
    pytest.importorskip(name.partition(":")[0])
    found = resolve_problem({"name": algo}, {"name": name}, preset="smoke", complete=True)

    faults = [finding.text for finding in inspect(found)[1] if finding.level != "ok"]
    with found.env.opened() as task:
        score = PlainRun(found, task).finish()
        own = task.start("train/0", [0])
        own.step(task.task_spec.still()[None])

    assert not [text for text in faults if "too small to see" not in text]
    assert np.isfinite([score["train"], *own.truth().benchmark_score]).all()
    assert (found.env.positions == "agent_pos") == (name == PUSH_T)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["panda_gym:PandaReach-v3", "panda_gym:PandaStack-v3", PUSH_T])
def test_a_benchmarks_goal_state_is_a_success_in_its_own_terms(name):
    pytest.importorskip(name.partition(":")[0])
    with resolve_problem({"name": "pasf"}, {"name": name}, complete=True).env.make() as env:
        for seed in range(8):
            state = env.reset(seed=seed)[1]["goal_state"]
            env.get_wrapper_attr("set_state")(state)
            hold = state[:2] if name == PUSH_T else np.zeros(env.action_space.shape)
            assert env.step(hold.astype(np.float32))[-1]["is_success"]


@pytest.mark.exhaustive
def test_taking_a_picture_leaves_pandas_physics_as_it_is():
    pytest.importorskip("panda_gym")
    found = resolve_problem({"name": "pasf"}, {"name": "panda_gym:PandaPush-v3"}, complete=True)

    def pressing_on_the_table(env, seed, drawn):
        env.reset(seed=seed)
        if drawn:
            env.get_wrapper_attr("render_segmented")()
        actions = np.random.default_rng(seed).uniform(-1, 1, (8, 3)) - [0, 0, 0.4]
        return [env.step(at)[0]["observation"].tolist() for at in actions.clip(-1, 1).repeat(5, 0)]

    with found.env.make() as env:
        for seed in range(20):
            assert pressing_on_the_table(env, seed, True) == pressing_on_the_table(env, seed, False)
