"""Sweeps on Ray Tune."""

import os
import shutil
import signal
from pathlib import Path

import pandas as pd
import pytest

from blockrl import InputError
from blockrl.algorithms.ppo.trainer import PPOTrainer
from blockrl.platform.cluster import connection
from blockrl.platform.runs.storage import LocalStorage
from blockrl.platform.spec.raw import spec_from_file
from blockrl.platform.spec.resolve import resolve
from blockrl.platform.spec.syntax import read_yaml
from tests.clusters import wait_for
from tests.platform import saboteur
from tests.runs import assert_as_if_unbroken, contents, summary, weights, words

pytestmark = pytest.mark.usefixtures("ray_cluster")
ONE_AT_A_TIME = "sweep.max_concurrent=1"


def finished(sweep):
    folders = [path.parent for path in sweep.glob("*/summary.json")]
    return {folder for folder in folders if summary(folder)["status"] == "finished"}


def stamps(folders):
    return {path: path.stat().st_mtime_ns for f in folders for path in f.rglob("*.json")}


def test_the_best_setting_is_chosen_and_a_failure_stops_no_other_trial(cli, tmp_path):
    Path("flaky.py").write_text(
        "import os, pathlib\n"
        "from tests.envs.dot_world import DotWorld\n"
        "def make(flaky, **kwargs):\n"
        "    with open(pathlib.Path(__file__).with_name('pids'), 'a') as file:\n"
        "        print(os.getpid(), file=file)\n"
        "    broken = flaky and not pathlib.Path(__file__).with_name('mended').exists()\n"
        "    return DotWorld(fault='raises' if broken else None, **kwargs)\n"
    )
    Path("spec.yaml").write_text(
        "algo: {name: pasf, diagnostics_every: 0}\npreset: smoke\n"
        "env: {name: 'flaky:make', horizon: 6}\n"
        "env.domains: {train: [{}, {wall: 60}], validation: [{wall: 9}]}\n"
        "grid: [{env.kwargs.flaky: true}, {env.kwargs.flaky: false, algo.beta: [1, 30]}]\n"
    )

    result = cli("sweep", "spec.yaml", ONE_AT_A_TIME, "--out", "sweep")

    trials = pd.read_csv("sweep/trials.csv")
    assert result.status == 1, result.err
    assert trials["status"].tolist() == ["failed", "finished", "finished"]
    assert "the user's own" in trials["error"][0]
    assert len(set(Path("pids").read_text().split()) - {str(os.getpid())}) == 1
    best = resolve(spec_from_file("sweep/best.yaml", {}))
    assert best.problem.algo.beta == trials["algo.beta"][trials["score.validation"].idxmin()]

    before = stamps(done := finished(tmp_path / "sweep"))
    Path("mended").touch()

    assert cli("resume", "sweep").status == 0
    assert set(pd.read_csv("sweep/trials.csv")["status"]) == {"finished"}
    assert stamps(done) == before
    assert len(read_yaml(Path("sweep/best.yaml"))["grid"]) == 2


@pytest.mark.parametrize(
    "number", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.exhaustive)]
)
def test_a_killed_sweep_finishes_with_no_trial_run_twice(number, cluster, cli, tmp_path):
    out = tmp_path / "sweep"
    command = [
        "sweep",
        *words("ppo", {"seed": list(range(11, -1, -1))}),
        ONE_AT_A_TIME,
        "--out",
        out,
    ]
    env = {**cluster.env, "RAY_ADDRESS": cluster.address}
    sweep = saboteur.start(env, tmp_path / "log", command)
    wait_for(lambda: len(finished(out)) >= 2 or not sweep.is_alive(), "two trials")
    os.kill(sweep.pid, number)
    sweep.join()
    before = stamps(done := finished(out))
    assert 2 <= len(done) < 12, (tmp_path / "log").read_text()
    assert sweep.exitcode == (130 if number == signal.SIGTERM else -number)

    # The trial's actor outlives its driver by a moment, and holds its folder until then.
    wait_for(lambda: "Another process" not in cli("resume", out).err, "the actor to end")

    assert len(finished(out)) == 12
    assert stamps(done) == before
    assert_as_if_unbroken("ppo", out / "11_seed-0")


