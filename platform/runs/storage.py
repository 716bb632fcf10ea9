"""Where a run or a sweep lives: a folder, an `s3://` address, or the package itself."""

import fcntl
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, Protocol

from filelock import FileLock, Timeout

from blockrl.envs.common.errors import InputError
from blockrl.platform.runs.files import CHECKPOINTS, write_atomically

BUNDLED = Path(__file__).with_name("bundled")
"""Trained runs that come with blockrl, less their checkpoints."""
_LOCK_WAIT_S = 1.0
"""`is_locked` holds the lock for an instant, which must not turn a writer away."""


@dataclass(frozen=True)
class WorkingCopy:
    """Storage that is open for writing by this process alone."""

    path: Path
    publish: Callable[[], None]
    """Makes what is in `path` last. Call it whenever the files there agree with each other."""


class Storage(Protocol):
    """Somewhere to keep a run or a sweep."""

    @property
    def address(self) -> str:
        """What to call it on the command line, from any folder."""

    def child(self, name: str) -> "Storage":
        """Return the storage of a sweep's trial."""

    def names(self) -> set[str]:
        """Return the names at its top; none if it does not exist."""

    def files(self, folder: str) -> list[str]:
        """Return the path of each file directly inside one of its folders."""

    def get(self, name: str) -> bytes:
        """Return a file, or raise `FileNotFoundError`."""

    def attach(self, contents: Mapping[str, bytes]) -> None:
        """Write some of the `ATTACHMENTS`, without getting in a writer's way."""

    def reading(self) -> AbstractContextManager[Path]:
        """Give its files and those of its trials in a local folder, checkpoints perhaps not."""

    def writing(self, *, chunks: bool = True) -> AbstractContextManager[WorkingCopy]:
        """Give its own files in a local folder, and keep other writers out.

        Nothing stored changes unless the caller writes and publishes.
        Without `chunks`, the bulk of its checkpoints need not be there.
        """


def checkpoint_names(storage: Storage) -> list[str]:
    """Return the paths of a run's checkpoints, newest first."""
    names = storage.files(CHECKPOINTS)
    return sorted((name for name in names if re.search(r"/\d+\.json$", name)), reverse=True)


def bundled_runs() -> list[str]:
    """Return the names that may follow `bundled://`."""
    return sorted(spec.parent.name for spec in BUNDLED.glob("*/spec.yaml"))


@dataclass(frozen=True)
class LocalStorage:
    """A folder on this machine, or one that the cluster's nodes share."""

    path: Path

    @property
    def address(self) -> str:
        """The absolute path."""
        return str(self.path)

    def child(self, name: str) -> "LocalStorage":
        """Return the storage of a sweep's trial."""
        return LocalStorage(self.path / name)

    def names(self) -> set[str]:
        """Return the names in the folder."""
        return {entry.name for entry in self.path.glob("*")} if self.path.is_dir() else set()

    def files(self, folder: str) -> list[str]:
        """Return the path of each file directly inside one of its folders."""
        return [f"{folder}/{name}" for name in self.child(folder).names()]

    def get(self, name: str) -> bytes:
        """Return a file."""
        return (self.path / name).read_bytes()

    def attach(self, contents: Mapping[str, bytes]) -> None:
        """Write files that no trainer writes, and so need no lock."""
        write_atomically({self.path / name: data for name, data in contents.items()})

    def is_locked(self) -> bool:
        """Return whether a process is writing here."""
        try:
            with (self.path / ".lock").open("rb") as file:  # `FileLock` would open it to write.
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, FileNotFoundError)
        return False

    @contextmanager
    def reading(self) -> Iterator[Path]:
        """Give the folder."""
        if not self.path.is_dir():
            raise InputError(f"There is no folder {self.path}.")
        yield self.path

    @contextmanager
    def writing(self, *, chunks: bool = True) -> Iterator[WorkingCopy]:
        """Give the folder, under a lock that ends with this process at the latest."""
        lock = FileLock(self.path / ".lock", timeout=_LOCK_WAIT_S, thread_local=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise InputError(
                f"Another process is writing {self.path}. Wait for it to end, or end it."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from None
        try:
            yield WorkingCopy(self.path, publish=lambda: None)
        finally:
            lock.release()


class BundledStorage(LocalStorage):
    """A run that comes with blockrl. It can only be read."""

    @property
    def address(self) -> str:
        """`bundled://` and its name."""
        return f"bundled://{self.path.name}"

    def attach(self, contents: Mapping[str, bytes]) -> NoReturn:
        """Refuse."""
        self.writing()

    def writing(self, *, chunks: bool = True) -> NoReturn:
        """Refuse."""
        raise InputError(
            f"{self.address} is part of blockrl, and cannot be changed. To train on from its "
            f"weights, start a new run with --from {self.address}."
        )
