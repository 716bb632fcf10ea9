"""Read LeRobot's folders of versions 2 and 3. An episode's last action leads to no frame."""

import functools
import io
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from gymnasium.spaces import Box, Dict
from numpy.typing import NDArray
from PIL import Image
from pyarrow import parquet

from blockrl.envs.common.errors import InputError, suggest
from blockrl.envs.datasets.contract import Dataset, reading
from blockrl.envs.datasets.video import Videos
from blockrl.envs.goal.scaling import image_sides

_NUMBERS = ("float", "int", "uint")
_BOOKKEEPING = re.compile(r"timestamp|(\w+_)?index|next\..*")


class LeRobotDataset(Dataset):
    """`folder` holds `meta/info.json`, and `actions` names a feature."""

    def __init__(self, folder: Path, actions: str | None) -> None:
        self._folder = folder
        with reading(folder / "meta" / "info.json"):
            self._info = json.loads((folder / "meta" / "info.json").read_bytes())
            version, self._period = str(self._info["codebase_version"]), 1 / self._info["fps"]
            if not version.startswith(("v2.", "v3.")):
                raise InputError(f"it is of LeRobot {version}. Convert it to version 2.1 or 3")
            self._features = features = self._info["features"]
            self._action = actions or ("action" if "action" in features else "actions")
            if self._action not in features:
                raise InputError(
                    f"it has no feature {actions or 'action'!r}. Name that of the actions in "
                    f"data.actions. {suggest(self._action, list(features))}"
                )
            space, axes = Dict(list(self._observed())), self._width(self._action)
        self._packed = version.startswith("v3.")
        with reading(folder / "meta" / ("episodes" if self._packed else "episodes.jsonl")):
            self._episodes = sorted(self._listed(), key=lambda episode: episode["episode_index"])
            frames = {int(at["episode_index"]): int(at["length"]) for at in self._episodes}
            self._check_totals(frames)
        lengths = {number: max(count - 1, 0) for number, count in frames.items()}
        unbounded = np.full((2, axes), [[-np.inf], [np.inf]], np.float32)
        super().__init__(f"LeRobot {version}", space, lengths, unbounded)
        self._table, self._videos = functools.lru_cache(maxsize=2)(_Table), Videos()
        self._homes: dict[int, Path] = {}

    def where(self, episode: int) -> str:
        """Return its file and its number, for a message."""
        number = self.numbers[episode]
        return f"{self._homes.get(number) or self._file(episode, 'data')}, episode {number}"

    def axis_names(self, name: str | None) -> list[str]:
        """Return the feature's `names`, which may be grouped, if there is one for each number."""
        name = name or self._action
        names = self._features[name].get("names") or []
        if isinstance(names, dict):
            numbered = all(isinstance(value, int) for value in names.values())
            names = sorted(names, key=names.__getitem__) if numbered else list(names.values())
        flat = [str(one) for part in names for one in (part if isinstance(part, list) else [part])]
        return flat if len(set(flat)) == len(flat) == self._width(name) else []

    def _vectors(self, episode: int, name: str | None) -> NDArray[Any]:
        table, rows = self._rows(episode, name or self._action)
        return table.numbers(name or self._action, rows if name else rows[:-1])

    def _images(self, episode: int, name: str, start: int, stop: int) -> Iterator[NDArray[Any]]:
        table, rows = self._rows(episode, name)
        if self._features[name]["dtype"] == "image":
            yield from (_decoded(table.cell(name, row)) for row in rows[start : stop + 1])
            return
        # As in LeRobot, frames are found by their times, and a video may hold others too.
        times = np.arange(len(rows)) * self._period
        if "timestamp" in table.names:
            times = table.numbers("timestamp", rows).ravel()
        file, tolerance = self._file(episode, f"videos/{name}"), self._period / 4
        if self._packed:
            first, end = (
                self._episodes[episode][f"videos/{name}/{edge}_timestamp"]
                for edge in ("from", "to")
            )
            if (times := first + times)[-1] > end - tolerance:
                count = round((end - first) / self._period)
                raise InputError(f"the video {file} has {count} frames for its {len(rows)} actions")
        yield from self._videos.frames(file, times[start : stop + 1], tolerance)

    def _rows(self, episode: int, name: str) -> tuple["_Table", NDArray[np.int64]]:
        """Return the episode's file, and its rows there in the order of their frames."""
        number, frames = self.numbers[episode], self._episodes[episode]["length"]
        table = self._table(self._homes.get(number) or self._file(episode, "data"))
        if self._packed and number not in table.rows and not self._homes:
            # LeRobot's converter, up to 0.4.4, named the previous file at each file's start.
            for file in sorted(self._folder.glob(re.sub(r"{.*?}", "*", self._info["data_path"]))):
                self._homes.update(dict.fromkeys(self._table(file).rows, file))
            table = self._table(self._homes[number]) if number in self._homes else table
        rows = table.rows.get(number, np.zeros(0, np.int64))
        if len(rows) != frames:
            raise InputError(f"it has {len(rows)} rows of {name!r} for {frames} frames")
        if len(gaps := np.flatnonzero(np.diff(order := table.order[rows]) != 1)):
            raise InputError(
                f"its frame_index goes from {order[gaps[0]]} to {order[gaps[0] + 1]}. Mend it, or "
                f"set data.skip={number}"
            )
        return table, rows

    def _file(self, episode: int, part: str) -> Path:
        """Return the file that the index names for `data`, or for `videos/KEY`."""
        listed, template = self._episodes[episode], "data_path" if part == "data" else "video_path"
        fields = {"video_key": part.removeprefix("videos/")}
        with reading(self._folder / "meta"):
            if self._packed:
                fields |= {key: listed[f"{part}/{key}"] for key in ("chunk_index", "file_index")}
            else:
                fields["episode_index"] = listed["episode_index"]
                fields["episode_chunk"] = listed["episode_index"] // self._info["chunks_size"]
            relative = Path(self._info[template].format(**fields))
            if relative.is_absolute() or ".." in relative.parts:
                raise InputError(f"its {template} leads out of the folder, to {relative}")
        return self._folder / relative

    def _listed(self) -> Iterator[dict[str, Any]]:
        if not self._packed:
            lines = (self._folder / "meta" / "episodes.jsonl").read_bytes().splitlines()
            yield from map(json.loads, filter(bytes.strip, lines))
            return
        for file in (self._folder / "meta" / "episodes").glob("*/[!.]*.parquet"):
            names = [n for n in parquet.read_schema(file).names if not n.startswith("stats/")]
            yield from parquet.read_table(file, columns=names).to_pylist()

    def _check_totals(self, frames: dict[int, int]) -> None:
        if len(frames) != len(self._episodes):
            raise InputError("it lists an episode twice. Keep one entry for each")
        for what, listed in (("episodes", len(frames)), ("frames", sum(frames.values()))):
            if (declared := self._info.get(f"total_{what}", listed)) != listed:
                raise InputError(
                    f"it lists {listed} {what}, but info.json declares {declared}. Copy the "
                    f"dataset again if it is incomplete, or else correct total_{what}"
                )

    def _width(self, name: str) -> int:
        return math.prod(self._features[name]["shape"])

    def _observed(self) -> Iterator[tuple[str, Box]]:
        """Yield the features that a policy can read, which depth maps are not."""
        for name, feature in self._features.items():
            details = feature.get("info") or feature.get("video_info") or {}
            depth = any(on for key, on in (feature | details).items() if "is_depth_map" in key)
            if feature["dtype"] in ("video", "image"):
                if (sides := image_sides(tuple(feature["shape"]))) and not depth:
                    yield name, Box(0, 255, (*sides, 3), np.uint8)
            elif feature["dtype"].startswith(_NUMBERS) and not (
                name == self._action or _BOOKKEEPING.fullmatch(name)
            ):
                yield name, Box(-np.inf, np.inf, (self._width(name),), np.float32)


