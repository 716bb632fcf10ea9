"""Read LeRobot's folders of versions 2 and 3. An episode's last action leads to no frame."""

import functools
import io
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from gymnasium.spaces import Box, Dict
from numpy.typing import NDArray
from PIL import Image
from pyarrow import parquet

from blockrl.envs.datasets import video
from blockrl.envs.datasets.contract import Columns
from blockrl.envs.errors import InputError

_ACTION = "action"
_NUMBERS = ("float", "int", "uint")


class LeRobotDataset:
    """`folder` holds `meta/info.json`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        with _reading(folder / "meta" / "info.json"):
            self._info = json.loads((folder / "meta" / "info.json").read_bytes())
            version, self._period = str(self._info["codebase_version"]), 1 / self._info["fps"]
            if not version.startswith(("v2.", "v3.")):
                raise InputError(f"it is of LeRobot {version}. Convert it to version 2.1 or 3")
            self._kinds = {name: at["dtype"] for name, at in self._info["features"].items()}
            if _ACTION not in self._kinds:
                raise InputError(f"it has no feature {_ACTION!r}")
            self.space = Dict(dict(self._observed()))
        self.format, self._packed = f"LeRobot {version}", version.startswith("v3.")
        with _reading(folder / "meta" / ("episodes" if self._packed else "episodes.jsonl")):
            self._episodes = sorted(self._listed(), key=lambda episode: episode["episode_index"])
            self.lengths = [max(int(episode["length"]) - 1, 0) for episode in self._episodes]
        self._numbers = functools.lru_cache(maxsize=8)(_numbers)

    def where(self, episode: int) -> str:
        """Return its file and its number, for a message."""
        return f"{self._table(episode)}, episode {self._episodes[episode]['episode_index']}"

    def action_bounds(self, relative_to: str | None) -> NDArray[Any]:
        """Return the least and the greatest that were recorded."""
        extremes = []
        for episode in range(len(self.lengths)):
            with _reading(self.where(episode)):
                offsets = self._vectors(episode, _ACTION)
                offsets = offsets - self._vectors(episode, relative_to) if relative_to else offsets
            extremes += [offsets.min(0), offsets.max(0)] if len(offsets) else []
        return np.array([np.nanmin(extremes, 0), np.nanmax(extremes, 0)])

    def verify(self, names: Sequence[str]) -> None:
        """Count every episode's rows and frames."""
        times = functools.lru_cache(maxsize=8)(video.frame_times)
        for episode, listed in enumerate(self._episodes):
            with _reading(self.where(episode)):
                for name in (_ACTION, *names):
                    if self._kinds[name] == "image":
                        _require(self._table(episode), name)
                    elif self._kinds[name] != "video":
                        self._vectors(episode, name)
                    else:
                        file, first, end = self._video(episode, name)
                        edges = np.array([first, end]) - self._period / 2
                        count = np.diff(np.searchsorted(times(file), edges)).item()
                        if count != listed["length"]:
                            raise InputError(
                                f"the video {file} has {count} frames for its "
                                f"{listed['length']} actions"
                            )

    def read(
        self, episode: int, names: Sequence[str], start: int, stop: int
    ) -> tuple[Columns, NDArray[Any]]:
        """Return the frames from `start` to `stop`, both included, and the actions between."""
        with _reading(self.where(episode)):
            actions = self._vectors(episode, _ACTION)[start:stop]
        return {name: self._column(episode, name, start, stop + 1) for name in names}, actions

    def _column(self, episode: int, name: str, start: int, end: int) -> Iterator[NDArray[Any]]:
        with _reading(self.where(episode)):
            if self._kinds[name] == "video":
                file, first, _ = self._video(episode, name)
                first += start * self._period
                yield from video.frames(file, first, end - start, self._period)
            elif self._kinds[name] == "image":
                own = [("episode_index", "=", self._episodes[episode]["episode_index"])]
                table = parquet.read_table(self._table(episode), columns=[name], filters=own)
                for cell in table[name][start:end]:
                    yield np.asarray(Image.open(io.BytesIO(cell["bytes"].as_py())).convert("RGB"))
            else:
                yield from self._vectors(episode, name)[start:end]

    def _vectors(self, episode: int, name: str) -> NDArray[Any]:
        listed, file = self._episodes[episode], self._table(episode)
        own = self._numbers(file, "episode_index").to_numpy() == listed["episode_index"]
        cells = self._numbers(file, name).filter(own).drop_null()
        if len(cells) != listed["length"]:
            raise InputError(f"it has {len(cells)} rows of {name!r} for {listed['length']} frames")
        shape = (len(cells), int(np.prod(self._info["features"][name]["shape"])))
        return np.array(cells.to_pylist(), np.float32).reshape(shape)

    def _table(self, episode: int) -> Path:
        return self._file("data_path", self._episodes[episode], "data")

    def _video(self, episode: int, name: str) -> tuple[Path, float, float]:
        """Return the file, and the seconds at which the episode begins and ends in it."""
        listed, part = self._episodes[episode], f"videos/{name}"
        file = self._file("video_path", listed, part, video_key=name)
        if self._packed:
            return file, listed[f"{part}/from_timestamp"], listed[f"{part}/to_timestamp"]
        return file, 0.0, np.inf

    def _file(self, template: str, listed: dict[str, Any], part: str, **fields: Any) -> Path:
        with _reading(self._folder / "meta"):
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
        for file in (self._folder / "meta" / "episodes").glob("*/[!.]*.parquet"):
            names = [n for n in parquet.read_schema(file).names if not n.startswith("stats/")]
            yield from parquet.read_table(file, columns=names).to_pylist()

    def _observed(self) -> Iterator[tuple[str, Box]]:
        for name, feature in self._info["features"].items():
            shape = tuple(feature["shape"])
            if feature["dtype"] in ("video", "image"):
                sides = shape[:2] if shape[2] <= 4 else shape[1:]
                yield name, Box(0, 255, (*sides, 3), np.uint8)
            elif name.startswith("observation") and feature["dtype"].startswith(_NUMBERS):
                yield name, Box(-np.inf, np.inf, (int(np.prod(shape)),), np.float32)


def _require(file: Path, name: str) -> None:
    if name not in parquet.read_schema(file).names:
        raise InputError(f"it has no column {name!r}")


def _numbers(file: Path, name: str) -> pa.ChunkedArray:
    _require(file, name)
    return parquet.read_table(file, columns=[name])[name]


@contextmanager
def _reading(where: Path | str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise InputError(f"Cannot read {where}: {error} is missing.") from None
    except (OSError, ValueError, TypeError, IndexError, AttributeError, ZeroDivisionError) as error:
        raise InputError(f"Cannot read {where}: {str(error).rstrip('.')}.") from None
