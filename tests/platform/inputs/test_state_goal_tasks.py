"""Goal environments that observe vectors, through the commands."""

import json

import numpy as np
import pytest

import blockrl
from tests.algorithms.test_state_goals import TOY
from tests.runs import summary, words


@pytest.mark.parametrize(
    ("name", "fault", "cause"),
    [
        ("mpc", "no goal", "needs Gymnasium's goal Dict"),
        ("mpc", "discrete", "'idle' is Discrete(3)"),
        ("mpc", "stuck", "never change the observation"),
        ("mpc", "nan", "idle"),
        ("sac-her", "reward", "where compute_reward() gives"),
    ],
)
def test_a_faulty_environment_is_refused_with_the_cause(name, fault, cause, cli, tmp_path):
    result = cli("train", name, TOY, f"env.kwargs.fault={fault}", "--out", tmp_path / "run")

    assert result.status == 2 and cause in " ".join((result.out + result.err).split())
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("env", "cause"),
    [("reach", "FetchPush"), ("blockrl.platform.checks.gpu.dots:Dots", "pasf-grounded")],
)
def test_a_task_on_images_is_refused_with_what_would_fit(env, cause, cli):
    result = cli("train", "mpc", env)

    assert result.status == 2 and cause in result.err


def test_a_run_is_shown_reported_recorded_and_held_to_its_spaces(cli, tmp_path):
    trained = cli("train", *words("mpc"), "--out", "run")
    report = cli("report", "run", "--out", "report.html")
    recorded = cli("record", *words("mpc"), "--policy", "run", "--episodes", 2, "--out", "logs")
    other = cli("evaluate", "run", "env.kwargs.block=true")

    assert "effector" in trained.out and "effector" in summary(tmp_path / "run")["score"]
    assert report.status == 0 and "MPC" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert recorded.status == 0, recorded.err
    assert json.loads(next(tmp_path.glob("logs/**/metadata.json")).read_text())["total_steps"] == 16
    assert other.status == 2 and "was trained on the spaces" in other.err
    with pytest.raises(blockrl.InputError, match="desired_goal"):
        blockrl.load_policy("run").act({"observation": np.zeros(2), "achieved_goal": np.zeros(2)})
