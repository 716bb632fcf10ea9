"""PPO in environments that come with no simulator."""

import gymnasium
import numpy as np
import pytest

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import Problem, resolve_problem
from blockrl.algorithms.core.verdict import judge
from blockrl.envs.common.errors import InputError
from blockrl.platform.checks.preflight import inspect

POLE = {"name": "CartPole-v1"}
QUICK = {"iteration_episodes": 10, "eval_episodes": 1}


def problem(env, name="ppo", stop=None, **algo):
    return resolve_problem({"name": name, **algo}, env, stop=stop, complete=True)


def test_ppo_learns_to_balance_and_only_then_is_said_to_have_learned():
    short = problem(POLE | {"horizon": 100}, stop={"episodes": 200}, eval_episodes=20)
    run = PlainRun(short)
    spec, before = run.workers.task_spec, run.method.final_score(run.workers)

    after = run.finish()

    assert after["return"] > 90 > 40 > after["random"] and after["success"] is None
    assert [judge(short, "cpu", spec, score, []).learned for score in (before, after)] == [0, 1]


@pytest.mark.parametrize(
    ("name", "horizon", "eta", "kind"),
    [
        ("CartPole-v1", 500, None, "vector"),
        ("Blackjack-v1", 500, None, "categories"),
        ("FrozenLake-v1", 100, None, "categories"),
        ("minigrid:MiniGrid-Dynamic-Obstacles-5x5-v0", 100, 0.1, "image"),
    ],
)
def test_an_environment_needs_only_its_name(name, horizon, eta, kind):
    stored = Problem.load(problem({"name": name}, "ppo-rnd").dump())

    assert (stored.env.simulator, stored.env.horizon, stored.env.eta) == (False, horizon, eta)
    assert stored.env.build().task_spec.observation.kind == kind
    assert not [found for found in inspect(stored)[1] if found.level == "error"]


def test_the_time_limit_is_not_the_end_of_the_task():
    run = PlainRun(problem(POLE | {"horizon": 2}))
    episodes = {"lengths": np.array([2, 2]), "terminated": np.array([False, True])}

    values = run.trainer._bootstrap(episodes | {"observations": np.ones((2, 3, 4), np.float32)})

    assert (values != 0).tolist() == [False, True, False, False]


def test_a_method_that_plans_is_refused_before_it_starts():
    with pytest.raises(InputError, match=r"env\.simulator is required.*ppo"):
        problem(POLE | {"audit": False}, "tasid")


def pole(unit):
    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda r: unit * r)


def test_the_unit_of_the_reward_does_not_matter_even_after_a_resume():
    small, large, resumed = (
        PlainRun(problem({"name": f"{__name__}:pole", "kwargs": {"unit": unit}}, **QUICK))
        for unit in (1, 1024, 1024)
    )
    for run in (small, large):
        run.step()
    resumed.restore(large)

    assert small.step()["loss/value"] == pytest.approx(resumed.step()["loss/value"], rel=1e-4)
