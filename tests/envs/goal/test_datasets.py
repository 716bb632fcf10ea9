"""Datasets read as Minari and LeRobot wrote them. A fault is named with its file and episode."""

import io
import json
import tarfile
import warnings
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import av
import gymnasium
import h5py
import minari
import numpy as np
import pyarrow as pa
import pytest
from gymnasium.spaces import Box, Dict
from minari.data_collector import EpisodeBuffer
from PIL import Image
from pyarrow import parquet

from blockrl.envs.common.errors import InputError
from blockrl.envs.datasets.audit import audit
from blockrl.envs.datasets.env_settings import DatasetEnvSettings
from blockrl.envs.datasets.logs import Logs, Piece, task_spec_of
from blockrl.envs.datasets.minari import MinariWriter
from blockrl.envs.datasets.settings import DataSettings
from blockrl.envs.domains.pixels import background
from blockrl.envs.goal.scaling import resize
from tests.envs.dot_logs import FRAMES, HEIGHT, WIDTH, dot_episodes, draw
from tests.envs.dot_world import dot_settings

VERSIONS = ["v2.1", "v3.0"]
BOTH = {"cameras": ["front", "side"], "proprio": ["state"]}
FRONT, SIDE = "observation.images.front", "observation.images.side"
RELATIVE = {**BOTH, "relative_to": "state"}
IMAGE = Box(0, 255, (HEIGHT, WIDTH, 3), np.uint8)


@pytest.fixture
def lerobot(tmp_path):
    with tarfile.open(Path(__file__).parents[2] / "stored" / "lerobot.tar.xz") as archive:
        archive.extractall(tmp_path)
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
        narrow = task.task_spec
    wide = replace(narrow, action_low=(-10, -10), action_high=(10, 10))

    _, places, targets = dot_episodes()[0]
    assert np.allclose(Logs(data, wide).read(Piece(0, 0, 8)).actions, (targets - places)[:8] / 10)
    with pytest.raises(InputError, match=r"beyond the policy's bounds.*the dataset's units"):
        audit(Logs(data, narrow))


def table_of(folder, version):
    name = "episode_000001" if version == "v2.1" else "file-000"
    return folder / version / "data" / "chunk-000" / f"{name}.parquet"


def rewrite(file, **changes):
    columns = parquet.read_table(file).to_pydict()
    changed = {name: change(np.array(columns[name])).tolist() for name, change in changes.items()}
    parquet.write_table(pa.table(columns | changed), file)


def declare(folder, feature=None, **values):
    info = json.loads((file := folder / "meta" / "info.json").read_text())
    (info["features"].setdefault(feature, {}) if feature else info).update(values)
    file.write_text(json.dumps(info))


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
    return file, "is missing"


def repeat_a_frame(folder, version):
    rewrite(file := table_of(folder, version), frame_index=lambda at: np.where(at == 20, 19, at))
    return file, "episode 1: its frame_index goes from 19 to 19"


def spoil_an_action(folder, version):
    rewrite(file := table_of(folder, version), action=lambda at: np.where(at == at[17], np.inf, at))
    return file, "NaN or infinity in the actions"


def add_an_axis(folder, version):
    for file in (folder / version / "data").rglob("*.parquet"):
        rewrite(file, action=lambda at: at[:, [0, 1, 1]])
    return file.parent, "has 3 numbers, not 2"


def misstate_a_height(folder, version):
    declare(folder / version, FRONT, shape=[60, WIDTH, 3])
    return folder, "are 96×64, but its metadata declares 96×60"


def misstate_the_rate(folder, version):
    for file in (folder / version / "data").rglob("*.parquet"):
        rewrite(file, timestamp=lambda at: at * 0.75)
    return folder, "has no whole frame"


def lead_outside(folder, version):
    file = folder / version / "meta" / "info.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"video_path": "../{video_key}.mp4"}))
    return file.parent, "leads out of the folder"


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    "damage",
    [
        drop_a_column,
        drop_a_row,
        cut_a_video,
        lose_a_video,
        repeat_a_frame,
        spoil_an_action,
        add_an_axis,
        misstate_a_height,
        misstate_the_rate,
        lead_outside,
    ],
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
        ("actions", np.s_[:, [0, 1, 1]], "3 numbers, not 2"),
        ("observations/state", np.s_[:, :1], "1 numbers, not 2"),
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


