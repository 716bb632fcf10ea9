"""A run, read as data. It may be anyone's, so nothing in it is trusted."""

import csv
import json
import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from blockrl.algorithms.core.registry.methods import ALGORITHMS
from blockrl.envs.common.errors import InputError
from blockrl.platform.runs.folder import RunFolder
from blockrl.platform.runs.migrations.specs import comparable, renamed
from blockrl.platform.runs.progress_log import read_rows
from blockrl.platform.spec.keys import flatten, leaves
from blockrl.platform.spec.syntax import read_yaml

Values = NDArray[np.float64]

MAX_FILE_BYTES = 256 << 20
UNREADABLE = "unreadable"

_COUNTS = ("episodes", "env_steps", "wall_s")
_LARGEST = 1e18


@dataclass
class Record:
    """One run."""

    path: Path
    name: str = ""
    status: str = UNREADABLE
    seed: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    """All that decides the result, less the seed. Lists are JSON text; nulls are left out."""
    counts: dict[str, float] = field(default_factory=dict)
    score: dict[str, float | None] = field(default_factory=dict)
    """By dotted key. Empty unless the run finished."""
    learned_nothing: bool = False
    """By the run's own verdict."""
    progress: dict[str, Values] = field(default_factory=dict)
    """Columns of `progress.csv`, with NaN in their gaps."""
    version: str = ""
    notes: list[str] = field(default_factory=list)
    """Why it failed, its warnings, and what could not be read."""
    sweep: Path | None = None
    axes: tuple[str, ...] = ()
    """The keys of its sweep's grid."""


def own_file(path: Path, run: Path, max_bytes: int = MAX_FILE_BYTES) -> bool:
    """Return whether a run has this file. Raise `InputError` if it is unsafe to read."""
    if not path.exists():
        return False
    if not path.is_file() or not real_path(path).is_relative_to(real_path(run)):
        raise InputError(f"{path.name} is not a plain file inside the run's folder.")
    if path.stat().st_size > max_bytes:
        raise InputError(f"{path.name} is larger than the limit of {max_bytes:,} bytes.")
    return True


def number(value: Any) -> float:
    """Return a value as a number that can be plotted, or else NaN."""
    try:
        return float(value) if abs(float(value)) < _LARGEST else math.nan
    except (TypeError, ValueError, OverflowError):
        return math.nan


def scalar(value: Any) -> Any:
    """Return a setting's value as a record holds it."""
    if not isinstance(value, list):
        return value
    return json.dumps(json.loads(json.dumps(value)), sort_keys=True)  # Keys may be of mixed types.


def real_path(path: Path) -> Path:
    """Follow links. Unlike `resolve`, this lets a loop of them pass."""
    return Path(os.path.realpath(path))


def read_record(record: Record) -> Record:
    """Fill a record from its folder. What cannot be read becomes a note."""
    folder = RunFolder(record.path)
    try:
        _read_spec(record, folder)
        _read_summary(record, folder)
    except (ValueError, OSError, RecursionError) as error:
        record.status, record.score = UNREADABLE, {}
        record.notes.append(str(error))
        return record
    try:
        _read_progress(record, folder)
    except (InputError, OSError, csv.Error) as error:
        record.notes.append(f"No learning curve: {error}")
    return record


def _read_spec(record: Record, folder: RunFolder) -> None:
    """Take the settings as written, so that a run outlives changes to its method's settings."""
    if not own_file(folder.spec_file, folder.path):
        raise InputError("spec.yaml is missing.")
    values = dict(leaves(flatten(read_yaml(folder.spec_file))))
    for key, kind in {"algo.name": str, "env.name": str, "preset": str, "seed": int}.items():
        if not isinstance(values.get(key), kind):
            raise InputError(f"spec.yaml is damaged: it has no {key}.")
    if values["algo.name"] in ALGORITHMS:
        values = renamed(ALGORITHMS[values["algo.name"]].settings(), values, "algo.")
    values = comparable(values) | dict.fromkeys(["env.module_dir", "algo.module_dir", "env.audit"])
    if "env.domains.train" in values:
        values.pop("env.instances", None)  # In a goal task they change no result.
    values["env.files"] = _digest(folder.path)
    record.seed = values["seed"]
    record.settings = {
        key: scalar(value)
        for key, value in values.items()
        if value is not None
        and key.startswith(("algo.", "env.", "data.", "from", "stop.", "preset"))
    }


def _digest(run: Path) -> str | None:
    """Tell apart runs whose tables or pictures have one name and different contents."""
    files = [path for path in sorted(run.glob("inputs/[0-9]*/**/*")) if not path.is_dir()]
    digest = xxhash.xxh3_64()
    for path in files:
        if own_file(path, run):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:8] if files else None


def _read_summary(record: Record, folder: RunFolder) -> None:
    if not own_file(folder.path / "summary.json", folder.path) and folder.progress_file.exists():
        raise InputError("summary.json is missing.")
    summary = folder.read_summary()
    warnings = summary.get("warnings", [])
    shapes = [(summary["score"], dict), (summary["versions"], dict), (warnings, list)]
    if not all(isinstance(value, kind) for value, kind in shapes):
        raise InputError("summary.json is damaged: its score, versions or warnings have no shape.")
    record.status = str(summary["status"])
    record.learned_nothing = summary.get("learned") is False
    record.counts = {key: number(summary[key]) for key in _COUNTS}
    record.version = str(summary["versions"].get("blockrl", ""))
    record.notes += [str(note) for note in (summary.get("error"), *warnings) if note]
    if record.status != "finished":
        return
    for key, value in leaves(summary["score"]):
        record.score[key] = None if math.isnan(number(value)) else number(value)
    lost = summary["score"].get("episodes_to_solve") and not record.score.get("episodes_to_solve")
    if lost or all(record.score.get(key) is None for key in ("return", "train")):
        raise InputError("summary.json is damaged: the run finished, but its score is no number.")


def _read_progress(record: Record, folder: RunFolder) -> None:
    rows = read_rows(folder.progress_file) if own_file(folder.progress_file, folder.path) else []
    for column in dict.fromkeys(key for row in rows for key in row):
        record.progress[column] = np.array([number(row.get(column)) for row in rows])
    if record.score and "episodes" not in record.progress:
        raise InputError("progress.csv is missing or damaged.")
