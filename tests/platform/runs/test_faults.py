"""Nothing is lost. Each fault is tried on one method; `-m exhaustive` tries it on the others."""

import itertools
import os
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

from blockrl import InputError
from blockrl.algorithms.core.plain import RolloutWorker
from blockrl.platform.cluster import connection
from blockrl.platform.runs.folder import RunFolder
from blockrl.platform.runs.storage import LocalStorage
from blockrl.platform.train import saving
from blockrl.platform.train.training import Training
from tests.clusters import ROOT, Cluster, end_tree, wait_for
from tests.platform import saboteur
from tests.runs import (
    METHODS,
    assert_as_if_unbroken,
    contents,
    small_spec,
    summary,
    unbroken,
    weights,
    words,
)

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
@pytest.mark.parametrize(
    "fault",
    [
        pytest.param("sigterm to all", marks=pytest.mark.exhaustive),
        "sigterm to all, with episodes in hand",
    ],
)
def test_sigterm_to_every_process_keeps_a_checkpoint(fault, learners, cli, tmp_path):
    out = tmp_path / "run"
    actors = {"resources.runners": 1, "resources.learners": learners, "checkpoint.every": "null"}
    command = ["train", *words("pasf", actors), "--out", out]

    # With the garbage collector as users have it: it decides which of Ray's objects still live.
    with Cluster(PYTHONPATH=str(ROOT)) as private:
        stopped = saboteur.run(private.env, tmp_path / "log", command, fault)

    assert stopped.status == 130 and "blockrl resume" in stopped.output, stopped.output
    assert summary(out)["status"] == "interrupted" and summary(out)["iterations"] >= 1
    resumed = cli("resume", out, "resources.runners=0", "resources.learners=0")
    assert "Continuing after iteration" in resumed.err
    assert_as_if_unbroken("pasf", out)


def test_a_run_with_no_actors_saves_its_iteration_though_sigterm_has_ended_ray(tmp_path):
    inline = {"resources.runners": 0, "resources.learners": 0, "checkpoint.every": 100}
    command = ["train", *words("ppo", inline), "--out", tmp_path / "run"]

    with Cluster() as private:
        stopped = saboteur.run(
            private.env, tmp_path / "log", command, "sigterm to all, the node first"
        )

    assert stopped.status == 130, stopped.output
    assert [file.name for file in tmp_path.glob("run/checkpoint/*.json")] == ["000000003.json"]


@pytest.mark.parametrize(
    ("cost", "saved"), [(0.0, [1, 2, 3, 4, 5, 6]), (0.5, [1, 4]), (100.0, [1])]
)
def test_saving_takes_a_twentieth_of_the_time(cost, saved, cli, monkeypatch):
    """An iteration takes 4 s by this clock. So after a save of 0.5 s, the third one is due."""
    clock, found, save = SimpleNamespace(now=0.0), [], saving.save_checkpoint

    def slow_save(run, learners, iteration, *rest):
        clock.now += cost
        found.append(iteration)
        save(run, learners, iteration, *rest)

    def tick(algorithm):
        clock.now += 4

    monkeypatch.setattr(saving, "time", SimpleNamespace(monotonic=lambda: clock.now, time=float))
    monkeypatch.setattr(saving, "save_checkpoint", slow_save)
    before_iterations(monkeypatch, dict.fromkeys(range(6), tick))
    settings = {"checkpoint.every": "null", "stop.iterations": 6}

    assert cli("train", *words("ppo", settings), "--out", "run").status == 0
    assert found == sorted({*saved, 6})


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


def no_ray(monkeypatch):
    def fail(problems):
        raise RuntimeError("Ray did not start.")

    monkeypatch.setattr(connection, "connected", fail)


def refusing_env(monkeypatch):
    def refuse(*arguments):
        print("The arm is parked.")
        raise InputError("The arm is switched off.")

    monkeypatch.setattr(RolloutWorker, "__call__", refuse)


@pytest.mark.parametrize("status", ["finished", "interrupted"])
def test_a_refused_resume_leaves_every_byte(status, cli, monkeypatch, tmp_path):
    cli("train", *words("ppo"), "--out", first := tmp_path / "first")
    if status == "interrupted":  # With a row and a damaged checkpoint that a resume would drop.
        RunFolder(first).update_summary(status)
        (first / "checkpoint/000000004.json").write_text("{")
    refusals = {
        "Every checkpoint": lambda run, _: shutil.rmtree(run / "checkpoint/chunks"),
        "has no checkpoint": lambda run, _: shutil.rmtree(run / "checkpoint"),
        "Ray did not start": lambda _, patch: no_ray(patch),
        "switched off": lambda _, patch: refusing_env(patch),
        "Lower resources.runners": lambda *_: None,
    }
    for cause, arrange in refusals.items():
        run = shutil.copytree(first, tmp_path / cause)
        with monkeypatch.context() as patch:
            arrange(run, patch)
            before, runners = contents(run), 40 if "runners" in cause else 0

            result = cli("resume", run, "stop.iterations=5", f"resources.runners={runners}")

        assert result.status and cause in result.err and "To go on" not in result.err
        assert contents(run) == before


def test_no_resume_is_advised_without_a_checkpoint(cli, monkeypatch, tmp_path):
    def crash(algorithm):
        raise KeyError("the arm")

    with monkeypatch.context() as patch:
        no_ray(patch)
        unstarted = cli("train", *words("ppo"), "--out", "run")
    before_iterations(monkeypatch, {0: crash, 1: crash})
    at_once = cli("train", *words("ppo"), "--out", "run")
    later = cli("resume", "run")

    assert "Ray did not start" in unstarted.err and "the arm" in at_once.err
    assert "blockrl resume" not in unstarted.err + at_once.err
    assert "blockrl resume" in later.err and "1 failed" in cli("status", "run").out


def test_a_damaged_log_summary_or_policy_costs_no_checkpoint(cli, tmp_path):
    cli("train", *words("ppo", {"stop.iterations": 3}), "--out", run := tmp_path / "run")
    rows = (run / "progress.csv").read_text().splitlines()
    (run / "progress.csv").write_text("\n".join([rows[0], f"?{rows[1]}", *rows[2:], ""]))
    before = weights(run)
    shutil.rmtree(run / "policy")

    assert cli("resume", run).status == 0 and weights(run) == before
    (run / "summary.json").write_text("{")
    assert cli("resume", run, "stop.iterations=4").status == 0
    assert weights(run) == unbroken("ppo")[0]
    assert RunFolder(run).read_progress()["iteration"].tolist() == [2, 3, 4]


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
