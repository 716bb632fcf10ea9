"""A run that learned nothing says so, and why."""

from pathlib import Path

import pandas as pd
import pytest

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem
from blockrl.algorithms.core.verdict import judge
from tests.envs.corridor import corridor_section
from tests.runs import summary, words

BASELINES = {"do_nothing": 0.2, "random": 0.3}


def verdict(algo, env, score, warnings=(), stop=None, **settings):
    problem = resolve_problem({"name": algo, **settings}, {"name": env}, stop=stop)
    task_spec = problem.env.build().task_spec if algo == "ppo" else None
    return judge(problem, "cpu", task_spec, score, warnings)


@pytest.mark.parametrize(
    ("score", "learned", "words"),
    [
        ({"train": 0.02, "test": 0.03}, True, None),
        ({"train": 0.02, "test": None}, True, None),
        ({"train": 0.02, "test": 0.25}, True, "does not carry over"),
        ({"train": 0.195, "test": 0.1}, False, "no better than doing nothing at 0.2"),
        ({"train": 0.15, "test": 0.1, "random": 0.14}, False, "no better than random play at 0.14"),
        ({"train": 0.1, "standard_error": 0.06}, False, "noise of so few episodes"),
        ({"train": 0.1, "standard_error": 0.04}, True, None),
        ({"train": 0.1, "constant": 0.1}, False, "the best constant action"),
    ],
)
def test_a_goal_policy_must_beat_both_baselines(score, learned, words):
    found = verdict("pasf", "reach", BASELINES | score)

    assert found.learned is learned
    assert words in found.warning if words else found.warning is None


@pytest.mark.parametrize(
    ("found", "words"), [(0.3, None), (-0.43, "one repeated action"), (-0.96, "random play")]
)
def test_on_lava_a_policy_must_also_beat_turning_on_the_spot(found, words):
    score = {"return": found, "return_error": 0.01, "random": -0.95, "robust_return": 0.8}

    warning = verdict("ppo", "lava", score).warning

    assert words in warning if words else warning is None


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"sac_lr": 1, "warnings": ["It is dark."]}, "algo.sac_lr is 1"),
        ({"warnings": ["It is dark."]}, "It is dark."),
        ({"stop": {"env_steps": 900}}, "stop.env_steps is 900, of the usual 19,800"),
        ({}, "contact sheet"),
    ],
)
def test_the_likeliest_cause_is_named(given, cause):
    assert cause in verdict("pasf", "reach", BASELINES | {"train": 0.4}, **given).warning


def test_the_verdict_is_on_the_screen_in_the_summary_and_in_the_report(cli, ray_cluster):
    reckless = words("pasf-grounded", {"algo.model_lr": 1, "algo.eval_episodes": 8})

    result = cli("train", *reckless, "resources.runners=0", "resources.learners=0", "--out", "run")
    cli("report", "run")

    stored = summary(Path("run"))
    assert (result.status, stored["learned"]) == (0, False)
    for text in (result.err, stored["warnings"][-1], Path("report.html").read_text()):
        assert "learned nothing" in text and "lr is 1," in text


def test_a_sweep_counts_the_trials_that_learned_nothing(cli, ray_cluster):
    blind = {"algo.lr": 1e-12, "env.horizon": 12, "seed": [0, 1]}

    result = cli("sweep", *words("ppo", blind), "--out", "sweep")

    assert "2 of 2 trials learned nothing" in result.err
    assert pd.read_csv("sweep/trials.csv")["learned"].tolist() == [False, False]


@pytest.mark.parametrize(
    ("look", "standardise"), [("millimetres", True), ("depth", True), ("millimetres", False)]
)
def test_ppo_learns_from_readings_in_any_unit_by_scaling_them(tmp_path, look, standardise):
    algo = {"name": "ppo", "iteration_episodes": 500} | ({} if standardise else {"standardise": 0})
    problem = resolve_problem(
        algo, corridor_section(tmp_path, look=look, eta=0), stop={"episodes": 1500}
    )
    run = PlainRun(problem)

    score = run.finish()

    assert (score["return"] > 4) == standardise
    assert judge(problem, "cpu", run.workers.task_spec, score, []).learned == standardise