@pytest.mark.parametrize("version", VERSIONS)
def test_rows_are_read_in_the_order_of_their_frames(lerobot, version):
    table = parquet.read_table(file := table_of(lerobot, version))
    shuffled = table.take(np.random.default_rng(0).permutation(len(table)))
    parquet.write_table(shuffled, file, row_group_size=7)

    read = assert_as_played(logs_of(lerobot / version, **RELATIVE), 1, 2, 29)
    assert np.array_equal(read.frames[:, 48:], resize(dot_episodes()[1][0][2:30, ::-1], 48))


def test_an_episode_is_found_in_another_file_than_the_index_names(lerobot):
    table = parquet.read_table(file := table_of(lerobot, "v3.0"))
    parquet.write_table(table[: FRAMES[0]], file)
    parquet.write_table(table[FRAMES[0] :], file.with_name("file-001.parquet"))

    assert_as_played(logs_of(lerobot / "v3.0", **RELATIVE), 1, 0, 30)


def film(file, pictures):
    with av.open(str(file), "w") as container:
        stream = container.add_stream("mpeg4", rate=30, width=WIDTH, height=HEIGHT)
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        container.mux(stream.encode())


def test_frames_after_an_episodes_end_are_ignored_and_damage_within_it_is_not(lerobot):
    file = next((lerobot / "v2.1").rglob("episode_000001.mp4"))
    film(file, [*dot_episodes()[1][0], *dot_episodes()[0][0]])
    audit(logs := logs_of(lerobot / "v2.1", **RELATIVE))
    assert_as_played(logs, 1, 0, 30)

    with av.open(str(file)) as container:
        packet = list(container.demux())[12]
    with file.open("r+b") as damaged:
        damaged.seek(packet.pos + packet.size // 2)
        damaged.write(bytes(packet.size // 3))
    with pytest.raises(InputError, match="episode 1: the video"):
        audit(logs_of(lerobot / "v2.1", **RELATIVE))
    assert "in 2 episodes" in audit(logs_of(lerobot / "v2.1", **RELATIVE, skip=1))[0].text


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    ("total", "words"),
    [
        ({"total_episodes": 12}, "3 episodes, but info.json declares 12"),
        ({"total_frames": 55}, "54 frames, but info.json declares 55"),
    ],
)
def test_lerobots_index_must_match_its_totals(lerobot, version, total, words):
    declare(lerobot / version, **total)

    with pytest.raises(InputError, match=words):
        logs_of(lerobot / version)


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
@pytest.mark.parametrize(
    "total",
    [{"total_episodes": 10**10}, {"total_episodes": 1, "total_steps": 8}, {"total_steps": 8}],
)
def test_minaris_episodes_must_match_its_totals(tmp_path, monkeypatch, data_format, total):
    file = by_minari(tmp_path, monkeypatch, data_format) / "data" / "metadata.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | total))

    with pytest.raises(InputError, match=f"correct {next(iter(total))}"):
        logs_of(file.parent)


def test_steps_after_an_episodes_end_are_refused(tmp_path, monkeypatch):
    folder = by_minari(tmp_path, monkeypatch, "hdf5")
    with h5py.File(folder / "data" / "main_data.hdf5", "a") as file:
        file["episode_1/terminations"][4] = True

    with pytest.raises(InputError, match="episode 1: it ends after step 5, but goes on to 30"):
        logs_of(folder)


def test_the_default_camera_is_the_first_fixed_one_that_is_no_depth_map(lerobot):
    info = json.loads((lerobot / "v3.0/meta/info.json").read_text())
    image = {"dtype": "image", "shape": [HEIGHT, WIDTH, 3]}
    earlier = {
        "arm_wrist": image,
        "depth": image | {"shape": [HEIGHT, WIDTH]},
        "distance": image | {"info": {"is_depth_map": True}},
        SIDE: image,
    }
    declare(lerobot / "v3.0", features=earlier | info["features"])

    assert logs_of(lerobot / "v3.0").cameras == [SIDE]
    with pytest.raises(InputError, match="no 'distance'"):
        logs_of(lerobot / "v3.0", cameras=["distance"])


@pytest.mark.parametrize(("name", "keys"), [("actions", {}), ("command", {"actions": "command"})])
def test_features_may_have_other_names(lerobot, name, keys):
    names = {"action": name, "observation.state": "state"}
    file = table_of(lerobot, "v3.0")
    parquet.write_table(parquet.read_table(file).rename_columns(names), file)
    features = json.loads((lerobot / "v3.0/meta/info.json").read_text())["features"]
    declare(lerobot / "v3.0", features={names.get(key, key): at for key, at in features.items()})

    assert_as_played(logs_of(lerobot / "v3.0", **RELATIVE, **keys), 1, 0, 30)


@pytest.mark.parametrize("white", [65535, 4095])
def test_deep_frames_keep_their_picture_or_are_refused(lerobot, white):
    grey = draw(np.array([20, 30]))[..., 1]
    Image.fromarray(np.uint16(grey / 255 * white)).save(png := io.BytesIO(), "PNG")
    cells = {SIDE: lambda at: np.full(len(at), {"bytes": png.getvalue()})}
    rewrite(table_of(lerobot, "v3.0"), **cells)
    logs = logs_of(lerobot / "v3.0", cameras=["side"])

    if white == 65535:
        assert np.unique(logs.read(Piece(0, 0, 1)).frames)[[0, -1]].tolist() == [90, 230]
    else:
        with pytest.raises(InputError, match="are black"):
            audit(logs)


def test_a_file_of_many_episodes_is_read_once(lerobot, monkeypatch):
    read, columns = parquet.ParquetFile.read, []
    monkeypatch.setattr(
        parquet.ParquetFile, "read", lambda file, names: columns.extend(names) or read(file, names)
    )
    monkeypatch.setattr(av, "open", opened := Mock(wraps=av.open))
    audit(logs := logs_of(lerobot / "v3.0", **RELATIVE))

    assert "action" in columns and len(columns) == len(set(columns))
    assert (opened.call_count, len(logs.pieces())) == (1, 3)


def room(folder, view):
    """Record a square before a photograph. `view` changes an episode's pictures."""
    rng, wall = np.random.default_rng(0), background("coffee", 96)[0]
    writer = MinariWriter(folder, (Box(0, 255, (96, 96, 3), np.uint8), Box(-1, 1, (2,))), "")
    for episode in range(10):
        actions = np.float32(rng.uniform(-1, 1, (50, 2)))
        places = rng.uniform(20, 60, 2) + np.vstack([[0, 0], actions]).cumsum(0)
        pictures = np.tile(wall, (51, 1, 1, 1))
        for picture, (row, column) in zip(pictures, places.astype(int), strict=True):
            picture[row : row + 24, column : column + 24] = 250
        writer.add(view(pictures, episode), actions, np.zeros(50), terminated=False)
    return folder


def turned(pictures, degrees):
    return np.array([Image.fromarray(picture).rotate(degrees) for picture in pictures])


@pytest.mark.parametrize(
    "knock",
    [
        lambda at: np.roll(at, 3, 2),
        lambda at: np.roll(at, (-12, 7), (1, 2)),
        lambda at: turned(at, 5),
        lambda at: turned(at, 90),
    ],
)
def test_a_knocked_camera_is_refused_with_a_remedy_that_works(tmp_path, knock):
    room(tmp_path, lambda pictures, episode: knock(pictures) if episode >= 6 else pictures)

    with pytest.raises(InputError, match=r"moved during the recording.*data\.skip=(6-9|0-5) "):
        audit(logs_of(tmp_path))
    assert "in 6 episodes" in audit(logs_of(tmp_path, skip="6-9"))[0].text


def test_a_camera_that_never_rests_is_warned_of_before_training(tmp_path):
    rng = np.random.default_rng(0)
    room(
        tmp_path, lambda film, _: np.concatenate([turned([at], rng.uniform(0, 360)) for at in film])
    )

    assert any("stays still" in found.text for found in audit(logs_of(tmp_path)))


def test_a_shift_that_passes_within_a_second_is_no_knock(tmp_path):
    def nudged(pictures, episode):
        pictures[:25] = np.roll(pictures[:25], 3 * (episode == 6), 2)
        return pictures

    assert "in 10 episodes" in audit(logs_of(room(tmp_path, nudged)))[0].text


def test_a_change_of_light_is_no_knock(tmp_path):
    shadow = np.linspace(0.4, 1, 96)[:, None]
    room(tmp_path, lambda pictures, episode: np.uint8(pictures * shadow ** (episode // 4)))

    assert "in 10 episodes" in audit(logs_of(tmp_path))[0].text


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
