"""Inside `ray job submit` the working directory is a copy that Ray throws away."""

import os
from pathlib import Path


def is_temporary(path: Path) -> bool:
    """Whether a path lies in a job's working directory."""
    return "/runtime_resources/working_dir_files/" in path.absolute().as_posix()


def lasting_folder() -> Path:
    """Return what a relative `--out` is relative to: the current folder, if that lasts."""
    return Path.home() if is_temporary(Path.cwd()) else Path.cwd()


def runs_folder() -> str:
    """Return where runs go when there is no `--out`."""
    return os.environ.get("BLOCKRL_RUNS") or "runs"
