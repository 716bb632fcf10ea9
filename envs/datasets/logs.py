"""A dataset as the learner gets it: in a policy's layout, with actions in [-1, 1]."""

import functools
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Dict
from numpy.typing import NDArray

from blockrl.envs.common.errors import InputError, suggest
from blockrl.envs.common.loading import load_extra
from blockrl.envs.datasets.contract import Dataset
from blockrl.envs.datasets.settings import LOGS, DataSettings, Fingerprint, in_ranges
from blockrl.envs.goal.contract import GoalTaskSpec
from blockrl.envs.goal.layout import Entry
from blockrl.envs.goal.rollouts import Recording
from blockrl.envs.goal.scaling import image_axes, resize, unscale_actions
from blockrl.envs.goal.settings import GoalEnvSettings
from blockrl.envs.goal.spaces import lay_out, named_entries, with_goals

_PIECE = 500
_ROUNDING = 1e-6
_SLACK = 1e-4
"""The part of their width by which rounding may take an action past its bounds."""
_NOT_FIXED_RGB = re.compile("depth|wrist|gripper|hand", re.IGNORECASE)
"""In the name of an image that makes a poor default camera."""
# Every trial of a sweep, and every check of a run, asks again.
_digest = functools.lru_cache(maxsize=2)(Dataset.digest)
_recorded_bounds = functools.lru_cache(maxsize=2)(Dataset.action_bounds)


class Piece(NamedTuple):
    """Some steps of one episode."""

    episode: int
    start: int
    stop: int

    @property
    def steps(self) -> int:
        """How many."""
        return self.stop - self.start


def open_dataset(path: Path, actions: str | None = None) -> Dataset:
    """Return the dataset in a folder."""
    kinds = {
        "meta/info.json": ("lerobot:LeRobotDataset", path),
        "data/metadata.json": ("minari:MinariDataset", path / "data"),
        "metadata.json": ("minari:MinariDataset", path),
    }
    for index, (reader, folder) in kinds.items():
        if (path / index).is_file():
            stats = (file.stat() for file in folder.rglob("*") if file.is_file())
            stamp = hash(frozenset((at.st_ino, at.st_mtime_ns, at.st_size) for at in stats))
            return _opened(reader, folder, actions, stamp)
    found = "is no dataset" if path.exists() else "does not exist"
    raise InputError(
        f"data.path: {path} {found}. Name a Minari dataset's folder, which holds "
        "data/metadata.json, or a LeRobot one's, which holds meta/info.json."
    )


@functools.lru_cache(maxsize=2)
def _opened(reader: str, folder: Path, actions: str | None, stamp: int) -> Dataset:
    dataset: Dataset = load_extra(f"blockrl.envs.datasets.{reader}", "data")(folder, actions)
    if not sum(dataset.lengths):
        raise InputError(f"data.path: {folder} holds no step. Record some episodes.")
    return dataset


def _selected(data: DataSettings) -> tuple[Dataset, bool]:
    """Return the episodes that a run reads, and whether they are those that it started with."""
    whole, found = open_dataset(data.path, data.actions), data.fingerprint
    if found and found.digest:
        first = _first(whole, data.skip, found.episodes)
        if _digest(first, _base(data, whole)) == found.digest:
            return first, True
    return _first(whole, data.skip, None), not (found and found.digest)


@functools.lru_cache(maxsize=2)
def _first(whole: Dataset, skip: str, count: int | None) -> Dataset:
    kept = {at for at, number in enumerate(whole.numbers[:count]) if not in_ranges(number, skip)}
    if not sum(whole.lengths[at] for at in kept):
        raise InputError(f"data.skip={skip} leaves no step to read. Skip fewer episodes.")
    return whole.only(kept.__contains__)


def fingerprinted(data: DataSettings, *, with_bounds: bool) -> DataSettings:
    """Return the settings of a new run, with a fingerprint of the dataset as it is now."""
    dataset, _ = _selected(data)
    low, high = _action_bounds(data, dataset).tolist() if with_bounds else ([], [])
    digest = _digest(dataset, _base(data, dataset))
    found = Fingerprint(
        episodes=len(dataset.lengths), digest=digest, action_low=low, action_high=high
    )
    return data.model_copy(update={"fingerprint": found})


def require_unchanged(data: DataSettings) -> None:
    """Raise `InputError` unless the dataset still holds the episodes that a run started with."""
    if not _selected(data)[1]:
        raise InputError(
            f"data.path: {data.path} no longer holds the episodes that this run started with. "
            "Give the original in data.path, or train a new run on this one with --from."
        )


def _base(data: DataSettings, dataset: Dataset) -> str | None:
    names = [data.relative_to] if data.relative_to else []
    return next(iter(_match("relative_to", names, _vectors(dataset))), None)


