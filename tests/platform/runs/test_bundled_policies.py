"""The trained policies that come with blockrl."""

import numpy as np
import pytest
import safetensors.numpy

import blockrl
from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem
from blockrl.platform.policies.evaluation import evaluate
from blockrl.platform.policies.origin import read_origin
from blockrl.platform.runs.storage import BUNDLED, bundled_runs

FEW = ["env.domains.validation=[]", "env.domains.test=[test/0]"]


def test_they_are_small():
    assert bundled_runs() == ["fetch-reach", "push", "reach"]
    assert sum(file.stat().st_size for file in BUNDLED.rglob("*")) < 5e6


@pytest.mark.parametrize("name", bundled_runs())
def test_each_reaches_goals_in_an_unseen_domain(name):
    domains = {"train": ["train/0"], "validation": [], "test": ["test/0"]}

    score = evaluate(BUNDLED / name, {"env.domains": domains}, 8, None)

    assert score["test"] < 0.5 * score["do_nothing"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", bundled_runs())
def test_each_earns_its_stated_score(name):
    stated = blockrl.load_run(f"bundled://{name}").summary["score"]
    test_domains_alone = {"env.domains.train": ["train/0"], "env.domains.validation": []}

    score = evaluate(BUNDLED / name, test_domains_alone, None, None)

    # Another processor rounds differently, which a push can amplify.
    assert score["test"] == pytest.approx(stated["test"], rel=0.2)
    assert score["test"] < 0.3 * score["do_nothing"]


def test_one_is_filmed_by_its_address(cli, tmp_path):
    result = cli(
        "evaluate", "bundled://reach", *FEW, "--episodes=1", "--video", tmp_path / "arm.gif"
    )

    assert result.status == 0, result.err
    assert (tmp_path / "arm.gif").read_bytes().startswith(b"GIF")


def test_a_new_run_can_take_its_weights():
    run = PlainRun(resolve_problem({"name": "pasf-grounded"}, {"name": "reach"}))

    run.trainer.adopt(read_origin("bundled://reach").state)

    taken = run.workers.snapshot().weights
    stored = safetensors.numpy.load_file(BUNDLED / "reach/policy/weights.safetensors")
    assert all(np.array_equal(taken[key], stored[key]) for key in stored if "encoder" in key)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["evaluate", "bundled://raech"], "reach"),
        (["evaluate", "bundled://../bundled/reach"], "No bundled policy"),
        (["resume", "bundled://reach", "stop.env_steps=99999"], "cannot be changed"),
    ],
)
def test_a_wrong_name_or_a_write_is_refused(command, cause, cli):
    result = cli(*command)

    assert result.status == 2 and cause in result.err
