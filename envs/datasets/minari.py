"""Read and write Minari's datasets, with Minari."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import minari
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from numpy.typing import NDArray

from blockrl.envs.datasets.contract import Columns
from blockrl.envs.errors import InputError
from blockrl.envs.goal.spaces import as_dict, named_entries

_VERIFIED = 50_000
"""Steps. Minari decodes whole episodes, so a fault in a later one shows when it is read."""


class MinariDataset:
    """`folder` holds `metadata.json`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        with _reading(str(folder)):
            metadata = MinariStorage.read_raw_metadata(folder)
            # Minari would make the environment that the file names, and so run its code.
            if not {"observation_space", "action_space"} <= metadata.keys():
                raise InputError("its metadata.json does not state the spaces")
            self._dataset = minari.MinariDataset(folder)
            found = self._dataset.storage.get_episode_metadata(self._dataset.episode_indices)
            self.lengths = [int(episode["total_steps"]) for episode in found]
        self.format = f"Minari {metadata['minari_version']}"
        self.space = as_dict(self._dataset.observation_space)
        self._entries = named_entries(self.space)
        self._last: tuple[int, Any] = (-1, None)

    def where(self, episode: int) -> str:
        """Return its file and its number, for a message."""
        single = self._folder / "main_data.hdf5"
        return f"{single if single.exists() else self._folder / str(episode)}, episode {episode}"

    def action_bounds(self, relative_to: str | None) -> NDArray[Any]:
        """Return those of the action space, or the widest offsets in the first episodes."""
        space = self._dataset.action_space
        if not isinstance(space, Box) or len(space.shape) != 1:
            raise InputError(f"{self._folder} has the actions {space}. Give continuous ones.")
        if relative_to is None and space.is_bounded():
            return np.array([space.low, space.high])
        names, extremes = [relative_to] if relative_to else [], []
        for episode in self._first_episodes():
            columns, actions = self.read(episode, names, 0, self.lengths[episode])
            offsets = actions - (np.asarray(columns[relative_to])[:-1] if relative_to else 0)
            extremes += [offsets.min(0), offsets.max(0)] if len(offsets) else []
        return np.array([np.nanmin(extremes, 0), np.nanmax(extremes, 0)])

    def verify(self, names: Sequence[str]) -> None:
        """Read the first episodes."""
        for episode in self._first_episodes():
            self.read(episode, names, 0, 0)

    def read(
        self, episode: int, names: Sequence[str], start: int, stop: int
    ) -> tuple[Columns, NDArray[Any]]:
        """Return the frames from `start` to `stop`, both included, and the actions between."""
        with _reading(self.where(episode)):
            if self._last[0] != episode:
                self._last = (episode, self._dataset[episode])
            data, columns = self._last[1], Columns()
            nested = isinstance(data.observations, dict)
            observations = data.observations if nested else {"observation": data.observations}
            if len(data.actions) != (steps := self.lengths[episode]):
                raise InputError(f"it has {len(data.actions)} actions for {steps} steps")
            for name in names:
                if len(values := self._entries[name].find(observations)) != steps + 1:
                    raise InputError(
                        f"it has {len(values)} frames of {name!r} for {steps} actions, where "
                        "there should be one more frame than actions"
                    )
                columns[name] = values[start : stop + 1]
        return columns, np.asarray(data.actions[start:stop])

    def _first_episodes(self) -> range:
        return range(min(1 + int((np.cumsum(self.lengths) < _VERIFIED).sum()), len(self.lengths)))


class MinariWriter:
    """Adds whole episodes to a new dataset, which is sound after each. Images lose nothing."""

    def __init__(self, folder: Path, spaces: tuple[Space[Any], Space[Any]], player: str) -> None:
        self._storage = MinariStorage.new(folder / "data", *spaces, jpeg_encoding=False)
        name = re.sub(r"[^-\w]+", "_", re.sub(r"-v\d+$", "", folder.name), flags=re.ASCII)
        self._storage.update_metadata(
            {
                "dataset_id": f"{name}-v0",
                "minari_version": minari.__version__,
                "algorithm_name": player,
            }
        )

    def add(self, observations: Any, actions: Any, rewards: Any, terminated: bool) -> None:
        """Write an episode, given each part as one array."""
        last = np.arange(len(actions)) == len(actions) - 1
        episode = EpisodeBuffer(
            observations=observations,
            actions=actions,
            rewards=rewards,
            terminations=list(last & terminated),
            truncations=list(last & (not terminated)),
        )
        self._storage.update_episodes([episode])


@contextmanager
def _reading(where: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, AssertionError) as error:
        cause = str(error).rstrip(".") or "it is not laid out as Minari expects"
        raise InputError(f"Cannot read {where}: {cause}.") from None
