"""Nothing is lost. Each fault is tried on one method; `-m exhaustive` tries it on the others."""

import itertools
import os
import shutil
import signal
from pathlib import Path

import psutil
import pytest
import torch

from blockrl.platform.runs.folder import RunFolder
from blockrl.platform.runs.storage import LocalStorage
from blockrl.platform.training import Training
from tests.clusters import ROOT, Cluster, end_tree, wait_for
from tests.platform import saboteur
from tests.runs import METHODS, assert_as_if_unbroken, small_spec, summary, weights, words

pytestmark = pytest.mark.usefixtures("ray_cluster")
_TURNS = itertools.cycle(METHODS)


def spread(*faults, name="fault"):
    """Pair each fault with every method, and keep one pair a fault for the default run."""
    cases = []
    for fault, chosen in zip(faults, _TURNS, strict=False):
        for algo in METHODS:
            marks = () if algo == chosen else pytest.mark.exhaustive
            cases.append(pytest.param(algo, fault, marks=marks, id=f"{algo}-{fault}"))
    return pytest.mark.parametrize(("algo", name), cases)


def before_iterations(monkeypatch, acts):
    """Call `acts[n](algorithm)` once, when n iterations are over."""
    step = Training._step

    def sabotaged(self, algorithm):
        if act := acts.pop(algorithm.workers.progress.iteration, None):
            act(algorithm)
        return step(self, algorithm)

    monkeypatch.setattr(Training, "_step", sabotaged)


def on_cluster(cluster):
    return {**cluster.env, "RAY_ADDRESS": cluster.address}


@spread(
    "kill before the first checkpoint",
    "kill between a row and its checkpoint",
    "kill inside a checkpoint",
    "kill inside the policy",
)
def test_a_killed_run_resumes_to_the_same_bytes(algo, fault, cluster, cli, tmp_path):
    out = tmp_path / "run"
    command = ["train", *words(algo), "--out", out]

    killed = saboteur.run(on_cluster(cluster), tmp_path / "log", command, fault)

    assert killed.status == -signal.SIGKILL, killed.output
    assert cli("resume", out).status == 0
    assert_as_if_unbroken(algo, out)


@spread("ctrl-c", "sigterm")
def test_a_signal_saves_and_prints_how_to_resume(algo, fault, cluster, cli, tmp_path):
    out = tmp_path / "a run"
    command = ["train", *words(algo, {"checkpoint.every": 100}), "--out", out]

    stopped = saboteur.run(on_cluster(cluster), tmp_path / "log", command, fault)

    assert stopped.status == 130, stopped.output
    assert f"blockrl resume '{out}'" in stopped.output
    assert summary(out)["status"] == "interrupted"
    assert "Continuing after iteration 2" in cli("resume", out).err
    assert_as_if_unbroken(algo, out)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("fault", ["ctrl-c", "kill, with agents that linger"])
def test_a_private_ray_ends_with_its_driver(fault, tmp_path):
    command = ["train", *words("tasid", {"resources.runners": 1}), "--out", tmp_path / "run"]

    with Cluster() as private:
        stopped = saboteur.run(private.env, tmp_path / "log", command, fault)

        family = [int(pid) for pid in (tmp_path / "family").read_text().split()]
        try:
            assert stopped.status in (130, -signal.SIGKILL) and len(family) > 4, stopped.output
            wait_for(lambda: all(map(is_gone, family)), "Ray's processes to end", seconds=60)
        finally:
            for pid in itertools.filterfalse(is_gone, family):
                end_tree(pid)


