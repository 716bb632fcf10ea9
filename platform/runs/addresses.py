"""From a command's arguments to places that last, and that nothing else holds."""

import re
import shlex
from datetime import datetime
from pathlib import Path

from blockrl.envs.common.errors import InputError, suggest
from blockrl.platform.cluster.jobs import is_temporary, lasting_folder, runs_folder
from blockrl.platform.runs.files import SWEEP_NAMES
from blockrl.platform.runs.folder import OWN_NAMES
from blockrl.platform.runs.storage import (
    BUNDLED,
    BundledStorage,
    LocalStorage,
    Storage,
    bundled_runs,
)


def find_storage(address: str | Path) -> Storage:
    """Return the storage with this address."""
    scheme, separator, rest = str(address).partition("://")
    if not separator:
        return LocalStorage(Path(address).expanduser().resolve())
    if scheme == "bundled":
        if (name := rest.rstrip("/")) not in (names := bundled_runs()):
            raise InputError(f"No bundled policy is called {name!r}. {suggest(name, names)}")
        return BundledStorage(BUNDLED / name)
    if scheme != "s3":
        raise InputError(f"{address} is neither a folder nor an s3:// address.")
    from blockrl.platform.runs.s3 import S3Storage

    return S3Storage(str(address).rstrip("/"))


def _lasting(argument: str | Path) -> Path:
    path = lasting_folder() / Path(argument).expanduser()
    if is_temporary(path):
        raise InputError(f"{path} is in the job's working directory, which Ray throws away.")
    return path


def output_file(argument: Path) -> Path:
    """Return where to write a file, with its folder made."""
    path = _lasting(argument)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {path.parent}: {error.strerror}.") from None
    return path


def output_folder(argument: Path) -> Path:
    """Return where to write a new folder."""
    path = _lasting(argument)
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} is not an empty folder. Choose another --out.")
    return path.resolve()


def storage_to_read(argument: str) -> Storage:
    """Return the storage that an argument names. In a job, it may also have been uploaded."""
    return find_storage(argument) if Path(argument).exists() else storage_for(argument)


def storage_for(out: str | Path) -> Storage:
    """Return the storage that an argument names. In a job, a relative one is below the home."""
    return find_storage(out if "://" in str(out) else _lasting(out))


def new_storage(out: str | Path | None, name: str) -> Storage:
    """Return the storage for a new run or sweep: `out`, or one named for it and the time."""
    stamp = datetime.now().strftime("%Y%m%d-%H%M%S-%f")[:-3]
    storage = storage_for(f"{runs_folder()}/{_label(name)}-{stamp}" if out is None else out)
    refuse_taken(storage)
    return storage


def sheet_file(name: str) -> Path:
    """Return where a spec's contact sheet goes: beside the runs, if those are on this machine."""
    return Path("" if "://" in runs_folder() else runs_folder(), f"{_label(name)}-sheet.png")


def _label(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name)[:60]


def refuse_taken(storage: Storage) -> None:
    """Raise `InputError` if starting here would overwrite anything."""
    if taken := sorted(storage.names() & {*OWN_NAMES, *SWEEP_NAMES}):
        raise InputError(
            f"{storage.address} already holds {taken[0]}. Choose another --out, or continue "
            f"the run there with: {resume_command(storage)}"
        )


def resume_command(storage: Storage) -> str:
    """Return the command that resumes a run or a sweep."""
    return f"blockrl resume {shlex.quote(storage.address)}"
