"""A dataset as the learner gets it: in a policy's layout, with actions in [-1, 1]."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blockrl.envs.datasets.contract import Dataset
from blockrl.envs.datasets.settings import LOGS, DataSettings
from blockrl.envs.errors import InputError, suggest
from blockrl.envs.goal.contract import GoalTaskSpec
from blockrl.envs.goal.layout import Entry
from blockrl.envs.goal.rollouts import Recording
from blockrl.envs.goal.scaling import image_axes, resize, unscale_actions
from blockrl.envs.goal.settings import GoalEnvSettings
from blockrl.envs.goal.spaces import image_entry, lay_out, named_entries, named_spaces, with_goals
from blockrl.envs.loading import load_extra

_PIECE = 500


class Piece(NamedTuple):
    """Some steps of one episode."""

    episode: int
    start: int
    stop: int

    @property
    def steps(self) -> int:
        """How many."""
        return self.stop - self.start


def open_dataset(path: Path) -> Dataset:
    """Return the dataset in a folder."""
    kinds = {
        "meta/info.json": ("lerobot:LeRobotDataset", path),
        "data/metadata.json": ("minari:MinariDataset", path / "data"),
        "metadata.json": ("minari:MinariDataset", path),
    }
    for index, (reader, folder) in kinds.items():
        if (path / index).is_file():
            return _opened(reader, folder, (path / index).stat().st_mtime_ns)
    found = "is no dataset" if path.exists() else "does not exist"
    raise InputError(
        f"data.path: {path} {found}. Name a Minari dataset's folder, which holds "
        "data/metadata.json, or a LeRobot one's, which holds meta/info.json."
    )


@functools.lru_cache(maxsize=2)
def _opened(reader: str, folder: Path, stamp: int) -> Dataset:
    dataset: Dataset = load_extra(f"blockrl.envs.datasets.{reader}", "data")(folder)
    if not sum(dataset.lengths):
        raise InputError(f"data.path: {folder} holds no step. Record some episodes.")
    return dataset


@functools.lru_cache(maxsize=2)
def _action_bounds(dataset: Dataset, relative_to: str | None) -> NDArray[Any]:
    """Where they span 0 they are made to lie evenly about it, so that sums of actions hold."""
    if relative_to is not None:
        (relative_to,) = _match("relative_to", [relative_to], _vectors(dataset))
        shape, axes = _offered(dataset)[relative_to].shape, dataset.action_bounds(None).shape[1:]
        if shape != axes:
            raise InputError(
                f"data.relative_to: {relative_to!r} has the shape {shape}, and an action {axes}."
            )
    low, high = dataset.action_bounds(relative_to).astype(np.float64)
    widest, signed = np.maximum(-low, high), (low < 0) & (high > 0)
    return np.array([np.where(signed, -widest, low), np.where(signed, widest, high)])


def task_spec_of(data: DataSettings, settings: GoalEnvSettings) -> GoalTaskSpec:
    """Return the spaces of a policy that acts where the dataset was recorded."""
    dataset = open_dataset(data.path)
    if not _images(dataset):
        raise InputError(f"data.path: {data.path} has no images, but {dataset.space}.")
    chosen = {
        "cameras": _match("cameras", data.cameras or settings.cameras, _images(dataset)),
        "proprio": _match("proprio", data.proprio or settings.proprio, _vectors(dataset)),
    }
    layout, findings = lay_out(with_goals(dataset.space), settings.model_copy(update=chosen))
    low, high = map(tuple, _action_bounds(dataset, data.relative_to).tolist())
    domains: Any = {"train": (LOGS,), "validation": (), "test": ()}
    notes = tuple(found for found in findings if found.level == "ok")
    return GoalTaskSpec(settings.horizon, low, high, layout, domains, notes, playable=False)


class Logs:
    """Reads pieces of a dataset for a task's policy."""

    def __init__(self, data: DataSettings, task_spec: GoalTaskSpec) -> None:
        self.dataset, self.task_spec = open_dataset(data.path), task_spec
        layout, images = task_spec.layout, _images(self.dataset)
        cameras = data.cameras or [camera.image.name for camera in layout.cameras]
        alone = len(images) == len(layout.cameras) == 1 and not data.cameras
        self.cameras = images if alone else _match("cameras", cameras, images)
        proprio = data.proprio or [entry.name for entry in layout.proprio]
        self.proprio = _match("proprio", proprio, _vectors(self.dataset))
        base = [data.relative_to] if data.relative_to else []
        self._base = _match("relative_to", base, _vectors(self.dataset))
        self.action_bounds = _action_bounds(self.dataset, data.relative_to)
        """The dataset's own low and high."""
        self._spaces = named_spaces(self.dataset.space)
        numbers = sum(int(np.prod(self._spaces[name].shape or ())) for name in self.proprio)
        for what, own, wanted in (
            ("cameras", len(self.cameras), len(layout.cameras)),
            ("numbers of proprio", numbers, layout.proprio_size),
            ("action axes", self.action_bounds.shape[1], len(task_spec.action_low)),
        ):
            if own != wanted:
                raise InputError(f"data: {data.path} gives {own} {what}, but env has {wanted}.")

    @property
    def names(self) -> list[str]:
        """All that is read of its observations."""
        return list(dict.fromkeys([*self.cameras, *self.proprio, *self._base]))

    def pieces(self) -> list[Piece]:
        """Return all its steps, with long episodes cut."""
        return [
            Piece(episode, start, min(start + _PIECE, steps))
            for episode, steps in enumerate(self.dataset.lengths)
            for start in range(0, steps, _PIECE)
        ]

    def read(self, piece: Piece) -> Recording:
        """Return a piece. Only one image at a time is held at its recorded size."""
        task_spec, where = self.task_spec, self.dataset.where(piece.episode)
        columns, actions = self.dataset.read(piece.episode, self.names, piece.start, piece.stop)
        views = []
        for name in self.cameras:
            entry = image_entry((name,), self._spaces[name])
            images = (entry.image({name: image}) for image in columns.pop(name))
            views.append(np.array([resize(image, task_spec.layout.size) for image in images]))
        vectors = {
            name: np.array(list(values), np.float32).reshape(piece.steps + 1, -1)
            for name, values in columns.items()
        }
        for name, values in {"the actions": actions, **vectors}.items():
            if not np.isfinite(values).all():
                raise InputError(f"Cannot read {where}: there is NaN or infinity in {name}.")
        for name in self._base:
            actions = actions - vectors[name][:-1]
        nothing = np.zeros((piece.steps + 1, 0), np.float32)
        return Recording(
            np.concatenate(views, axis=1),
            np.concatenate([nothing, *(vectors[name] for name in self.proprio)], axis=1),
            unscale_actions(actions, task_spec.action_low, task_spec.action_high),
        )


def _offered(dataset: Dataset) -> dict[str, Entry]:
    entries = named_entries(dataset.space).items()
    return {n: at for n, at in entries if not n.startswith(("desired_goal", "achieved_goal"))}


def _images(dataset: Dataset) -> list[str]:
    return [name for name, entry in _offered(dataset).items() if image_axes(entry.shape)]


def _vectors(dataset: Dataset) -> list[str]:
    return [name for name, entry in _offered(dataset).items() if not image_axes(entry.shape)]


def _match(key: str, names: Sequence[str], offered: list[str]) -> list[str]:
    """Return the dataset's names for these. `front` stands for `observation.images.front`."""
    matched = []
    for name in names:
        fitting = [name] if name in offered else [n for n in offered if n.endswith(f".{name}")]
        if len(fitting) != 1:
            hint = suggest(name, offered) if offered else "It has none of that kind."
            raise InputError(f"data.{key}: the dataset has no {name!r}. {hint}")
        matched += fitting
    return matched
