"""W&B offline, and a real MLflow server on loopback."""

import os
import re
import subprocess
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from blockrl.platform.runs.folder import RunFolder
from tests.clusters import end_tree, free_port, wait_for
from tests.runs import assert_as_if_unbroken, summary, words

pytestmark = pytest.mark.usefixtures("ray_cluster")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("mlflow"), free_port()
    options = [
        f"--port={port}",
        "--host=127.0.0.1",
        "--workers=1",
        "--backend-store-uri=sqlite:///db",
    ]
    quiet = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "mlflow", "server", *options],
            cwd=folder,
            env=os.environ | quiet,
            stdout=log,
            stderr=log,
        )

    def answers():
        assert process.poll() is None, (folder / "log").read_text()
        with suppress(OSError):
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/health").status == 200

    try:
        wait_for(answers, "MLflow", pause=0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        end_tree(process.pid)


@pytest.fixture
def mlflow(server, monkeypatch, tmp_path):
    from mlflow import MlflowClient

    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", tmp_path.name)
    for name in ("DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    return MlflowClient(server)


def entries(client, experiment):
    return client.search_runs([client.get_experiment_by_name(experiment).experiment_id])


def test_a_resumed_run_continues_its_entry_in_both(mlflow, cli, tmp_path):
    given = words("pasf", {"stop.iterations": 2, "algo.diagnostics_every": 2})

    first = cli("train", *given, "log=[wandb, mlflow]", "--out", "run")
    second = cli("resume", "run", "stop.iterations=3")

    assert "has not got" not in first.err + second.err and (first.status, second.status) == (0, 0)
    (entry,) = entries(mlflow, tmp_path.name)
    curve = mlflow.get_metric_history(entry.info.run_id, "env_steps")
    assert [(m.step, m.value) for m in curve] == list(
        enumerate(RunFolder(Path("run")).read_progress()["env_steps"], 1)
    )
    assert (entry.info.status, entry.data.params["env.horizon"]) == ("FINISHED", "8")
    assert entry.data.metrics["final/train"] == summary(Path("run"))["score"]["train"]
    assert "diagnostics/policy.gif" in {
        f.path for f in mlflow.list_artifacts(entry.info.run_id, "diagnostics")
    }
    parts = sorted(tmp_path.glob("wandb/offline-run-*"))
    assert [part.name.rpartition("-")[2] for part in parts] == [
        summary(Path("run"))["tracking_id"]
    ] * 2
    logs = [next(part.glob("*.wandb")).read_bytes() for part in parts]
    assert all(
        b"algo.alpha_mmd" in log and b"time/learning_s" in log and b"final/train" in log
        for log in logs
    )
    assert list(parts[0].glob("files/media/images/diagnostics/reconstructions*.png"))


def test_a_tracker_that_is_down_stops_nothing_and_later_catches_up(
    mlflow, server, cli, monkeypatch, tmp_path
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    down = cli("train", *words("ppo", {"stop.iterations": 2}), "log=mlflow", "--out", "run")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)

    up = cli("resume", "run", "stop.iterations=4")

    assert (down.status, up.status) == (0, 0) and "mlflow has not got the whole run" in down.err
    assert_as_if_unbroken("ppo", tmp_path / "run")
    (entry,) = entries(mlflow, tmp_path.name)
    assert [m.step for m in mlflow.get_metric_history(entry.info.run_id, "episodes")] == [
        1,
        2,
        3,
        4,
    ]


def test_each_trial_of_a_sweep_gets_an_entry(mlflow, cli, monkeypatch):
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")

    result = cli(
        "sweep",
        *words("ppo", {"seed": [0, 1]}),
        "log=[mlflow]",
        "sweep.max_concurrent=1",
        "--out",
        "seeds",
    )

    assert result.status == 0, result.err
    found = {e.info.run_name: e.data.params["seed"] for e in entries(mlflow, "seeds")}
    assert found == {"0_seed-0": "0", "1_seed-1": "1"}


def test_a_sweep_shows_which_trials_a_tracker_has_missed(cli, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    given = words("ppo", {"seed": [0], "stop.iterations": 1})

    result = cli("sweep", *given, "log=mlflow", "--out", "seeds")

    assert result.status == 0
    assert re.search(r"warning: trial 0\S*: mlflow has not got the whole run", result.err)


def test_a_missing_extra_or_an_unknown_tracker_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)

    assert "blockrl[wandb]" in cli("train", *words("ppo"), "log=wandb").err
    assert "'wandb' or 'mlflow'" in cli("train", *words("ppo"), "log=[neptune]").err
