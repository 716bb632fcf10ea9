"""A resumed run computes as it began, or says why it cannot."""

import json

import pytest

from blockrl.algorithms.core.updates import compiler
from blockrl.algorithms.core.updates.arithmetic import Arithmetic
from tests.runs import summary, weights, words

pytestmark = pytest.mark.usefixtures("ray_cluster")


def compiling(iterations):
    return words("ppo", {"stop.iterations": iterations, "algo.compile": True, "algo.minibatch": 4})


def test_a_run_that_began_without_a_compiler_says_so_and_goes_on_without_one(
    cli, any_compiler, monkeypatch, tmp_path
):
    with monkeypatch.context() as patch:
        patch.setattr(compiler, "has_compiler", lambda: False)
        unbroken = cli("train", *compiling(2), "--out", "unbroken")
        cli("train", *compiling(1), "--out", "resumed")

    result = cli("resume", "resumed", "stop.iterations=2")

    assert unbroken.err.count("run eagerly, since there is no C++ compiler") == 1
    assert result.status == 0 and "bit for bit" not in result.err
    assert weights(tmp_path / "resumed") == weights(tmp_path / "unbroken")


def test_a_run_stores_what_it_compiled_and_says_if_it_loses_its_compiler(
    cli, any_compiler, monkeypatch, tmp_path
):
    cli("train", *compiling(1), "--out", "run")
    assert summary(tmp_path / "run")["arithmetic"]["compiled"] == {"default_policy": True}
    monkeypatch.setattr(compiler, "has_compiler", lambda: False)

    result = cli("resume", "run", "stop.iterations=2")

    assert (
        result.status == 0 and "compiled its updates, and here there is no compiler" in result.err
    )


def test_a_run_that_moves_to_another_processor_names_both(cli, tmp_path):
    cli("train", *words("tasid", {"stop.iterations": 1}), "--out", "run")
    stored = summary(tmp_path / "run")
    here = Arithmetic(**stored["arithmetic"]).processor
    stored["arithmetic"]["processor"] = "a GPU (V100)"
    (tmp_path / "run" / "summary.json").write_text(json.dumps(stored))

    result = cli("resume", "run", "stop.iterations=2")

    assert f"learned on a GPU (V100), and its learner now has {here}" in " ".join(
        result.err.split()
    )