@pytest.mark.parametrize("learners", [1, pytest.param(0, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("fault", ["sigterm to all", "sigterm to all, with episodes in hand"])
def test_sigterm_to_every_process_keeps_what_no_checkpoint_held(fault, learners, cli, tmp_path):
    out = tmp_path / "run"
    actors = {"resources.runners": 1, "resources.learners": learners, "checkpoint.every": 100}
    command = ["train", *words("pasf", actors), "--out", out]

    # With the garbage collector as users have it: it decides which of Ray's objects still live.
    with Cluster(PYTHONPATH=str(ROOT)) as private:
        stopped = saboteur.run(private.env, tmp_path / "log", command, fault)

    assert stopped.status == 130 and "blockrl resume" in stopped.output, stopped.output
    assert summary(out)["status"] == "interrupted" and summary(out)["iterations"] >= 1
    resumed = cli("resume", out, "resources.runners=0", "resources.learners=0")
    assert "Continuing after iteration" in resumed.err
    assert_as_if_unbroken("pasf", out)


@spread("a runner, then the learner")
def test_killed_actors_change_nothing(algo, fault, cli, monkeypatch, tmp_path):
    def kill_runner(algorithm):
        group = algorithm.env_runner_group
        (pid,) = group.foreach_env_runner(lambda _: os.getpid(), local_env_runner=False)
        os.kill(pid, signal.SIGKILL)

    def kill_learner(algorithm):
        (pid,) = algorithm.learner_group.foreach_learner(lambda _: os.getpid())
        os.kill(pid.get(), signal.SIGKILL)

    acts = {1: kill_runner, 3: kill_learner}
    before_iterations(monkeypatch, acts)
    remote = {"resources.runners": 1, "resources.learners": 1, "checkpoint.every": 2}

    result = cli("train", *words(algo, remote), "--out", tmp_path / "run")

    assert (result.status, acts) == (0, {}), result.err
    assert "A learner died" in result.err
    assert_as_if_unbroken(algo, tmp_path / "run")


@spread("full disk", "nan")
def test_a_failure_names_its_cause_and_keeps_the_checkpoint(
    algo, fault, cli, monkeypatch, tmp_path
):
    out = tmp_path / "run"

    def fill_disk(algorithm):
        (out / "checkpoint" / ".000000003.json.part").symlink_to("/dev/full")

    def poison(algorithm):
        plain = (trainer := algorithm.learner_group._learner.trainer).call

        def poisoned(key, call):
            if call.name != "snapshot":
                for tensor in trainer.policy.state_dict().values():
                    if tensor.is_floating_point():
                        tensor.fill_(torch.nan)
            return plain(key, call)

        trainer.call = poisoned

    act, cause = (fill_disk, "no space left") if fault == "full disk" else (poison, "nan")
    before_iterations(monkeypatch, {2: act})

    result = cli("train", *words(algo), "--out", out)

    assert result.status == 1
    assert "Traceback" not in result.err, result.err
    assert cause in result.err.lower().rpartition("error:")[2]
    assert cause in summary(out)["error"].lower()
    assert "Continuing after iteration 2" in cli("resume", out).err
    assert_as_if_unbroken(algo, out)


@spread("chunk", "manifest", name="part")
def test_a_moved_run_with_a_damaged_checkpoint_is_extended(algo, part, cli, tmp_path):
    assert cli("train", *words(algo, {"stop.iterations": 3}), "--out", "first").status == 0
    out = Path(shutil.move("first", tmp_path / "moved"))
    older, newest = sorted((out / "checkpoint").glob("*.json"))
    own = [c for c in (out / "checkpoint/chunks").iterdir() if c.name not in older.read_text()]
    target = newest if part == "manifest" else own[0]
    data = bytearray(target.read_bytes())
    data[len(data) // 2] ^= 1
    target.write_bytes(data)

    result = cli("resume", out, "stop.iterations=4")

    assert "000000003.json is damaged" in result.err
    assert "Continuing after iteration 2" in result.err
    assert_as_if_unbroken(algo, out)


@pytest.mark.parametrize("stop", ["stop.iterations=2", "stop.episodes=1"])
def test_a_stop_that_a_finished_run_has_passed_leaves_its_spec_alone(stop, cli, tmp_path):
    out = tmp_path / "run"
    cli("train", *words("ppo"), "--out", out)
    before = (out / "spec.yaml").read_bytes()

    result = cli("resume", out, stop)

    assert result.status == 0 and "A larger stop extends it" in result.err
    assert (out / "spec.yaml").read_bytes() == before


def test_with_no_sound_checkpoint_nothing_is_overwritten(cli, tmp_path):
    out = tmp_path / "run"
    cli("train", *words("ppo"), "--out", out)
    files = [out / name for name in ("progress.csv", "spec.yaml", "summary.json")]
    before = weights(out), [file.read_bytes() for file in files]
    shutil.rmtree(out / "checkpoint" / "chunks")

    result = cli("resume", out, "stop.iterations=5")

    assert result.status == 2
    assert "Every checkpoint" in result.err
    assert (weights(out), [file.read_bytes() for file in files]) == before


def test_a_run_resumes_without_its_gpu(cli, tmp_path):
    gone = {"resources.gpus_per_learner": 1, "resources.learners": 1, "resources.runners": 64}
    RunFolder(tmp_path / "run").create(small_spec("ppo", gone))

    result = cli("resume", "run")

    assert "do not fit this cluster" in result.err
    assert_as_if_unbroken("ppo", tmp_path / "run")


def test_two_processes_cannot_write_one_run(cluster, tmp_path):
    RunFolder(tmp_path / "run").create(small_spec("tasid"))

    with LocalStorage(tmp_path / "run").writing():
        second = saboteur.run(on_cluster(cluster), tmp_path / "log", ["resume", "run"])

    assert second.status == 2
    assert "Another process is writing" in second.output
