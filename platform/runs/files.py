"""Files that are replaced atomically and carry a format version."""

import csv
import io
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from blockrl.algorithms.core.state.format import FORMAT as FORMAT
from blockrl.envs.common.errors import InputError

SWEEP_RECORD, SWEEP_TRIALS, SWEEP_BEST = SWEEP_NAMES = ("sweep.json", "trials.csv", "best.yaml")
"""The files that a sweep keeps beside its trials' folders."""
TRIAL_RUN = "run"
"""The run folder inside a trial of a plain `tune.Tuner`."""
CHECKPOINTS = "checkpoint"
SHIFT_SCORES, SHIFT_SAMPLES = ATTACHMENTS = ("diagnostics/shifts.json", "diagnostics/shifts.png")
"""What `evaluate --shifts` adds to a finished run. No trainer writes these."""


class NewerFormatError(InputError):
    """A later release wrote a file, so it must not be taken for damaged."""


def write_atomically(contents: Mapping[Path, Any]) -> None:
    """Replace each file by its bytes. None is replaced until all are safely on the disk."""
    staged = {path: path.with_name(f".{path.name}.part") for path in contents}
    try:
        for path, part in staged.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with part.open("wb") as file:
                file.write(contents[path])
                file.flush()
                os.fsync(file.fileno())
        for path, part in staged.items():
            part.replace(path)
    finally:
        for part in staged.values():
            part.unlink(missing_ok=True)


def json_bytes(values: Mapping[str, Any]) -> bytes:
    """Return `values` as JSON, with the format version first."""
    return json.dumps({"format": FORMAT, **values}, indent=2, default=_plain).encode() + b"\n"


def read_json(path: Path) -> dict[str, Any]:
    """Return a file that `json_bytes` made."""
    try:
        values = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}.") from None
    version = values.get("format") if isinstance(values, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} is damaged: it has no format version.")
    if version > FORMAT:
        raise NewerFormatError(
            f"{path} has format {version}; this blockrl reads {FORMAT}. Upgrade it."
        )
    return dict(values)


def csv_bytes(rows: Iterable[Mapping[str, Any]], columns: list[str], header: bool = True) -> bytes:
    """Return rows as CSV. Text that a spreadsheet would take for a formula gets a leading `'`."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    if header:
        writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue().encode(errors="replace")


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
