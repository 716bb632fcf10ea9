import functools
import gc
import os
import runpy

import pytest

from tests.clusters import QUIET, STARTUP, Cluster

os.environ.update(QUIET)
os.environ.setdefault("TORCH_COMPILE_DISABLE", "1")  # `any_compiler` turns it back on.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), str(STARTUP)]))
runpy.run_path(str(STARTUP / "sitecustomize.py"))


@pytest.fixture(autouse=True)
def _frozen_heap():
    """Spare the product's own collections a walk over every library that tests have loaded."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def cluster():
    """One `ray start --head` on loopback, with two CPUs, for all tests that need a Ray."""
    with Cluster() as running:
        running.start_head()
        yield running


@pytest.fixture(scope="session")
def ray_cluster(cluster):
    """This process, connected to the shared cluster."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("HOME", "RAY_AUTH_MODE", "RAY_AUTH_TOKEN"):
            patch.setenv(name, cluster.env[name])
        import ray

        ray.init(cluster.address, log_to_driver=False)
        yield cluster
        ray.shutdown()


@pytest.fixture(params=["traced", pytest.param("compiled", marks=pytest.mark.exhaustive)])
def any_compiler(request, monkeypatch):
    """Let updates be compiled. By default, the graph that the compiler is given stands in."""
    import torch

    from blockrl.algorithms.core.updates import compiler

    @functools.cache
    def trial_by_trial(code):
        # Torch's eager kernels round by the size of a stack, and its compiled ones do not.
        trials = lambda inputs: zip(*(x.split(1) for x in inputs), strict=True)  # noqa: E731
        return lambda inputs: [torch.cat([code(trial)[0] for trial in trials(inputs)])]

    def traced(body):
        return trial_by_trial(compiler.traced(body)) if body.stacked else compiler.traced(body)

    monkeypatch.delenv("TORCH_COMPILE_DISABLE")
    if request.param == "traced":
        monkeypatch.setattr(compiler, "compiled", traced)
        monkeypatch.setattr(compiler, "has_compiler", lambda: True)
