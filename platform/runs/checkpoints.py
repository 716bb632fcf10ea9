"""`checkpoint/`: a manifest for each checkpoint, and their chunks.

A chunk that two checkpoints share is stored twice, so that no single file is needed by both.
"""

import errno
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from blockrl.algorithms.core.rllib.groups import Learners
from blockrl.algorithms.core.rllib.learner import MethodLearner
from blockrl.algorithms.core.state.format import FORMAT
from blockrl.algorithms.core.state.packing import Unpacker, chunk_names, digest, without
from blockrl.algorithms.core.state.stateful import Stateful
from blockrl.envs.common.errors import InputError
from blockrl.platform.runs.files import CHECKPOINTS, NewerFormatError, write_atomically
from blockrl.platform.runs.migrations.checkpoints import migrate_state
from blockrl.platform.runs.storage import LocalStorage, Storage, checkpoint_names

T = TypeVar("T")
Manifest = dict[str, Any]

_CHUNKS_A_CALL = 16


class _DamagedError(Exception):
    pass


class Reader:
    """Reads a run's newest sound checkpoint, even while it trains. No file changes."""

    def __init__(self, storage: Storage, warn: Callable[[str], None] = lambda _: None) -> None:
        self._storage = storage
        self._warn = warn
        self.damaged: set[str] = set()
        """The files that were found to be of no use."""

    def verify(self) -> None:
        """Raise `InputError` if there are checkpoints, and none is sound."""

        def read(manifest: Manifest) -> None:
            for name in chunk_names(manifest["learner"]):
                self._chunk(name)

        self._newest(read)

    def state(self, *, but: str = "") -> tuple[dict[str, Any], dict[str, Any]] | None:
        """Return the learner's state `but` for one entry, and the driver's, if there are any."""

        def read(manifest: Manifest) -> tuple[dict[str, Any], dict[str, Any]]:
            return self._unpacked(without(manifest["learner"], but)).state(), manifest["driver"]

        return self._newest(read)

    def rehearse(self, trainer: Stateful) -> None:
        """Load a throwaway trainer, to see that it fits. It keeps its own, empty buffer."""

        def read(manifest: Manifest) -> None:
            unpacker = self._unpacked(without(manifest["learner"], "buffer"))
            empty = {name: own for name, own in trainer.state_dict().items() if name == "buffer"}
            state = migrate_state(empty | unpacker.state(), trainer, manifest["learner"])
            trainer.load_state_dict(state)

        self._newest(read)

    def restore(self, learners: Learners) -> dict[str, Any] | None:
        """Load the learners, and return the driver's state. None if there is no checkpoint."""

        def read(manifest: Manifest) -> dict[str, Any]:
            learners.all(MethodLearner.begin_restore, manifest["learner"])
            for names in _batches(chunk_names(manifest["learner"])):
                learners.all(MethodLearner.write_chunks, {n: self._chunk(n) for n in names})
            learners.all(MethodLearner.finish_restore)
            return dict(manifest["driver"])

        return self._newest(read)

    def _newest(self, read: Callable[[Manifest], T]) -> T | None:
        faults: list[str] = []
        names = checkpoint_names(self._storage)
        while names:
            name, *older = names
            try:
                found = read(_parse(self._get(name), name))
            except _DamagedError as error:
                if name in (now := checkpoint_names(self._storage)):
                    self.damaged.add(name)
                    faults.append(f"The checkpoint {Path(name).name} is damaged: {error}.")
                names = older if name in now else now  # Otherwise a trainer has replaced it.
                continue
            for fault in faults:
                self._warn(f"warning: {fault}")
            return found
        if faults:
            raise InputError(
                f"Every checkpoint of the run is damaged. {faults[0]} Restore "
                "checkpoint/ from a copy, or delete it and policy/ to train again from the start."
            )
        return None

    def _unpacked(self, learner: Manifest) -> Unpacker:
        unpacker = Unpacker(learner)
        for name in chunk_names(learner):
            unpacker.put(name, self._chunk(name))
        return unpacker

    def _chunk(self, name: str) -> bytes:
        for file in _files_of(name):
            if digest(data := self._get(file)) == name:
                if file.endswith(".copy"):
                    self._warn(f"warning: The chunk {name} is damaged, so its copy is used.")
                return data
            self.damaged.add(file)
        raise _DamagedError(f"chunk {name} is missing or does not match its digest")

    def _get(self, file: str) -> bytes:
        try:
            return self._storage.get(file)
        except OSError as error:
            if isinstance(error, FileNotFoundError) or error.errno == errno.EIO:
                return b""
            raise


def save_checkpoint(
    run: Path, learners: Learners, iteration: int, driver: dict[str, Any], keep: int
) -> None:
    """Write the chunks that are needed, then the manifest, then drop older checkpoints.

    Only the driver touches the disk, a few chunks at a time.
    """
    state = learners.first(MethodLearner.pack)
    # A chunk that is there already belongs to an earlier checkpoint, and so gets its second file.
    lacking = {
        name: [run / file for file in _files_of(name)[:keep] if not (run / file).exists()]
        for name in chunk_names(state)
    }
    try:
        for names in _batches([name for name, files in lacking.items() if files]):
            chunks = learners.first(MethodLearner.read_chunks, names)
            write_atomically({lacking[name][0]: data for name, data in chunks.items()})
        body = {"driver": driver, "learner": state}
        manifest = {"format": FORMAT, "digest": digest(json.dumps(body).encode()), **body}
        write_atomically(
            {run / CHECKPOINTS / f"{iteration:09d}.json": json.dumps(manifest).encode()}
        )
        learners.first(MethodLearner.drop_chunks)
    finally:
        prune(run, keep)  # After a failure this frees what the unfinished one took.


def prune(run: Path, keep: int | None = None) -> None:
    """Delete all but the newest so many readable checkpoints, and the chunks that those lack."""
    kept: list[Manifest] = []
    for name in checkpoint_names(LocalStorage(run)):
        if len(kept) != keep:
            with suppress(_DamagedError):
                kept.append(_parse((run / name).read_bytes(), name))
                continue
        (run / name).unlink()
    names = {name for manifest in kept for name in chunk_names(manifest["learner"])}
    needed = {run / file for name in names for file in _files_of(name)}
    for chunk in set((run / CHECKPOINTS / "chunks").glob("*")) - needed:
        chunk.unlink()


def read_state(folder: Path) -> dict[str, Any]:
    """Return the learner's state in a run's `checkpoint/`, or nothing."""
    found = Reader(LocalStorage(folder.parent)).state()
    return found[0] if found else {}


def _files_of(chunk: str) -> tuple[str, str]:
    return f"{CHECKPOINTS}/chunks/{chunk}", f"{CHECKPOINTS}/chunks/{chunk}.copy"


def _parse(data: bytes, name: str) -> Manifest:
    try:
        manifest: Manifest = json.loads(data)
        if manifest["format"] > FORMAT:
            raise NewerFormatError(f"{name} was written by a newer blockrl. Upgrade this one.")
        body = {"driver": manifest["driver"], "learner": manifest["learner"]}
        sound = digest(json.dumps(body).encode()) == manifest["digest"]
    except NewerFormatError:
        raise
    except (ValueError, KeyError, TypeError):
        raise _DamagedError("its manifest cannot be read") from None
    if not sound:
        raise _DamagedError("its manifest does not match its digest")
    return manifest


def _batches(names: list[str]) -> Iterator[list[str]]:
    return (names[i : i + _CHUNKS_A_CALL] for i in range(0, len(names), _CHUNKS_A_CALL))
