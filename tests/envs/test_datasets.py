"""Datasets read as Minari and LeRobot wrote them. A fault is named with its file and episode."""

import json
import tarfile
import warnings
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict
from minari.data_collector import EpisodeBuffer
from pyarrow import parquet

from blockrl.envs.datasets.audit import audit
from blockrl.envs.datasets.logs import Logs, Piece, task_spec_of
from blockrl.envs.datasets.minari import MinariWriter
from blockrl.envs.datasets.settings import DatasetEnvSettings, DataSettings
from blockrl.envs.errors import InputError
from blockrl.envs.goal.scaling import resize, scale_actions
from tests.envs.dot_logs import FRAMES, HEIGHT, WIDTH, dot_episodes, draw
from tests.envs.dot_world import dot_settings

VERSIONS = ["v2.1", "v3.0"]
BOTH = {"cameras": ["front", "side"], "proprio": ["state"]}
IMAGE = Box(0, 255, (HEIGHT, WIDTH, 3), np.uint8)


@pytest.fixture
def lerobot(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "stored" / "lerobot.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def logs_of(path, **keys):
    data = DataSettings(path=path, **keys)
    return Logs(data, task_spec_of(data, DatasetEnvSettings()))


def by_minari(folder, monkeypatch, data_format, space=None):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(folder))
    buffers = [
        EpisodeBuffer(
            observations=pictures if space else {"front": pictures, "state": places},
            actions=(targets - places)[:-1],
            rewards=[0.0] * (len(places) - 1),
            terminations=[False] * (len(places) - 1),
            truncations=[False] * (len(places) - 1),
        )
        for pictures, places, targets in dot_episodes()
    ]
    with warnings.catch_warnings(action="ignore"):  # It asks for an author.
        minari.create_dataset_from_buffers(
            "dots/play-v0",
            buffers,
            observation_space=space or Dict(front=IMAGE, state=Box(0, 99, (2,))),
            action_space=Box(-5, 5, (2,)),
            data_format=data_format,
        )
    return folder / "dots" / "play-v0"


def assert_as_played(logs, episode, start, stop):
    pictures, places, targets = dot_episodes()[episode]
    read, shown = logs.read(Piece(episode, start, stop)), slice(start, stop + 1)
    errors = np.abs(read.frames[:, None, :48] - resize(pictures, 48).astype(int)).mean((2, 3, 4))
    # Compression costs a few levels, and leaves each frame nearest to its own.
    assert np.array_equal(places[errors.argmin(1)], places[shown]) and errors.min(1).max() < 3
    assert np.array_equal(read.proprio, places[shown])
    assert np.allclose(read.actions, (targets - places)[start:stop] / 5)
    return read


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(("episode", "start", "stop"), [(0, 0, 8), (1, 7, 22), (2, 0, 13)])
def test_lerobots_videos_images_and_joints_line_up(lerobot, version, episode, start, stop):
    logs = logs_of(lerobot / version, **BOTH, relative_to="observation.state")
    read = assert_as_played(logs, episode, start, stop)

    assert logs.dataset.lengths == [count - 1 for count in FRAMES]
    assert np.array_equal(read.frames[0, 48:], resize(dot_episodes()[episode][0][start, ::-1], 48))


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_minaris_images_and_joints_line_up(tmp_path, monkeypatch, data_format):
    logs = logs_of(by_minari(tmp_path, monkeypatch, data_format), proprio=["state"])

    assert_as_played(logs, 1, 3, 30)
    assert [entry.name for entry in logs.task_spec.layout.images] == ["front", "desired_goal"]


def test_a_lone_image_serves_an_environments_camera_whatever_its_name(tmp_path, monkeypatch):
    data = DataSettings(path=by_minari(tmp_path, monkeypatch, "hdf5", IMAGE))
    with dot_settings().opened() as task:
        task_spec = task.task_spec
    actions = Logs(data, task_spec).read(Piece(0, 0, 8)).actions

    assert "clipped" in audit(Logs(data, task_spec))[-1].text
    _, places, targets = dot_episodes()[0]
    bounds = task_spec.action_low, task_spec.action_high
    assert np.allclose(scale_actions(actions, *bounds), np.clip(targets - places, *bounds)[:8])


def table_of(folder, version):
    name = "episode_000001" if version == "v2.1" else "file-000"
    return folder / version / "data" / "chunk-000" / f"{name}.parquet"


def drop_a_column(folder, version):
    file = table_of(folder, version)
    parquet.write_table(parquet.read_table(file).drop_columns("action"), file)
    return file, "no column 'action'"


