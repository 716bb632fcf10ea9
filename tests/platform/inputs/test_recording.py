"""`record` writes the steps that happened, and leaves a readable dataset however it ends."""

import fcntl
import signal
import sys
from contextlib import suppress
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from blockrl.envs.datasets.logs import open_dataset
from blockrl.envs.datasets.minari import MinariWriter
from tests.envs.dot_world import DotWorld

DOTS = "tests.envs.dot_world:DotWorld"
SPACES = (Box(0, 99, (1,)), Box(-1, 1, (1,)))


class Counter(gymnasium.Env):
    """Counts to 3, in one array that it returns at every step."""

    observation_space, action_space = Box(0, 3, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.count = np.zeros(1, np.float32)
        return self.count, {}

    def step(self, action):
        self.count += 1
        return self.count, float(self.count[0] == 3), bool(self.count[0] == 3), False, {}


def test_an_array_that_the_environment_reuses_is_copied(cli):
    rows = [f"s{at},{action},s{at + 1},{int(at == 2)}" for at in range(3) for action in (0, 1)]
    Path("table.csv").write_text("\n".join(["state,action,next_state,reward", *rows]))
    task = [
        "ppo",
        f"{__name__}:Counter",
        "env.simulator=table.csv",
        "env.start=s0",
        "env.horizon=5",
    ]

    assert cli("record", *task, "--episodes", 1, "--out", "play").status == 0
    assert minari.MinariDataset("play/data")[0].observations.ravel().tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(("ends", "steps"), [(3, 3), (5, 5), (9, 5)])
def test_an_episode_is_recorded_up_to_its_end(cli, ends, steps):
    task = [DOTS, "env.horizon=5", f"env.kwargs.ends_after={ends}"]

    assert cli("record", *task, "--episodes", 1, "--out", "play").status == 0
    episode, last = minari.MinariDataset("play/data")[0], np.arange(steps) == steps - 1
    assert len(episode.observations["observation"]) == steps + 1
    assert np.array_equal(episode.terminations, last & (ends == steps))
    assert np.array_equal(episode.truncations, last & (ends > steps))
    assert list(Path("play").iterdir()) == [Path("play/data")]


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_robot_even_if_its_driver_swallows_it(cli, monkeypatch, sent):
    step, actions = DotWorld.step, []

    def careless(env, action):
        actions.append(action)
        if len(actions) == 13:
            with suppress(KeyboardInterrupt):
                signal.raise_signal(sent)
        return step(env, action)

    monkeypatch.setattr(DotWorld, "step", careless)
    result = cli("record", DOTS, "env.horizon=5", "--episodes", 9, "--out", "play")

    assert (result.status, len(actions)) == (130, 13)
    assert open_dataset(Path("play")).lengths == [5, 5]


def add(writer, level):
    writer.add(np.full((3, 1), level, np.float32), np.zeros((2, 1), np.float32), [0.0] * 2, False)


def levels(folder):
    return [episode.observations[0, 0] for episode in minari.MinariDataset(folder / "data")]


def test_the_files_are_readable_at_every_line_of_a_write_as_sigkill_would_leave_them(tmp_path):
    (tmp_path / "play").mkdir()
    writer = MinariWriter(tmp_path / "play", SPACES, "")
    add(writer, 0)
    states = set()

    def look(frame, event, _):
        if "minari" in frame.f_code.co_filename or "pathlib" in frame.f_code.co_filename:
            files = (tmp_path / "play/data").iterdir()
            states.add(tuple((file.name, file.read_bytes()) for file in files))
            return look

    earlier = sys.gettrace()
    sys.settrace(look)
    try:
        add(writer, 1)
        add(writer, 2)
    finally:
        sys.settrace(earlier)

    found = set()
    for index, files in enumerate(states):
        (folder := tmp_path / str(index) / "data").mkdir(parents=True)
        for name, content in files:
            (folder / name).write_bytes(content)
        open_dataset(folder).verify(["observation"])
        found.add(tuple(levels(folder.parent)))
    assert found == {(0,), (0, 1), (0, 1, 2)}


def test_a_reader_does_not_stop_a_recording(tmp_path):
    add(writer := MinariWriter(tmp_path, SPACES, ""), 0)
    with (tmp_path / "data/main_data.hdf5").open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)  # As HDF5 does in the reader's process.
        add(writer, 1)
        add(writer, 2)

    assert levels(tmp_path) == [0, 1, 2]
