"""A folder of recorded episodes, whoever wrote it."""

import copy
import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Dict
from numpy.typing import NDArray

from blockrl.envs.common.errors import InputError
from blockrl.envs.datasets.actions import Rows, bounds, matching_columns, offsets
from blockrl.envs.goal.scaling import Frames, image_axes, image_sides
from blockrl.envs.goal.spaces import image_entry, named_entries, named_spaces

_UNBOUNDED = 1e6
_LEAST_USED = 0.01
"""The part of a declared range that the recorded actions must span, or it is a placeholder."""


class Dataset(ABC):
    """An episode of n steps has n + 1 frames. All that is read is checked against its metadata.

    A fault is an `InputError` that says where it is.

    Args:
        format: Such as `LeRobot v3.0`.
        space: The observations'.
        lengths: The steps of each episode, by the number that the dataset gives it.
        declared: The low and the high of the actions, which may be infinite.
    """

    def __init__(self, format: str, space: Dict, lengths: dict[int, int], declared: Rows) -> None:
        self.format, self.space, self.declared = format, space, declared
        self.numbers, self.lengths = list(lengths), list(lengths.values())
        self._entries, self._spaces = named_entries(space), named_spaces(space)
        self._cached: dict[str | None, list[Rows]] = {}

    @abstractmethod
    def where(self, episode: int) -> str:
        """Return its file and its number, for a message."""

    def axis_names(self, name: str | None) -> list[str]:
        """Return the name of each number in a vector, or in an action, if they are declared."""
        return []

    def only(self, kept: Callable[[int], bool]) -> Self:
        """Return the dataset in which all other episodes have no steps, and are never read."""
        other = copy.copy(self)
        other.lengths = [steps * kept(episode) for episode, steps in enumerate(self.lengths)]
        other._cached = {}
        return other

    def images(self, episode: int, name: str, start: int, stop: int) -> Iterator[Frames]:
        """Yield a camera's frames from `start` to `stop`, both included, as RGB bytes."""
        entry = image_entry((name,), self._spaces[name])
        with reading(self.where(episode)):
            for stored in self._images(episode, name, start, stop):
                image = entry.image({name: stored})
                if image.shape[:2] != (sides := image_sides(entry.shape)):
                    raise InputError(
                        f"the frames of {name!r} are {image.shape[1]}×{image.shape[0]}, but its "
                        f"metadata declares {sides[1]}×{sides[0]}. Correct the metadata"
                    )
                yield image

    def vectors(self, episode: int, name: str | None) -> Rows:
        """Return a vector at every frame, or with no name the recorded action at every step."""
        what, steps = repr(name) if name else "the actions", self.lengths[episode]
        width = math.prod(self._entries[name].shape) if name else self.declared.shape[1]
        if not steps:
            return np.zeros((1 if name else 0, width), np.float32)
        with reading(self.where(episode)), np.errstate(over="ignore"):
            values = np.asarray(self._vectors(episode, name), np.float32)
            values = values.reshape(len(values), -1)
            if values.shape[1] != width:
                raise InputError(f"a row of {what} has {values.shape[1]} numbers, not {width}")
            if len(bad := np.flatnonzero(~np.isfinite(values).all(1))):
                raise InputError(
                    f"there is NaN or infinity in {what}, at frame {bad[0]}. Mend it, or set "
                    f"data.skip={self.numbers[episode]}"
                )
        return values

    def actions(self, relative_to: str | None) -> list[Rows]:
        """Return each episode's actions, or their offsets from a vector."""
        if relative_to not in self._cached:
            self._cached[relative_to] = (
                self._offsets(relative_to)
                if relative_to
                else [self.vectors(episode, None) for episode in range(len(self.lengths))]
            )
        return self._cached[relative_to]

    def action_bounds(self, relative_to: str | None) -> NDArray[np.float64]:
        """Return the declared low and high, or else the recorded ones, without glitches."""
        actions = np.concatenate(self.actions(relative_to))
        targets = np.concatenate(self.actions(None)) if relative_to else None
        recorded = bounds(actions, np.array(self.lengths), targets)
        if relative_to:
            return recorded
        declared = self.declared.astype(np.float64)
        used = np.ptp(recorded, axis=0)
        meant = (used == 0) | (used >= _LEAST_USED * np.ptp(declared, axis=0))
        return np.where(meant & (np.abs(declared) < _UNBOUNDED).all(0), declared, recorded)

    def digest(self, relative_to: str | None) -> str:
        """Return a hash of its shapes, its actions, and the vector that they are relative to."""
        shapes = {name: entry.shape for name, entry in self._entries.items()}
        found = hashlib.sha256(repr(sorted(shapes.items())).encode())
        for episode in np.flatnonzero(self.lengths).tolist():
            found.update(f"{episode} {self.lengths[episode]}".encode())
            found.update(self.actions(None)[episode].tobytes())
            found.update(self.vectors(episode, relative_to).tobytes() if relative_to else b"")
        return found.hexdigest()[:16]

    def verify(self, names: Sequence[str]) -> None:
        """Look for the faults that show quickly: in any vector, and in the very last frame."""
        self.actions(None)
        episodes = np.flatnonzero(self.lengths).tolist()
        for name in names:
            if image_axes(self._entries[name].shape):
                steps = self.lengths[episodes[-1]]
                list(self.images(episodes[-1], name, steps, steps))
            else:
                for episode in episodes:
                    self.vectors(episode, name)

    @abstractmethod
    def _images(self, episode: int, name: str, start: int, stop: int) -> Iterator[NDArray[Any]]:
        """Yield them as they are stored."""

    @abstractmethod
    def _vectors(self, episode: int, name: str | None) -> NDArray[Any]:
        """Return them as they are stored, once their count has been checked."""

    def _offsets(self, name: str) -> list[Rows]:
        widths = self.declared.shape[1], math.prod(self._entries[name].shape)
        columns = matching_columns(self.axis_names(None), self.axis_names(name), *widths)
        readings = [self.vectors(at, name)[:-1, columns] for at in range(len(self.lengths))]
        found = offsets(np.concatenate(self.actions(None)), np.concatenate(readings))
        return np.split(found, np.cumsum(self.lengths[:-1]))


@contextmanager
def reading(where: Path | str) -> Iterator[None]:
    """Turn what a library raises for a damaged file into an error that names the place."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"Cannot read {where}: {error} is missing.") from None
    except (
        OSError,
        ValueError,
        TypeError,
        IndexError,
        AttributeError,
        ArithmeticError,
        AssertionError,
    ) as error:
        cause = str(error).rstrip(".") or "it is not laid out as its format requires"
        raise InputError(f"Cannot read {where}: {cause}.") from None