def drop_a_row(folder, version):
    table = parquet.read_table(file := table_of(folder, version))
    parquet.write_table(table.filter(table["index"].to_numpy() != 20), file)
    return file, "episode 1: it has 30 rows of 'action' for 31 frames"


def cut_a_video(folder, version):
    file = sorted((folder / version).rglob("*.mp4"))[-1]
    file.write_bytes(file.read_bytes()[:-300])
    return file, "episode 2"


def lose_a_video(folder, version):
    (file := sorted((folder / version).rglob("*.mp4"))[0]).unlink()
    return file, "episode 0"


def lead_outside(folder, version):
    file = folder / version / "meta" / "info.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"video_path": "../{video_key}.mp4"}))
    return file.parent, "leads out of the folder"


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    "damage", [drop_a_column, drop_a_row, cut_a_video, lose_a_video, lead_outside]
)
def test_a_fault_in_lerobots_folder_is_named_before_training(lerobot, version, damage):
    file, words = damage(lerobot, version)

    with pytest.raises(InputError) as caught:
        audit(logs_of(lerobot / version, **BOTH))
    assert str(file) in str(caught.value) and words in str(caught.value)
    assert ", episode " in str(caught.value)


@pytest.mark.parametrize(
    ("part", "kept", "words"),
    [
        ("observations/state", slice(-2), "29 frames of 'state' for 30 actions"),
        ("actions", slice(-1), "29 actions for 30 steps"),
        ("actions", None, "actions"),
    ],
)
def test_a_fault_in_minaris_file_is_named(tmp_path, monkeypatch, part, kept, words):
    folder = by_minari(tmp_path, monkeypatch, "hdf5")
    with h5py.File(folder / "data" / "main_data.hdf5", "a") as file:
        values = file["episode_1"].pop(part)[()]
        if kept:
            file["episode_1"][part] = values[kept]

    with pytest.raises(InputError, match=rf"main_data\.hdf5, episode 1: .*{words}"):
        audit(logs_of(folder, proprio=["state"]))


def test_a_dataset_never_has_its_environment_made(tmp_path, monkeypatch):
    file = by_minari(tmp_path, monkeypatch, "hdf5") / "data" / "metadata.json"
    metadata = json.loads(file.read_text()) | {"env_spec": gymnasium.spec("CartPole-v1").to_json()}
    del metadata["action_space"]
    file.write_text(json.dumps(metadata))

    with pytest.raises(InputError, match="does not state the spaces"):
        logs_of(file.parents[1])


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"path": "nowhere"}, "does not exist"),
        ({"path": "."}, "is no dataset"),
        ({"path": "v3.0", "cameras": ["observation.images.frnt"]}, "Did you mean"),
        ({"path": "v3.0", "relative_to": "joints"}, "data.relative_to"),
        ({"path": "v3.0", "proprio": ["front"]}, "data.proprio"),
    ],
)
def test_a_wrong_name_is_refused(lerobot, keys, words):
    with pytest.raises(InputError, match=words):
        logs_of(**keys | {"path": lerobot / keys["path"]})


def wander(rng, _):
    return rng.uniform(-1, 1, (100, 2))


@pytest.mark.parametrize(
    ("play", "episodes", "words"),
    [
        (wander, 8, None),
        (wander, 2, "it has 200 steps"),
        (lambda rng, _: wander(rng, _) * (1, 0), 8, "axes [1] hardly vary"),
        (lambda rng, _: wander(rng, _)[:, [0, 0]], 8, "always move together"),
        (lambda _, same: wander(same, _), 8, "nearly one path"),
        (lambda rng, _: np.sin(np.arange(100)[:, None] / 9 + 9 * rng.random(2)), 8, "positions"),
    ],
)
def test_play_that_covers_too_little_is_warned_of(tmp_path, monkeypatch, play, episodes, words):
    monkeypatch.setattr("blockrl.envs.datasets.audit._FEWEST_STEPS", 500)
    writer = MinariWriter(tmp_path, (IMAGE, Box(-1, 1, (2,))), "a test")
    for seed in range(episodes):
        actions = np.float32(play(np.random.default_rng(seed), np.random.default_rng(0)))
        places = (30 + 4 * np.vstack([[0, 0], actions]).cumsum(0)).clip(6, 58)
        writer.add(np.array(list(map(draw, places))), actions, np.zeros(100), terminated=False)

    read, verdict = audit(logs_of(tmp_path))
    assert f"{100 * episodes:,} steps in {episodes} episodes" in read.text
    assert verdict.level == ("warning" if words else "ok") and (words or "") in verdict.text
