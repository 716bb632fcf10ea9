"""`checkpoint/`: a manifest a checkpoint, and the chunks that manifests share."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

from blockrl.algorithms.core.packing import chunk_names, digest
from blockrl.envs.errors import InputError
from blockrl.platform.runs.files import FORMAT, write_atomically

_CHUNKS_A_CALL = 16


class Learners(Protocol):
    """The learner calls that move a state."""

    def first(self, name: str, *args: Any) -> Any:
        """Call one learner."""

    def all(self, name: str, *args: Any) -> Any:
        """Call every learner."""


class _DamagedError(Exception):
    pass


class Checkpoints:
    """Saves and restores learners. Only the driver touches the disk, a few chunks at a time."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._chunks = folder / "chunks"

    def save(self, learners: Learners, iteration: int, driver: dict[str, Any], keep: int) -> None:
        """Write the chunks that are new, then the manifest, then drop older checkpoints."""
        state = learners.first("pack")
        new = [name for name in chunk_names(state) if not (self._chunks / name).exists()]
        try:
            for names in _batches(new):
                chunks = learners.first("read_chunks", names)
                write_atomically({self._chunks / name: data for name, data in chunks.items()})
            body = {"driver": driver, "learner": state}
            manifest = {"format": FORMAT, "digest": digest(json.dumps(body).encode()), **body}
            path = self._folder / f"{iteration:09d}.json"
            write_atomically({path: json.dumps(manifest).encode()})
            learners.first("drop_chunks")
        finally:
            self._prune(keep)  # After a failure this frees what the unfinished one took.

    def restore(self, learners: Learners, warn: Callable[[str], None]) -> dict[str, Any] | None:
        """Load the newest sound checkpoint and return the driver's part, or None with none yet."""
        damaged: list[Path] = []
        for path in self._manifests():
            try:
                manifest = _read(path)
                learners.all("begin_restore", manifest["learner"])
                for names in _batches(chunk_names(manifest["learner"])):
                    learners.all("write_chunks", {name: self._chunk(name) for name in names})
            except _DamagedError as error:
                warn(f"The checkpoint {path.name} is damaged: {error}.")
                damaged.append(path)
                continue
            learners.all("finish_restore")
            for unsound in damaged:
                unsound.unlink()
            self._prune(None)
            driver: dict[str, Any] = manifest["driver"]
            return driver
        if damaged:
            raise InputError(
                f"Every checkpoint in {self._folder} is damaged. Restore that folder from a "
                "copy, or delete it to train again from the start."
            )
        self._prune(None)
        return None

    def _manifests(self) -> list[Path]:
        return sorted(self._folder.glob("[0-9]*.json"), reverse=True)

    def _chunk(self, name: str) -> bytes:
        try:
            data = (self._chunks / name).read_bytes()
        except FileNotFoundError:
            raise _DamagedError(f"chunk {name} is missing") from None
        if digest(data) != name:
            raise _DamagedError(f"chunk {name} does not match its digest")
        return data

    def _prune(self, keep: int | None) -> None:
        needed: set[str] = set()
        for age, path in enumerate(self._manifests()):
            try:
                if keep is None or age < keep:
                    needed.update(chunk_names(_read(path)["learner"]))
                    continue
            except _DamagedError:
                pass
            path.unlink()
        for chunk in self._chunks.glob("*"):
            if chunk.name not in needed:
                chunk.unlink()


def _read(path: Path) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        newer = manifest["format"] > FORMAT
        if not newer:
            body = {"driver": manifest["driver"], "learner": manifest["learner"]}
            sound = digest(json.dumps(body).encode()) == manifest["digest"]
    except (ValueError, KeyError, TypeError):
        raise _DamagedError("its manifest cannot be read") from None
    if newer:
        raise InputError(f"{path} was written by a newer blockrl. Upgrade this one.")
    if not sound:
        raise _DamagedError("its manifest does not match its digest")
    return manifest


def _batches(names: list[str]) -> Iterator[list[str]]:
    return (names[i : i + _CHUNKS_A_CALL] for i in range(0, len(names), _CHUNKS_A_CALL))
