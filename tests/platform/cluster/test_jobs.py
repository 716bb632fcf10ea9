"""`ray job submit` against clusters from `ray start`."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.clusters import ROOT, Cluster
from tests.platform import saboteur
from tests.runs import assert_as_if_unbroken, small, summary

BLOCKRL = [sys.executable, "-m", "blockrl"]


@pytest.mark.parametrize("algo", [pytest.param("tasid", marks=pytest.mark.exhaustive), "pasf"])
def test_a_job_trains_and_its_run_outlives_the_working_directory(algo, cluster):
    env, settings = small(algo)
    overrides = [f"{key}={json.dumps(value)}" for key, value in settings.items()]

    job = cluster.submit(*BLOCKRL, "train", algo, env, *overrides, "--out", f"runs/{algo}")

    assert job.returncode == 0, job.stdout
    assert "100%  iteration 4" in job.stdout
    assert_as_if_unbroken(algo, cluster.home / "runs" / algo)


def test_a_users_files_are_kept_with_a_jobs_run(cluster, tmp_path):
    project = shutil.copytree(ROOT / "examples" / "discrete_target", tmp_path / "project")
    command = [
        "train",
        "spec.yaml",
        "preset=smoke",
        "resources.runners=1",
        "--out",
        tmp_path / "run",
    ]

    job = cluster.submit(*BLOCKRL, *command, working_dir=project)

    assert job.returncode == 0, job.stdout
    assert "working_dir_files" not in (tmp_path / "run" / "spec.yaml").read_text()
    assert {"lake.csv", "icy_lake.py"} <= {p.name for p in (tmp_path / "run/inputs").rglob("*")}


@pytest.mark.exhaustive
def test_on_two_nodes_the_learner_goes_to_the_accelerator_and_runners_to_the_other(tmp_path):
    isolated = ["unshare", "--net", "--mount"]
    if not shutil.which("ip") or subprocess.run([*isolated, "true"], check=False).returncode:
        pytest.skip("needs iproute2, and the right to make namespaces")
    script = [sys.executable, "-m", "tests.platform.two_nodes", tmp_path]

    subprocess.run([*isolated, *script], cwd=ROOT, check=True, timeout=900)

    found = json.loads((tmp_path / "found.json").read_text())
    assert found["unshared"]["returncode"] != 0
    assert "127.0.0.3 do not share" in found["unshared"]["stdout"]
    assert found["shared"]["returncode"] == 0, found["shared"]["stdout"]
    assert summary(tmp_path / "sweep" / "0")["status"] == "finished"
    learner = "_WrappedExecutable"  # RLlib starts learners through Ray Train, which wraps them.
    assert [node for name, node in found["actors"] if learner in name] == ["127.0.0.2"]
    assert [node for name, node in found["actors"] if "Runner" in name] == ["127.0.0.3"] * 2


@pytest.mark.parametrize("address", ["ray://127.0.0.1:10001", "http://127.0.0.1:8265"])
def test_an_address_that_cannot_run_a_driver_is_refused_with_the_way_that_can(address, tmp_path):
    with Cluster() as scratch:
        env = {**scratch.env, "RAY_ADDRESS": address}
        result = saboteur.run(env, tmp_path / "log", ["train", "tasid", "lock", "--out", "run"])

    assert result.status == 2 and "ray job submit" in result.output, result.output
    assert "resume" not in result.output and not (tmp_path / "run").exists()
