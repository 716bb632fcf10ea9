"""Trials that train as one batched model end where each would alone."""

import numpy as np
import pytest
import torch

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem
from blockrl.algorithms.core.updates import stacks
from blockrl.algorithms.core.updates.lockstep import in_lockstep, together

POINTS = {
    "ppo-rnd": [
        {"bonus": 100, "entropy": 0, "minibatch": 8},
        {"bonus": 0, "lr": 0.01, "grad_clip": 5, "minibatch": 8},
        {"bonus": 500, "clip": 0.3, "value_weight": 2, "epochs": 7, "minibatch": 8},
        {"hidden": 8},
    ],
    "tasid": [
        {"n_d": 300, "max_transitions": None, "batch_size": 32, "epochs": 9, "grad_clip": 9},
        {"n_d": 100, "max_transitions": None, "batch_size": 32, "lr": 0.02, "grad_clip": 0.1},
        {"n_d": 200, "max_transitions": None, "batch_size": 32, "epochs": 5, "grad_clip": 1},
        {"n_d": 40},
    ],
}


def runs(algo, compile=True):
    sections = [{"name": algo, "compile": compile, **point} for point in POINTS[algo]]
    lock = {"name": "lock", "horizon": 4}
    return [
        PlainRun(resolve_problem(section, lock, preset="smoke", seed=seed))
        for seed, section in enumerate(sections)
    ]


@pytest.mark.parametrize("algo", POINTS)
def test_unlike_trials_share_their_steps_and_end_on_the_same_bits(algo, any_compiler, monkeypatch):
    alone, stacked, sizes, take_steps = runs(algo), runs(algo), set(), stacks._take_steps
    scores = [run.finish() for run in alone]
    monkeypatch.setattr(
        stacks, "_take_steps", lambda jobs, *rest: sizes.add(len(jobs)) or take_steps(jobs, *rest)
    )

    assert in_lockstep([run.finish for run in stacked]) == scores

    assert max(sizes) == 3
    for one, other in zip(alone, stacked, strict=True):
        np.testing.assert_equal(one.workers.snapshot().weights, other.workers.snapshot().weights)
        assert one.trainer.updates == other.trainer.updates > 0


def test_an_error_in_joint_work_reaches_those_who_share_it_and_no_other():
    def work(jobs):
        if "bad" in jobs:
            raise ValueError(jobs)

    def member(kind, job):
        try:
            return together(work, kind, job)
        except ValueError as error:
            return error.args[0]

    jobs = [(1, "good"), (2, "good"), (1, "bad")]
    found = in_lockstep([lambda pair=pair: member(*pair) for pair in jobs])

    assert found == [["good", "bad"], None, ["good", "bad"]]


def test_an_interruption_unwinds_the_trials_that_wait():
    unwound = []

    def waiting():
        try:
            together(list, 0, None)
        finally:
            unwound.append(True)

    def interrupted():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        in_lockstep([waiting, interrupted, lambda: unwound.append("never begun")])

    assert unwound == [True]


def test_a_trial_keeps_its_random_stream_while_it_waits():
    def draw(seed):
        torch.manual_seed(seed)
        together(list, 0, None)
        return float(torch.rand(()))

    assert in_lockstep([lambda: draw(1), lambda: draw(2)]) == [draw(1), draw(2)]
