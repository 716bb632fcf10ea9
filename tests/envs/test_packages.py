"""Environments whose code is not the user's to edit."""

import gymnasium
import pytest

from blockrl.algorithms.core.problem import resolve_problem
from blockrl.envs.common.errors import InputError
from blockrl.platform.checks.preflight import inspect
from tests.envs.gantry import Gantry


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
