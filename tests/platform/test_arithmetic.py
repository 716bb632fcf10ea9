"""A resumed run computes as it began, or says why it cannot."""

import json

import pytest

from blockrl.algorithms.core.arithmetic import Arithmetic
from tests.runs import summary, weights, words

pytestmark = pytest.mark.usefixtures("ray_cluster")


def test_a_run_that_began_without_the_kernels_goes_on_without_them(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("BLOCKRL_KERNELS", "0")
    for name, iterations in (("unbroken", 2), ("resumed", 1)):
        cli("train", *words("pasf", {"stop.iterations": iterations}), "--out", name)
    monkeypatch.delenv("BLOCKRL_KERNELS")

    result = cli("resume", "resumed", "stop.iterations=2")

    assert result.status == 0 and "bit for bit" not in result.err
    assert weights(tmp_path / "resumed") == weights(tmp_path / "unbroken")


def test_a_run_that_has_lost_its_compiler_says_so(cli, monkeypatch):
    cli("train", *words("pasf", {"stop.iterations": 1}), "--out", "run")
    monkeypatch.setenv("CC", "no-such-compiler")

    result = cli("resume", "run", "stop.iterations=2")

    assert result.status == 0 and "used the C kernels, and here there is no compiler" in result.err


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
