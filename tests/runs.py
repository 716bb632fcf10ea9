"""Small runs of every method, and what an unbroken one comes to."""

from functools import cache

import safetensors.numpy
import torch

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.registry.methods import ALGORITHMS
from blockrl.platform.checks.conformance import DOT_POSITIONS
from blockrl.platform.runs.folder import RunFolder
from blockrl.platform.spec.raw import spec_from_names
from blockrl.platform.spec.resolve import resolve

METHODS = list(ALGORITHMS)


def small(algo):
    """Return the environment and the overrides of a run of at least four quick iterations."""
    common = {"preset": "smoke", "checkpoint.every": 1, "resources.gpus_per_learner": 0}
    if ALGORITHMS[algo].settings().kind == "goal":
        domains = {"env.domains.validation": ["validation/0"], "env.domains.test": ["test/0"]}
        quick = {"env.horizon": 8, "algo.diagnostics_every": 0, "stop.iterations": 4}
        return "reach", common | domains | quick
    if ALGORITHMS[algo].settings().kind == "state_goal":
        return DOT_POSITIONS["name"], common | {"env.horizon": 8, "stop.iterations": 4}
    return "lock", common | {"env.horizon": 4, "stop.iterations": 4}


def small_spec(algo, overrides=None):
    env, settings = small(algo)
    return resolve(spec_from_names(algo, env, settings | (overrides or {})))


def words(algo, overrides=None):
    """Return a small run's arguments for the command line."""
    env, settings = small(algo)
    return [algo, env, *(f"{k}={v}" for k, v in (settings | (overrides or {})).items())]


@cache
def unbroken(algo):
    """Return the bytes of the weights, and the score, that a plain loop reaches."""
    torch.set_num_threads(1)
    run = PlainRun(small_spec(algo).problem)
    score = run.finish()
    return safetensors.numpy.save(run.workers.snapshot().weights), score


def weights(folder):
    return (folder / "policy" / "weights.safetensors").read_bytes()


def contents(folder):
    """Return the bytes of every file below a folder."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def summary(folder):
    return RunFolder(folder).read_summary()


def assert_as_if_unbroken(algo, folder):
    expected_weights, expected_score = unbroken(algo)
    assert summary(folder)["status"] == "finished"
    assert weights(folder) == expected_weights
    assert summary(folder)["score"] == expected_score
    assert RunFolder(folder).read_progress()["iteration"].tolist() == [1, 2, 3, 4]
