"""A folder of recorded episodes, whoever wrote it."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Protocol

from gymnasium.spaces import Dict
from numpy.typing import NDArray

Columns = dict[str, Iterable[NDArray[Any]]]
"""Images or vectors by name, each with an array a frame."""


class Dataset(Hashable, Protocol):
    """An episode of n steps has n + 1 frames. A fault is an `InputError` that says where it is."""

    @property
    def format(self) -> str:
        """Such as `LeRobot v3.0`."""

    @property
    def space(self) -> Dict:
        """The observations'."""

    @property
    def lengths(self) -> Sequence[int]:
        """Each episode's steps."""

    def where(self, episode: int) -> str:
        """Return its file and its number, for a message."""

    def action_bounds(self, relative_to: str | None) -> NDArray[Any]:
        """Return the low and the high of the actions, or of their offsets from a vector."""

    def verify(self, names: Sequence[str]) -> None:
        """Look for faults in the actions and in these parts of the observations."""

    def read(
        self, episode: int, names: Sequence[str], start: int, stop: int
    ) -> tuple[Columns, NDArray[Any]]:
        """Return the frames from `start` to `stop`, both included, and the actions between."""