def test_a_refused_resume_leaves_every_byte_of_every_trial(cli, monkeypatch, tmp_path):
    grid = {"seed": [1, 0], "stop.iterations": 2}
    cli("sweep", *words("ppo", grid), ONE_AT_A_TIME, "--out", first := tmp_path / "first [a]")

    def refused(sweep, *more):
        before = contents(sweep)
        result = cli("resume", sweep, "stop.iterations=4", "sweep.max_concurrent=2", *more)
        assert result.status and contents(sweep) == before
        return result.err

    def refuse(trainer, state):
        raise InputError("The state does not fit.")

    def without(part):
        sweep = shutil.copytree(first, tmp_path / Path(part).name)
        shutil.rmtree(sweep / "1_seed-0" / part)
        return sweep

    assert "has no checkpoint" in refused(without("checkpoint"))
    assert "Every checkpoint" in refused(without("checkpoint/chunks"))
    with monkeypatch.context() as patch:
        patch.setattr(PPOTrainer, "load_state_dict", refuse)
        assert "does not fit" in refused(first)
    assert "the cluster has 0" in refused(first, "resources.gpus_per_learner=1")
    with LocalStorage(first / "1_seed-0").writing():
        assert "Another process is writing" in refused(first)
    with monkeypatch.context() as patch:
        patch.setattr(connection, "connected", lambda _: 1 / 0)
        assert "blockrl resume" not in refused(first)

    assert cli("resume", first, "stop.iterations=4").status == 0
    assert_as_if_unbroken("ppo", first / "1_seed-0")


def test_a_stacks_trials_have_folders_of_their_own_and_one_goes_on_alone(cli, tmp_path):
    grid = {"seed": [1, 2, 0], "stop.iterations": 2, "sweep.stack": 3}

    assert cli("sweep", *words("ppo-rnd", grid), "--out", "sweep").status == 0

    assert len(finished(tmp_path / "sweep")) == 3
    assert len({weights(folder) for folder in finished(tmp_path / "sweep")}) == 3
    inline = ["resources.runners=0", "resources.learners=0"]
    assert cli("resume", "sweep/2_seed-0", "stop.iterations=4", *inline).status == 0
    assert_as_if_unbroken("ppo-rnd", tmp_path / "sweep/2_seed-0")


def test_a_trial_that_fails_leaves_the_rest_of_its_stack_to_finish(cli, tmp_path):
    grid = {"algo.value_weight": [1e300, 0.5], "sweep.stack": 2}

    assert cli("sweep", *words("ppo", grid), "--out", "sweep").status == 1

    trials = pd.read_csv("sweep/trials.csv")
    assert trials["status"].tolist() == ["failed", "finished"] and "Diverged" in trials["error"][0]
    assert_as_if_unbroken("ppo", *finished(tmp_path / "sweep"))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (["pasf", "reach"], "none of these trials can be stacked"),
        (["ppo", "lock", "resources.runners=1"], "none of these trials can be stacked"),
        (["ppo", "lock", "sweep.scheduler=asha"], "ASHA cannot stop one trial"),
    ],
)
def test_a_stack_that_cannot_be_is_refused(given, cause, cli):
    result = cli("sweep", *given, "seed=[0,1]", "sweep.stack=2", "--dry-run")

    assert result.status == 2 and cause in " ".join(result.err.split())


def test_asha_stops_a_lagging_trial_and_a_resume_leaves_it(cli):
    settings = ["env.horizon=2", "stop.iterations=5", "algo.lr=[3e-3, 1e-9]"]
    asha = ["sweep.scheduler=asha", "sweep.grace=2", "sweep.reduction=2", ONE_AT_A_TIME]

    assert cli("sweep", "ppo", "lock", *settings, *asha, "--out", "sweep").status == 0
    assert cli("resume", "sweep").status == 0

    trials = pd.read_csv("sweep/trials.csv")
    assert trials["status"].tolist() == ["finished", "stopped"]
    assert trials["episodes"][0] == 5000 > trials["episodes"][1] > 0


def test_a_sweep_that_can_never_start_fails_at_once_and_leaves_its_name_free(cli, tmp_path):
    result = cli("sweep", "tasid_lock", "resources.gpus_per_learner=1", "--out", "sweep")

    assert result.status == 2
    assert "1 GPU, and the cluster has 0" in result.err
    assert {path.name for path in (tmp_path / "sweep").iterdir()} <= {".lock", "ray.log"}
