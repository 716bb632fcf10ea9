"""`blockrl check --gpu`, rehearsed on the CPU."""

import os
import re
import subprocess
import sys
from importlib import metadata

import pytest
import torch
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from blockrl.algorithms.tasid.trainer import TASIDTrainer
from blockrl.platform.checks.gpu import findings, trials
from tests.clusters import ROOT
from tests.runs import METHODS


def modules_of_a_bare_machine():
    """Return the modules of torch, of the wheels that the script gathers, and of what they need."""
    script = (ROOT / "scripts/gather-wheels").read_text()
    listed = re.search(r"packages=\((.*?)\)", script, re.DOTALL)[1].split()
    waiting, found = [Requirement(name) for name in ("torch", *listed)], set()
    while waiting:
        wanted = waiting.pop()
        found.add(canonicalize_name(wanted.name))
        for needed in map(Requirement, metadata.requires(wanted.name) or ()):
            extras = wanted.extras or [""]
            if not needed.marker or any(needed.marker.evaluate({"extra": e}) for e in extras):
                waiting.append(needed)
    return {
        module
        for module, packages in metadata.packages_distributions().items()
        if found & set(map(canonicalize_name, packages))
    }


def check_without(modules, folder, *methods):
    (folder / "sitecustomize.py").write_text(
        f"import sys\nsys.modules.update(dict.fromkeys({sorted(modules)}))"
    )
    env = {**os.environ, "PYTHONPATH": f"{ROOT}:{folder}"}
    command = [sys.executable, "-m", "blockrl", "check", "--gpu", "--rehearse", *methods]
    return subprocess.run(command, env=env, capture_output=True, text=True)


@pytest.mark.parametrize("algo", METHODS)
def test_every_method_resumes_with_replayed_updates(algo):
    assert trials.resume(algo, "cpu").level == "ok"


def test_a_device_that_computes_otherwise_is_an_error(monkeypatch):
    runs, losses = iter([1.0, 1.2]), trials._losses

    def skewed(run):
        factor = next(runs)
        return {name: factor * value for name, value in losses(run).items()}

    monkeypatch.setattr(trials, "_losses", skewed)

    assert trials.compare_losses("tasid", "cpu").level == "error"


def test_a_learner_that_forgets_its_state_is_an_error(monkeypatch):
    monkeypatch.setattr(TASIDTrainer, "load_state_dict", lambda *_: None)

    assert findings._attempt(trials.resume, "tasid", "cpu").level == "error"


def crash(*_):
    os._exit(1)


def test_a_crash_ends_one_part_and_not_the_check():
    (found,) = findings._apart([("tasid", crash)] * 2, "cpu")

    assert (found.level, found.text) == ("error", "tasid: crash crashed its process.")


@pytest.mark.parametrize(
    "algo", ["pasf", pytest.param("pasf-grounded", marks=pytest.mark.exhaustive)]
)
def test_it_needs_no_more_than_a_bare_machine_has(algo, tmp_path):
    absent = metadata.packages_distributions().keys() - modules_of_a_bare_machine() - {"blockrl"}

    result = check_without(absent, tmp_path, algo)

    assert result.returncode == 0, result.stdout + result.stderr
    assert all(words in result.stdout for words in ("of the CPU's", "with graphs", "a second,"))


def needs_a_missing_package(*_):
    import no_such_package  # noqa: F401


def test_a_method_that_could_not_run_fails_the_check():
    found = findings._attempt(needs_a_missing_package, "tasid", "cpu")

    assert (found.level, found.text) == ("error", "no_such_package is not installed.")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs torch to find no GPU")
def test_without_a_gpu_it_says_so_and_fails(cli):
    result = cli("check", "--gpu")

    assert result.status == 2 and "GPU: torch" in result.out
