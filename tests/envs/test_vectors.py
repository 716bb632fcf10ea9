"""A `VectorEnv` as a batch of instances."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem
from blockrl.platform.checks.preflight import inspect
from tests.envs.dot_world import DotWorld
from tests.envs.puck import Puck

CALLS = []


class Counted(SyncVectorEnv):
    def step(self, actions):
        CALLS.append("step")
        return super().step(actions)

    def close_extras(self, **_):
        CALLS.append("close")


def puck(**kwargs):
    return Puck(**kwargs)


def pole():
    return gymnasium.make("CartPole-v1")


class Ending(DotWorld):
    """Its episodes end at different steps."""

    def reset(self, *, seed=None, options=None):
        self.ends_after = 3 + (seed or 0) % 7
        return super().reset(seed=seed)


def batch(of, mode="NextStep", lanes=3, **kwargs):
    make = lambda: globals()[of](**kwargs)  # noqa: E731
    return Counted([make] * lanes, autoreset_mode=AutoresetMode(mode), copy=False)


def problem(algo, name, **env):
    return resolve_problem({"name": algo}, {"name": name, **env}, preset="smoke", complete=True)


def trained(problem):
    run = PlainRun(problem)
    return run.finish(), [at.tobytes() for at in run.workers.snapshot().weights.values()]


@pytest.mark.parametrize(
    ("algo", "of", "mode"),
    [*(("ppo", "pole", mode.value) for mode in AutoresetMode), ("sac-her", "puck", "NextStep")],
)
def test_a_run_is_the_same_as_on_single_instances(algo, of, mode):
    single = problem(algo, f"{__name__}:{of}")
    vector = problem(algo, f"{__name__}:batch", kwargs={"of": of, "mode": mode})

    assert vector.env.horizon == single.env.horizon
    assert {finding.level for finding in inspect(vector)[1]} == {"ok"}
    assert trained(vector) == trained(single)


def test_goal_episodes_take_one_call_a_step_and_end_apart():
    single = problem("pasf", f"{__name__}:Ending").env.build().start("train/0", range(3))
    with problem("pasf", f"{__name__}:batch", kwargs={"of": "Ending"}).env.opened() as task:
        episodes = task.start("train/0", range(5))
        CALLS.clear()
        for actions in np.random.default_rng(0).uniform(-1, 1, (8, 3, 2)):
            assert np.array_equal(episodes.step(actions), single.step(actions))
        assert np.array_equal(episodes.truth().distance, single.truth().distance)

    assert CALLS == ["step"] * 5 + ["close"]


@pytest.mark.parametrize(
    ("kwargs", "env"),
    [({"goals": "goal"}, {}), ({}, {}), ({"goals": None}, {"goals": "play"})],
    ids=["image", "state", "play"],
)
def test_lanes_that_draw_themselves_play_together_in_our_domains(kwargs, env):
    single = problem("pasf", f"{__name__}:puck", kwargs=kwargs, **env).env.build()
    vector = problem("pasf", f"{__name__}:batch", kwargs={"of": "puck", **kwargs}, **env)
    with vector.env.opened() as task:
        episodes, expected = (at.start("test/3", range(3)) for at in (task, single))
        CALLS.clear()
        for actions in np.random.default_rng(0).uniform(-1, 1, (4, 3, 2)):
            assert np.array_equal(episodes.step(actions), expected.step(actions))

    assert np.array_equal(episodes.goals, expected.goals)
    assert CALLS == ["step"] * 4 + ["close"] * 2


def test_a_batched_simulator_that_takes_one_seed_is_named_by_its_id():
    batched = problem("ppo", "CartPole-v1", kwargs={"num_envs": 16})

    score, _ = trained(batched)

    assert batched.env.horizon == 500 and 15 < score["random"] < 30
