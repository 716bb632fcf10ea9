"""Read and write Minari's datasets."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import minari
import numpy as np
import pyarrow.dataset
from gymnasium import Space
from gymnasium.spaces import Box, Dict
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from numpy.typing import NDArray

from blockrl.envs.common.errors import InputError
from blockrl.envs.datasets.contract import Dataset, reading
from blockrl.envs.goal.spaces import as_dict

_HDF5, _METADATA = "main_data.hdf5", "metadata.json"


class MinariDataset(Dataset):
    """`folder` holds `metadata.json`."""

    def __init__(self, folder: Path, actions: str | None) -> None:
        if actions not in (None, "actions"):
            raise InputError(
                f"data.actions is for LeRobot, and {folder} is Minari's. Leave it out."
            )
        self._folder = folder
        with reading(folder):
            metadata = MinariStorage.read_raw_metadata(folder)
            # Minari would make the environment that the file names, and so run its code.
            if not {"observation_space", "action_space"} <= metadata.keys():
                raise InputError("its metadata.json does not state the spaces")
            self._storage = storage = MinariStorage.read(folder)
            lengths = self._counted(metadata["total_episodes"], metadata["total_steps"])
            version = f"Minari {metadata['minari_version']}"
        if not isinstance(space := storage.action_space, Box) or len(space.shape) != 1:
            raise InputError(f"{folder} has the actions {space}. Give continuous ones.")
        declared = np.array([space.low, space.high])
        super().__init__(version, as_dict(storage.observation_space), lengths, declared)
        self._last: tuple[int, Any] = (-1, None)

    def where(self, episode: int) -> str:
        """Return its file and its number, for a message."""
        name = _HDF5 if self._storage.FORMAT == "hdf5" else str(episode)
        return f"{self._folder / name}, episode {episode}"

    def _images(self, episode: int, name: str, start: int, stop: int) -> Iterator[NDArray[Any]]:
        if self._last[0] != episode:
            (data,) = self._storage.get_episodes([episode])
            self._last = (episode, data["observations"])
        values = self._last[1]
        for key in self._path(name):
            values = values[key]
        yield from self._a_frame_each(episode, name, values)[start : stop + 1]

    def _vectors(self, episode: int, name: str | None) -> NDArray[Any]:
        if name:
            (values,) = self._stored(episode, ("observations", *self._path(name)))
            return self._a_frame_each(episode, name, values)
        actions, *flags = self._stored(episode, ("actions",), ("terminations",), ("truncations",))
        if len(actions) != (steps := self.lengths[episode]):
            raise InputError(f"it has {len(actions)} actions for {steps} steps")
        if len(ends := np.flatnonzero(np.any(flags, axis=0)[:-1])):
            raise InputError(
                f"it ends after step {ends[0] + 1}, but goes on to {steps}. Cut it there, or set "
                f"data.skip={episode}"
            )
        return actions

    def _stored(self, episode: int, *paths: tuple[str, ...]) -> list[NDArray[Any]]:
        """Return some arrays of an episode. Minari's own reader would decode all its images too."""
        if self._storage.FORMAT == "hdf5":
            with h5py.File(self._folder / _HDF5) as file:
                return [file[f"episode_{episode}/{'/'.join(path)}"][()] for path in paths]
        table = pyarrow.dataset.dataset(
            self._folder / str(episode),
            format=self._storage.FORMAT,
            ignore_prefixes=["_", ".", _METADATA],
        ).to_table(columns=[path[0] for path in paths], use_threads=False)
        found = []
        for first, *rest in paths:
            column = table[first].combine_chunks()
            for key in rest:
                column = column.field(key)
            values = np.array(column.to_pylist())
            found.append(values if first == "observations" else values[:-1])  # A row of padding.
        return found

    def _path(self, name: str) -> tuple[str, ...]:
        nested = isinstance(self._storage.observation_space, Dict)
        return self._entries[name].path if nested else ()

    def _a_frame_each(self, episode: int, name: str, values: NDArray[Any]) -> NDArray[Any]:
        if len(values) != (steps := self.lengths[episode]) + 1:
            raise InputError(
                f"it has {len(values)} frames of {name!r} for {steps} actions, where there should "
                "be one more frame than actions"
            )
        return values

    def _counted(self, episodes: int, steps: int) -> dict[int, int]:
        """Return each episode's steps, if they add up to what the metadata declares."""
        if not episodes:
            return {}
        if self._storage.FORMAT == "hdf5":
            with h5py.File(self._folder / _HDF5) as file:
                stored = len(file)
        else:
            stored = sum(path.name.isdigit() for path in self._folder.iterdir())
        remedy = "Copy the dataset again if it is incomplete, or else correct"
        # A recorder, live or killed, may have stored one episode that it has yet to count.
        if not episodes <= stored <= self._storage.total_episodes + 1:
            raise InputError(
                f"it holds {stored} episodes, but {_METADATA} declares {episodes}. {remedy} "
                "total_episodes"
            )
        found = self._storage.get_episode_metadata(range(episodes))
        lengths = dict(enumerate(int(episode["total_steps"]) for episode in found))
        if (total := sum(lengths.values())) != steps:
            raise InputError(
                f"its episodes have {total} steps, but {_METADATA} declares {steps}. {remedy} "
                "total_steps"
            )
        return lengths


class MinariWriter:
    """Adds whole episodes to a new dataset, which is readable at every instant.

    HDF5 does not survive a write that is cut short. So episodes go into a spare copy, which then
    changes places with the dataset's file, and catches up. Images lose nothing.
    """

    def __init__(self, folder: Path, spaces: tuple[Space[Any], Space[Any]], player: str) -> None:
        folder = folder.absolute()  # Minari cannot write to a relative path.
        self._data, self._spare = folder / "data", folder / ".recording"
        self._storage = MinariStorage.new(self._spare, *spaces, jpeg_encoding=False)
        name = re.sub(r"[^-\w]+", "_", re.sub(r"-v\d+$", "", folder.name), flags=re.ASCII)
        self._metadata = MinariStorage.read_raw_metadata(self._spare) | {
            "dataset_id": f"{name}-v0",
            "minari_version": minari.__version__,
            "algorithm_name": player,
        }
        self._data.mkdir()
        (self._data / _HDF5).touch()

    def add(
        self,
        observations: Any,
        actions: Any,
        rewards: Any,
        terminated: bool,
        truncated: bool = False,
    ) -> None:
        """Write an episode, given each part as one array. Unless terminated, it is truncated."""
        last = np.arange(len(actions)) == len(actions) - 1
        episode = EpisodeBuffer(
            observations=observations,
            actions=actions,
            rewards=rewards,
            terminations=list(last & terminated),
            truncations=list(last & (truncated or not terminated)),
        )
        public, spare, kept = self._data / _HDF5, self._spare / _HDF5, self._spare / "kept"
        self._storage.update_episodes([episode])
        try:
            os.link(public, kept)
        except OSError:  # Some drives have no hard links.
            shutil.copyfile(public, kept)
        spare.replace(public)
        self._metadata["total_episodes"] += 1
        self._metadata["total_steps"] += len(actions)
        self._metadata["dataset_size"] = round(public.stat().st_size / 1e6, 1)
        (self._spare / "counted").write_text(json.dumps(self._metadata))
        (self._spare / "counted").replace(self._data / _METADATA)
        kept.replace(spare)
        try:
            self._storage.update_episodes([episode])
        except BlockingIOError:  # A reader still has that file open.
            spare.unlink()
            shutil.copyfile(public, spare)

    def close(self) -> None:
        """Remove the spare copy."""
        shutil.rmtree(self._spare)
