"""A goal policy acts, and is scored, in the environment's own terms."""

import numpy as np
import pytest

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem
from blockrl.platform.checks.conformance import _check_acting
from tests.envs.puck import puck


def test_it_returns_positions_and_has_the_benchmarks_score():
    domains = {"validation": [], "test": ["test/1", "test/0"]}
    env = puck(control="positions", sensor=True) | {"horizon": 6, "domains": domains}
    run = PlainRun(resolve_problem({"name": "pasf"}, env, preset="smoke", complete=True))
    policy = run.method.policy.restore(run.workers.snapshot())
    observations, actions = run.workers.task_spec.spaces()

    action = policy.act(observations.sample() | {"encoder": np.float32([20, 30])})
    score = run.method.evaluate(run.workers, 2)

    assert np.abs(action - [20, 30]).max() <= 0.08 * 40
    assert score["do_nothing_benchmark"] == pytest.approx(-score["do_nothing"], abs=1e-3)
    assert 0 > score["benchmark"]["own"] >= -score["domains"]["test/1"]
    _check_acting(policy, observations, actions)
