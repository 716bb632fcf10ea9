"""A run on S3: written locally, uploaded, and made whole by a manifest that is sent last."""

import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import tenacity
import xxhash
from pyarrow import fs

from blockrl.envs.common.errors import InputError
from blockrl.platform.runs.files import ATTACHMENTS, CHECKPOINTS, SWEEP_RECORD, json_bytes
from blockrl.platform.runs.migrations.records import predates_digests
from blockrl.platform.runs.storage import WorkingCopy

_MANIFEST = "manifest.json"
_SUMMARY = "summary.json"
_DESCRIPTION = "policy/policy.json"
_CHUNKS = f"{CHECKPOINTS}/chunks/"
_MARKS = {SWEEP_RECORD, "spec.yaml", "policy.json"}
"""One of these lies at the top of a sweep, of a run and of a policy."""
_MOST_PASSES = 10
_FIRST_PATIENCE_S, _PATIENCE_S = 10.0, 600.0
"""An address that has never answered is more likely wrong than down."""
_REFUSALS = re.compile(
    r"ACCESS_DENIED|NO_SUCH_BUCKET|INVALID_|SIGNATURE_|HTTP status (30.|40[0134])"
)

T = TypeVar("T")


class UploadError(OSError):
    """S3 stayed away, or refused a file. The scratch folder is kept."""


@cache
def _filesystem() -> Any:
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return fs.S3FileSystem(endpoint_override=endpoint, region=region)


def _retry(request: Callable[[], T], patience: float) -> T:
    """Make a request, and repeat it for so many seconds while the fault may pass."""

    def may_pass(error: BaseException) -> bool:
        refused = isinstance(error, FileNotFoundError) or _REFUSALS.search(str(error))
        return isinstance(error, OSError) and not refused

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(may_pass),
        wait=tenacity.wait_random_exponential(multiplier=0.5, max=15),
        stop=tenacity.stop_after_delay(patience),
        reraise=True,
    )(request)


@dataclass(frozen=True)
class S3Storage:
    """A prefix in a bucket. Only the files that its manifest lists count."""

    address: str
    patience: float = _FIRST_PATIENCE_S
    """Seconds of outage that a request waits out."""

    def child(self, name: str) -> "S3Storage":
        """Return the storage of a sweep's trial."""
        return S3Storage(f"{self.address}/{name}", _PATIENCE_S)

    def names(self) -> set[str]:
        """Return the names at its top."""
        return {name.partition("/")[0] for name in self.manifest().get("files", [])}

    def files(self, folder: str) -> list[str]:
        """Return the path of each file directly inside one of its folders."""
        names = self.manifest().get("files", [])
        return [name for name in names if name.rpartition("/")[0] == folder]

    def attach(self, contents: Mapping[str, bytes]) -> None:
        """Upload files that count whatever the manifest lists. That stays its writer's own."""
        for name, data in contents.items():
            self.put(name, data, self.patience)

    @contextmanager
    def reading(self) -> Iterator[Path]:
        """Download it and its trials, without checkpoints."""
        if not self.names():
            raise InputError(f"There is no run or sweep at {self.address}.")
        with tempfile.TemporaryDirectory(prefix="blockrl-") as scratch:
            path = Path(scratch).resolve() / self.address.rpartition("/")[2]
            self._download(path, skipped=f"{CHECKPOINTS}/")
            for entry in self._listing(recursive=False) if (path / SWEEP_RECORD).exists() else ():
                if entry.type == fs.FileType.Directory:
                    trial = self.child(entry.base_name)
                    trial._download(_inside(path, entry.base_name), skipped=f"{CHECKPOINTS}/")
            yield path

    @contextmanager
    def writing(self, *, chunks: bool = True) -> Iterator[WorkingCopy]:
        """Download it to a scratch folder, which is kept if its last upload failed."""
        path = Path(tempfile.mkdtemp(prefix="blockrl-")).resolve()
        uploader = None
        try:
            manifest = self._download(path, skipped=None if chunks else _CHUNKS)
            left = {name for name in manifest.get("files", []) if name.startswith(_CHUNKS)}
            storage = replace(self, patience=_PATIENCE_S)
            uploader = _Uploader(storage, path, manifest, set() if chunks else left)
            yield WorkingCopy(path, uploader.publish)
        finally:
            if uploader is None or not uploader.failed:
                shutil.rmtree(path)

    def key(self, name: str) -> str:
        """Return a file's bucket and key."""
        return f"{self.address.removeprefix('s3://')}/{name}".rstrip("/")

    def manifest(self) -> dict[str, Any]:
        """Return the manifest. If it is missing or damaged, the files that are there count."""
        try:
            if manifest := self.stored_manifest():
                return manifest
            top = self._listing(recursive=False)
            if not (marks := {entry.base_name for entry in top} & _MARKS):
                return {}
            found = top if SWEEP_RECORD in marks else self._listing(recursive=True)
        except OSError as error:
            raise self.unreachable(error) from None
        names = {entry.path.removeprefix(f"{self.key('')}/") for entry in found if entry.is_file}
        return {"files": sorted(names - {_MANIFEST})}

    def stored_manifest(self) -> dict[str, Any] | None:
        """Return `manifest.json`, unless it is missing or damaged."""
        try:
            manifest = dict(json.loads(self.get(_MANIFEST, self.patience)))
        except (FileNotFoundError, ValueError, TypeError):
            return None
        intact = predates_digests(manifest) or manifest.get("digest") == _digest(manifest)
        return manifest if intact else None

    def get(self, name: str, patience: float = _PATIENCE_S) -> bytes:
        """Return a file."""

        def request() -> bytes:
            with _filesystem().open_input_stream(self.key(name), compression=None) as stream:
                return bytes(stream.read())

        return _retry(request, patience)

    def put(self, name: str, data: bytes, patience: float = _PATIENCE_S) -> None:
        """Replace a file."""

        def request() -> None:
            with _filesystem().open_output_stream(self.key(name), compression=None) as out:
                out.write(data)

        _retry(request, patience)

    def unreachable(self, error: Exception) -> InputError:
        """Return the error for a bucket that cannot be used."""
        return InputError(
            f"Cannot use {self.address}: {error}. Check that the bucket exists, the credentials, "
            "AWS_REGION and AWS_ENDPOINT_URL."
        )

    def _listing(self, *, recursive: bool) -> list[Any]:
        selector = fs.FileSelector(self.key(""), allow_not_found=True, recursive=recursive)
        return list(_retry(partial(_filesystem().get_file_info, selector), self.patience))

    def _download(self, path: Path, *, skipped: str | None) -> dict[str, Any]:
        """Fetch its files, but those whose names begin so, and return the manifest that lists them.

        A writer may replace or delete some meanwhile, and then another pass follows. A file that is
        missing for good is left out, as it would be from a folder.
        """
        manifest, fetched = self.manifest(), set[str]()
        for passes_left in reversed(range(_MOST_PASSES)):
            names = {
                n for n in manifest.get("files", []) if not (skipped and n.startswith(skipped))
            }
            for name in fetched - names:
                _inside(path, name).unlink()
            fetched = {name for name in fetched & names if name.startswith(_CHUNKS)}
            fetched |= {name for name in sorted(names - fetched) if self._fetch(name, path)}
            described = _DESCRIPTION not in fetched or (
                self.get(_DESCRIPTION) == (path / _DESCRIPTION).read_bytes()
            )
            if (fetched == names and described) or not passes_left:
                break
            earlier, manifest = manifest, self.manifest()
            if manifest == earlier and described:
                break
        if text := manifest.get("summary_text"):  # The file itself may be ahead of its manifest.
            (path / _SUMMARY).write_text(text, encoding="utf-8")
        for name in set(ATTACHMENTS) - names if _DESCRIPTION in names else ():
            self._fetch(name, path)
        return manifest

    def _fetch(self, name: str, folder: Path) -> bool:
        target = _inside(folder, name)
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            target.write_bytes(self.get(name))
        except FileNotFoundError:
            return False
        return True


