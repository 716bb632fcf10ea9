"""One connection to one robot, however often a command asks for an instance."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import gymnasium
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from blockrl.envs.common.adapter import Env

_ATTEMPTS = 3
"""To connect again, and also the drops in a row that end a run."""

_kept: list["Connection"] = []
_keepers: list[object] = []


class EpisodeLostError(ConnectionError):
    """The connection dropped and is back. The episode under way must begin again."""


class Connection(gymnasium.Wrapper[Any, Any, Any, Any]):
    """An instance that is made anew after an `OSError`, and stays open within `keeping`."""

    def __init__(self, key: str, make: Callable[[], Env]) -> None:
        super().__init__(make())
        self.key, self._make = key, make
        self._open, self._whole, self._drops = True, False, 0

    def reset(self, **arguments: Any) -> Any:
        """Begin an episode."""
        self._drops *= not self._whole
        with self._reconnecting():
            return self.env.reset(**arguments)

    def step(self, action: Any) -> Any:
        """Take an action."""
        with self._reconnecting():
            result = self.env.step(action)
        self._whole = True
        return result

    def close(self) -> None:
        """Close the instance, unless it is being kept."""
        if self not in _kept:
            self._disconnect()

    @contextmanager
    def _reconnecting(self) -> Iterator[None]:
        if not self._open:
            self._connect()
        try:
            yield
        except OSError as error:
            self._whole, self._drops = False, self._drops + 1
            with suppress(OSError):
                self._disconnect()
            if self._drops >= _ATTEMPTS:
                raise
            self._connect()
            raise EpisodeLostError(f"{type(error).__name__}: {error}") from error

    def _connect(self) -> None:
        retrying = Retrying(
            retry=retry_if_exception_type(OSError),
            stop=stop_after_attempt(_ATTEMPTS),
            wait=wait_exponential(),
            reraise=True,
        )
        self.env, self._open = retrying(self._make), True

    def _disconnect(self) -> None:
        if self._open:
            self._open = False
            self.env.close()


def connect(key: str, make: Callable[[], Env]) -> Connection:
    """Return the kept instance if it has this key. Otherwise close that, and make one."""
    if _kept and _kept[0].key == key:
        return _kept[0]
    release()
    connection = Connection(key, make)
    if _keepers:
        _kept.append(connection)
    return connection


@contextmanager
def keeping() -> Iterator[None]:
    """Keep a robot's instance open until the outermost such block ends, however it ends."""
    _keepers.append(None)
    try:
        yield
    finally:
        _keepers.pop()
        if not _keepers:
            release()


def release() -> None:
    """Close the kept instance now, so that another process may connect."""
    if _kept:
        _kept.pop().close()
