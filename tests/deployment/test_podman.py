"""The image under podman: as a user without an account, with Docker's 64 MB of shared memory."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.clusters import wait_for
from tests.programs import program
from tests.runs import summary, words

pytestmark = pytest.mark.deployment
USER = 4321
# Without this file, Ray asks the network which cloud it is in.
NO_CLOUD = ["sh", "-c", 'echo {} > ~/ray_bootstrap_config.yaml && exec "$@"', "sh"]


def podman(*arguments):
    folder = Path(os.environ["REHEARSAL"])
    stores = ["--root", folder / "storage", "--runroot", folder / "state"]
    plain = ["--cgroup-manager=cgroupfs", "--events-backend=none", "--runtime=runc"]
    command = [program("podman"), *stores, *plain, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=900)


@pytest.fixture
def run(tmp_path):
    """Start a container whose /runs is `tmp_path`."""
    tmp_path.chmod(0o777)

    def start(*command, options=("--rm", f"--user={USER}")):
        sealed = ["--network=none", "--pull=never", "--passwd=false"]
        small = ["--shm-size=64m", "--ulimit=host", f"--volume={tmp_path}:/runs"]
        return podman("run", *sealed, *small, *options, "localhost/blockrl", *command)

    return start


def test_another_user_trains_and_reports(run, tmp_path):
    actors = ["resources.runners=1", "resources.learners=1"]

    trained = run(*NO_CLOUD, "blockrl", "train", "pasf", "reach", "preset=smoke", *actors)
    reported = run("report", ".")

    assert (trained.returncode, reported.returncode) == (0, 0), trained.stderr + reported.stderr
    (file,) = tmp_path.glob("*/summary.json")
    assert summary(file.parent)["status"] == "finished"
    assert file.stat().st_uid == (tmp_path / "report.html").stat().st_uid == USER


def test_the_check_of_the_gpu_needs_nothing_that_the_image_lacks(run):
    compiler = run("sh", "-c", "command -v g++")
    checked = run(*NO_CLOUD, "blockrl", "check", "--gpu", "--rehearse", "--ray")

    assert compiler.stdout
    assert checked.returncode == 0, checked.stdout
    assert "EGL: it renders" in checked.stdout and "Ray: a learner actor" in checked.stdout


def test_a_stop_saves_within_the_runtimes_ten_seconds_and_a_new_container_resumes(run, tmp_path):
    endless = {"stop.iterations": 10**6, "stop.episodes": 10**9, "checkpoint.every": 10**6}
    train = ["blockrl", "train", *words("ppo", endless | {"resources.runners": 1}), "--out=run"]
    container = run(*NO_CLOUD, *train, options=["--detach", f"--user={USER}"]).stdout.strip()
    progress = tmp_path / "run/progress.csv"
    wait_for(lambda: progress.exists() and progress.read_text().count("\n") > 2, "training")

    podman("stop", container)

    status, log = podman("wait", container).stdout, podman("logs", container).stderr
    podman("rm", container)
    done = summary(tmp_path / "run")["iterations"]
    assert (status, done) == ("130\n", progress.read_text().count("\n") - 1), log
    resumed = run(*NO_CLOUD, "blockrl", "resume", "run", f"stop.iterations={done + 1}")
    assert resumed.returncode == 0 and f"Continuing after iteration {done}" in resumed.stderr


def test_as_a_clusters_node_it_answers_kuberays_probe_and_takes_a_job(run):
    script = """
        export RAY_AUTH_TOKEN=$(python -c "import secrets; print(secrets.token_hex())")
        export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
        ray start --head --node-ip-address=127.0.0.1 &&
            wget -qO- --retry-connrefused 127.0.0.1:52365/api/local_raylet_healthz &&
            ray job submit --address=http://127.0.0.1:8265 -- blockrl list
    """

    result = run(*NO_CLOUD, "bash", "--login", "-c", script, options=["--rm"])

    assert result.returncode == 0 and "pasf-grounded" in result.stdout, result.stderr