def _action_bounds(data: DataSettings, dataset: Dataset) -> NDArray[np.float64]:
    if given := next((at for at in (data, data.fingerprint) if at and at.action_low), None):
        return np.array([given.action_low, given.action_high])
    low, high = bounds = _recorded_bounds(dataset, _base(data, dataset))
    if len(flat := np.flatnonzero(high - low <= _ROUNDING * np.abs(bounds).max(0))):
        raise InputError(
            f"data.path: action axis {flat[0]} of {data.path} is always {low[flat[0]]:g}, so its "
            "bounds would have no width. Record play that moves it, or give the bounds in "
            "data.action_low and data.action_high."
        )
    return bounds


def task_spec_of(data: DataSettings, settings: GoalEnvSettings) -> GoalTaskSpec:
    """Return the spaces of a policy that acts where the dataset was recorded."""
    dataset, _ = _selected(data)
    if not _images(dataset):
        raise InputError(f"data.path: {data.path} has no images, but {dataset.space}.")
    chosen = {
        "cameras": _match("cameras", data.cameras or settings.cameras, _images(dataset)),
        "proprio": _match("proprio", data.proprio or settings.proprio, _vectors(dataset)),
    }
    # The first image is the default camera, so they keep the dataset's order.
    space = with_goals(dataset.space)
    keys = sorted({**dataset.space, **space}, key=lambda key: bool(_NOT_FIXED_RGB.search(key)))
    space = Dict([(key, space[key]) for key in keys])
    layout, findings = lay_out(space, settings.model_copy(update=chosen))
    low, high = map(tuple, _action_bounds(data, dataset).tolist())
    domains: Any = {"train": (LOGS,), "validation": (), "test": ()}
    notes = tuple(found for found in findings if found.level == "ok")
    return GoalTaskSpec(settings.horizon, low, high, layout, domains, notes, playable=False)


class Logs:
    """Reads pieces of a dataset for a task's policy."""

    def __init__(self, data: DataSettings, task_spec: GoalTaskSpec) -> None:
        self.data, self.dataset, self.task_spec = data, _selected(data)[0], task_spec
        layout, images = task_spec.layout, _images(self.dataset)
        cameras = data.cameras or [camera.image.name for camera in layout.cameras]
        alone = len(images) == len(layout.cameras) == 1 and not data.cameras
        self.cameras = images if alone else _match("cameras", cameras, images)
        proprio = data.proprio or [entry.name for entry in layout.proprio]
        self.proprio = _match("proprio", proprio, _vectors(self.dataset))
        entries = _offered(self.dataset)
        numbers = sum(math.prod(entries[name].shape) for name in self.proprio)
        for what, own, wanted in (
            ("cameras", len(self.cameras), len(layout.cameras)),
            ("numbers of proprio", numbers, layout.proprio_size),
            ("action axes", self.dataset.declared.shape[1], len(task_spec.action_low)),
        ):
            if own != wanted:
                whose = "env" if task_spec.playable else "the policy"
                raise InputError(f"data: {data.path} gives {own} {what}, but {whose} has {wanted}.")
        self.actions = self.dataset.actions(_base(data, self.dataset))
        """Each episode's, in the dataset's units."""

    def beyond_bounds(self, episode: int) -> NDArray[np.bool_]:
        """Return which actions of an episode the policy cannot take, [steps, axes]."""
        low, high = np.array([self.task_spec.action_low, self.task_spec.action_high])
        actions, slack = self.actions[episode], _SLACK * (high - low)
        return (actions < low - slack) | (actions > high + slack)

    def pieces(self) -> list[Piece]:
        """Return the steps whose actions are within the bounds, with long episodes cut."""
        pieces = []
        whole = bool(self.data.fingerprint and self.data.fingerprint.all_steps)
        for episode in range(len(self.actions)):
            within = whole | ~self.beyond_bounds(episode).any(1)
            edges = np.flatnonzero(np.diff(within, prepend=False, append=False))
            for first, end in edges.reshape(-1, 2).tolist():
                starts = range(first, end, _PIECE)
                pieces += [Piece(episode, start, min(start + _PIECE, end)) for start in starts]
        if not pieces:
            raise InputError(
                f"data.path: no action of {self.data.path} is within the policy's bounds, "
                f"{self.task_spec.action_low} to {self.task_spec.action_high}. Check its units."
            )
        return pieces

    def read(self, piece: Piece) -> Recording:
        """Return a piece. Only one image at a time is held at its recorded size."""
        (episode, start, stop), task_spec = piece, self.task_spec
        views = [
            np.array([resize(image, task_spec.layout.size) for image in images])
            for images in (self.dataset.images(episode, name, start, stop) for name in self.cameras)
        ]
        vectors = [self.dataset.vectors(episode, name)[start : stop + 1] for name in self.proprio]
        actions = self.actions[episode][start:stop]
        return Recording(
            np.concatenate(views, axis=1),
            np.concatenate([np.zeros((piece.steps + 1, 0), np.float32), *vectors], axis=1),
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
