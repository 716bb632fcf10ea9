import os
import runpy

import pytest

from tests.clusters import QUIET, STARTUP, Cluster

os.environ.update(QUIET)
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), str(STARTUP)]))
runpy.run_path(str(STARTUP / "sitecustomize.py"))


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