class _Table:
    """A data file, which may hold thousands of episodes. Each column of numbers is read once."""

    def __init__(self, file: Path) -> None:
        self._file = parquet.ParquetFile(file)
        self.names = self._file.schema_arrow.names
        self._columns: dict[str, pa.Array] = {}
        self._groups: dict[str, tuple[int, pa.ChunkedArray]] = {}
        groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
        self._starts = np.cumsum([0, *(group.num_rows for group in groups)])
        episodes = self._column("episode_index").to_numpy(zero_copy_only=False)
        self.order = np.arange(len(episodes))
        """Each row's frame_index."""
        if "frame_index" in self.names:
            self.order = self._column("frame_index").to_numpy(zero_copy_only=False)
        ordered = np.lexsort((self.order, episodes))
        numbers, firsts = np.unique(episodes[ordered], return_index=True)
        self.rows = dict(zip(numbers.tolist(), np.split(ordered, firsts[1:]), strict=False))
        """Each episode's, in the order of its frames."""

    def numbers(self, name: str, rows: NDArray[np.int64]) -> NDArray[Any]:
        """Return some rows of a column. An empty cell gives NaN."""
        cells = self._column(name).take(rows)
        while hasattr(cells, "value_lengths"):
            if len(cells.value_lengths().unique()) > 1:
                raise InputError(f"some rows of {name!r} are empty, or have another length")
            cells = cells.flatten()
        return np.asarray(cells.to_numpy(zero_copy_only=False), np.float64).reshape(len(rows), -1)

    def cell(self, name: str, row: int) -> Any:
        """Return one cell of a column that may be too large to hold whole."""
        group = int(np.searchsorted(self._starts, row, "right")) - 1
        if name not in self._groups or self._groups[name][0] != group:
            self._require(name)
            self._groups[name] = group, self._file.read_row_group(group, [name]).column(0)
        return self._groups[name][1][row - self._starts[group]].as_py()

    def _column(self, name: str) -> pa.Array:
        if name not in self._columns:
            self._require(name)
            self._columns[name] = self._file.read([name]).column(0).combine_chunks()
        return self._columns[name]

    def _require(self, name: str) -> None:
        if name not in self.names:
            raise InputError(f"it has no column {name!r}")


def _decoded(cell: dict[str, Any]) -> NDArray[Any]:
    """Return RGB bytes, or floats from 0 to 1 for deep greys, which Pillow would clip at 255."""
    image = Image.open(io.BytesIO(cell["bytes"]))
    if image.mode.startswith(("I", "F")):
        return np.asarray(image) / (1 if image.mode == "F" else 65535)
    return np.asarray(image.convert("RGB"))
