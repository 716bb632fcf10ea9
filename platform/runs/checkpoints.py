"""`checkpoint/`: a manifest a checkpoint, and the chunks that manifests share."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from blockrl.algorithms.core.packing import Unpacker, chunk_names, digest
from blockrl.algorithms.core.rllib.groups import Learners
from blockrl.algorithms.core.rllib.learner import MethodLearner
from blockrl.envs.errors import InputError
from blockrl.platform.runs.files import FORMAT, write_atomically

_CHUNKS_A_CALL = 16


class _DamagedError(Exception):
    pass


@dataclass(frozen=True)
class HeldState:
    """A learner's state, with those of its chunks that the folder lacked."""

    manifest: dict[str, Any]
    chunks: dict[str, Any]


class Checkpoints:
    """Saves and restores learners. Only the driver touches the disk, a few chunks at a time.

    Args:
        folder: Where.
        writing: A lock, which is held while the folder changes but never while a learner is asked.
    """

    def __init__(self, folder: Path, writing: AbstractContextManager[Any]) -> None:
        self._folder = folder
        self._chunks = folder / "chunks"
        self._writing = writing

    def save(self, learners: Learners, iteration: int, driver: dict[str, Any], keep: int) -> None:
        """Write the chunks that are new, then the manifest, then drop older checkpoints."""
        state = learners.first(MethodLearner.pack)
        try:
            for names in _batches(self._missing(state)):
                self._write_chunks(learners.first(MethodLearner.read_chunks, names))
            self._write_manifest(state, iteration, driver)
            learners.first(MethodLearner.drop_chunks)
        finally:
            with self._writing:
                self._prune(keep)  # After a failure this frees what the unfinished one took.

    def hold(self, learners: Learners, earlier: HeldState | None) -> HeldState:
        """Copy what `save` would write into memory, sharing chunks with an earlier copy."""
        state, known = learners.first(MethodLearner.pack), earlier.chunks if earlier else {}
        missing = self._missing(state)
        chunks = {name: known[name] for name in missing if name in known}
        for names in _batches([name for name in missing if name not in known]):
            chunks |= {
                k: data.copy()
                for k, data in learners.first(MethodLearner.read_chunks, names).items()
            }
        learners.first(MethodLearner.drop_chunks)
        return HeldState(state, chunks)

    def write(self, held: HeldState, iteration: int, driver: dict[str, Any]) -> bool:
        """Write a held state as a checkpoint, unless a later `save` has overtaken it."""
        with self._writing:
            if any(path.name >= _name(iteration) for path in self._manifests()):
                return False
            self._write_chunks(held.chunks)
            self._write_manifest(held.manifest, iteration, driver)
            return True

    def restore(self, learners: Learners, warn: Callable[[str], None]) -> dict[str, Any] | None:
        """Load the newest sound checkpoint and return the driver's part, or None with none yet."""
        damaged: list[Path] = []
        for path in self._manifests():
            try:
                manifest = _read(path)
                learners.all(MethodLearner.begin_restore, manifest["learner"])
                for names in _batches(chunk_names(manifest["learner"])):
                    learners.all(
                        MethodLearner.write_chunks, {name: self._chunk(name) for name in names}
                    )
            except _DamagedError as error:
                warn(f"The checkpoint {path.name} is damaged: {error}.")
                damaged.append(path)
                continue
            learners.all(MethodLearner.finish_restore)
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

    def _missing(self, state: dict[str, Any]) -> list[str]:
        return [name for name in chunk_names(state) if not (self._chunks / name).exists()]

    def _write_chunks(self, chunks: dict[str, Any]) -> None:
        with self._writing:
            write_atomically({self._chunks / name: data for name, data in chunks.items()})

    def _write_manifest(self, state: dict[str, Any], iteration: int, driver: Any) -> None:
        body = {"driver": driver, "learner": state}
        manifest = {"format": FORMAT, "digest": digest(json.dumps(body).encode()), **body}
        with self._writing:
            write_atomically({self._folder / _name(iteration): json.dumps(manifest).encode()})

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


def read_state(folder: Path) -> dict[str, Any]:
    """Return the learner's state in the newest sound checkpoint, or nothing. No file changes."""
    checkpoints = Checkpoints(folder, nullcontext())
    for path in checkpoints._manifests():
        with suppress(_DamagedError, FileNotFoundError):
            unpacker = Unpacker(manifest := _read(path)["learner"])
            for name in chunk_names(manifest):
                unpacker.put(name, checkpoints._chunk(name))
            state: dict[str, Any] = unpacker.state()
            return state
    return {}


def _name(iteration: int) -> str:
    return f"{iteration:09d}.json"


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