class _Uploader:
    """S3 has no locks. A writer that finds the manifest other than it last saw it stops.

    So one that has yet to publish displaces nobody, and gives way to any that is at work.
    """

    def __init__(
        self, storage: S3Storage, path: Path, manifest: dict[str, Any], left: set[str]
    ) -> None:
        self.failed = self._gave_up = False
        self._storage = storage
        self._path = path
        self._seen = manifest
        self._left = left
        self._writer = uuid.uuid4().hex
        self._sent = self._stamps()

    def publish(self) -> None:
        if self._gave_up:  # Whoever records that failure must not wait it out once more.
            raise UploadError(f"An upload has failed. The files are in {self._path}")
        if self._seen.get("writer") != self._writer:
            try:
                self._send_manifest({"files": [], **self._seen})
            except OSError as error:
                self._gave_up = True
                raise self._storage.unreachable(error) from None
        self.failed = True
        try:
            self._check_manifest()
            stamps, summary = self._stamps(), self._path / _SUMMARY
            for name in sorted(stamps, key=lambda name: (name == _SUMMARY, name == _DESCRIPTION)):
                if stamps[name] != self._sent.get(name):
                    self._put(name, (self._path / name).read_bytes())
            text = summary.read_text("utf-8", errors="replace") if summary.exists() else None
            self._send_manifest({"summary_text": text, "files": sorted({*stamps, *self._left})})
            for name in self._sent.keys() - stamps.keys():
                with suppress(FileNotFoundError):  # A retried delete may find nothing.
                    _retry(partial(_filesystem().delete_file, self._storage.key(name)), _PATIENCE_S)
        except OSError as error:
            self._gave_up = True
            raise UploadError(
                f"The upload failed: {error}. The files are in {self._path}"
            ) from None
        self._sent, self.failed = stamps, False

    def _stamps(self) -> dict[str, tuple[int, int, int]]:
        whole = (path for path in self._path.rglob("*") if not path.match(".*.part"))
        found = {path: path.stat() for path in whole if path.is_file()}
        return {
            path.relative_to(self._path).as_posix(): (stat.st_size, stat.st_mtime_ns, stat.st_ino)
            for path, stat in found.items()
        }

    def _check_manifest(self) -> None:
        found = self._storage.stored_manifest()
        if not found or found == self._seen or found.get("writer") == self._writer:
            return
        if self._seen.get("writer") == self._writer:
            raise InputError(f"Another process has taken over {self._storage.address}.")
        raise InputError(
            f"Another process is writing {self._storage.address}. Wait for it to end, or end it."
        )

    def _send_manifest(self, values: dict[str, Any]) -> None:
        self._check_manifest()
        manifest = json.loads(json_bytes({**values, "writer": self._writer}))
        manifest["digest"] = _digest(manifest)
        self._put(_MANIFEST, json_bytes(manifest))
        self._seen = manifest

    def _put(self, name: str, data: bytes) -> None:
        self._storage.put(name, data)


def _digest(manifest: dict[str, Any]) -> str:
    body = {key: value for key, value in manifest.items() if key != "digest"}
    return xxhash.xxh3_128_hexdigest(json.dumps(body).encode())


def _inside(folder: Path, name: str) -> Path:
    if not (target := (folder / name).resolve()).is_relative_to(folder):
        raise InputError(f"The manifest names {name!r}, which lies outside its run.")
    return target
