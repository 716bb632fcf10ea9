"""A run's checkpoints and policy as files: damaged, shared, and read while they are replaced."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from blockrl import InputError
from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem
from blockrl.platform.checks import conformance
from blockrl.platform.policies import origin
from blockrl.platform.runs import policy_files
from blockrl.platform.runs.checkpoints import Reader, save_checkpoint
from blockrl.platform.runs.storage import LocalStorage
from tests.clusters import ROOT
from tests.runs import contents, small_spec

FRAMES = np.arange(100_000)


def save(run, iteration, state=None):
    """Save a state whose buffer every checkpoint shares, through a learner with no Ray."""
    state = state or {"buffer": FRAMES, "weights": np.full(3, iteration)}
    trainer = SimpleNamespace(state_dict=lambda: state)
    learner = SimpleNamespace(trainer=trainer)
    learners = SimpleNamespace(first=lambda method, *arguments: method(learner, *arguments))
    save_checkpoint(run, learners, iteration, {"progress": {"iteration": iteration}}, keep=2)


def flip(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize("saves", [2, 3])
@pytest.mark.parametrize("harm", [flip, lambda file: file.unlink(), lambda f: f.write_text("")])
def test_no_single_file_costs_both_checkpoints(harm, saves, tmp_path):
    for iteration in range(saves):
        save(tmp_path, iteration)
    files, reached = contents(tmp_path), []

    for file, data in files.items():
        harm(file)
        state, driver = Reader(LocalStorage(tmp_path)).state()
        file.write_bytes(data)

        reached.append(iteration := driver["progress"]["iteration"])
        assert np.array_equal(state["buffer"], FRAMES) and (state["weights"] == iteration).all()
    # Two manifests, their two small chunks, and the frames twice. Two files are the newest's own.
    assert sorted(reached) == [saves - 2] * 2 + [saves - 1] * 4


def test_a_reader_follows_a_trainer_that_replaces_both_checkpoints(tmp_path):
    save(tmp_path, 1)
    saves, warnings = [2, 3], []

    class Live(LocalStorage):
        def get(self, name):
            while saves and "chunks" in name:
                save(tmp_path, saves.pop(0))
            return super().get(name)

    state, _ = Reader(Live(tmp_path), warnings.append).state()

    assert state["weights"].tolist() == [3, 3, 3] and not warnings


def test_a_later_releases_checkpoint_is_not_taken_for_damaged(tmp_path):
    save(tmp_path, 1)
    (tmp_path / "checkpoint/000000002.json").write_text(json.dumps({"format": 99}))

    with pytest.raises(InputError, match="newer blockrl"):
        Reader(LocalStorage(tmp_path)).verify()


def test_a_policy_is_read_whole_though_the_trainer_replaces_it_meanwhile(monkeypatch, tmp_path):
    old, new = (
        PlainRun(small_spec("ppo", {"algo.hidden": hidden}).problem).workers.snapshot()
        for hidden in (4, 6)
    )
    policy_files.save_policy(tmp_path, "ppo", old)
    read_json, waiting = policy_files.read_json, [new]

    def then_the_trainer_saves(path):
        found = read_json(path)
        while waiting:
            policy_files.save_policy(tmp_path, "ppo", waiting.pop())
        return found

    monkeypatch.setattr(policy_files, "read_json", then_the_trainer_saves)

    assert policy_files.read_policy(tmp_path).description == new.description


def problem(name, seed=0, **algo):
    return resolve_problem({"name": name, **algo}, conformance.DOTS, preset="smoke", seed=seed)


def stored(run, name):
    trainer = PlainRun(problem(name)).trainer
    policy_files.save_policy(run / "policy", name, trainer.snapshot())
    save(run, 1, trainer.state_dict() | {"buffer": FRAMES})
    return trainer


def test_a_run_starts_from_all_networks_whatever_has_become_of_the_frames(tmp_path):
    old, new = stored(tmp_path, "pasf"), PlainRun(problem("pasf", seed=1)).trainer
    (frames,) = (f for f in tmp_path.glob("checkpoint/*/*") if f.read_bytes() == FRAMES.tobytes())
    flip(frames)

    new.adopt(origin.read_origin(str(tmp_path)).state)

    for network in (lambda t: t.controller.sac, lambda t: t.representation.vae):
        torch.testing.assert_close(network(new).state_dict(), network(old).state_dict())


def test_a_run_that_cannot_be_taken_whole_is_refused_and_its_policy_can_be_taken(tmp_path):
    stored(tmp_path, "dbc")
    origin.check_origin(str(tmp_path), problem("dbc"))

    with pytest.raises(InputError, match=r"do not fit \w+\.models.*/policy"):
        origin.check_origin(str(tmp_path), problem("misa"))
    shutil.rmtree(tmp_path / "checkpoint/chunks")
    with pytest.raises(InputError, match=r"Every checkpoint.*/policy"):
        origin.check_origin(str(tmp_path), problem("dbc"))

    notices = []
    origin.check_origin(str(tmp_path / "policy"), problem("misa"))
    assert origin.read_origin(str(tmp_path / "policy"), notices.append).state.keys() == {"policy"}
    assert "its policy is all" in notices[0]


def test_asking_whether_a_run_is_live_touches_no_file(tmp_path):
    storage = LocalStorage(tmp_path)
    with storage.writing():
        assert storage.is_locked()
    before = (tmp_path / ".lock").stat()

    assert not storage.is_locked()
    assert (tmp_path / ".lock").stat().st_ctime_ns == before.st_ctime_ns


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ("self.last = object()", r"Imitator\.last holds a object"),
        (
            "self._seen = getattr(self, '_seen', 0) + 1; self.rounds += 9 * (self._seen > 2)",
            "A resumed run leaves",
        ),
    ],
)
def test_check_method_finds_state_that_is_lost_or_matters_late(change, fault, tmp_path):
    source = (ROOT / "tests/platform/replayer.py").read_text()
    name = f"forgetful{len(change)}"
    (tmp_path / f"{name}.py").write_text(source.replace("rounds += 1", f"rounds += 1; {change}"))

    with pytest.raises(AssertionError, match=fault):
        conformance.check_method({"name": f"{name}:METHOD"}, conformance.LOCK)
