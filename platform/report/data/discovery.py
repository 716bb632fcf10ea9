"""Find the runs below some folders, sweeps' trials included."""

import csv
import os
from collections.abc import Iterator
from pathlib import Path

from blockrl.envs.common.errors import InputError
from blockrl.platform.report.data.records import (
    UNREADABLE,
    Record,
    own_file,
    read_record,
    real_path,
)
from blockrl.platform.runs.files import SWEEP_RECORD, SWEEP_TRIALS
from blockrl.platform.runs.progress_log import read_rows
from blockrl.platform.sweep.folder import SweepRecord

_RUN_FILES = {"spec.yaml", "summary.json", "progress.csv"}


def read_records(paths: list[Path]) -> list[Record]:
    """Return each run at or below the paths, once."""
    if not paths:
        raise InputError("Name a run, a sweep, or a folder that holds some.")
    found: dict[Path, Record] = {}
    for path in paths:
        if not path.is_dir():
            raise InputError(f"There is no folder {path}. Give a run's or a sweep's folder.")
        records = list(_walk(Path(os.path.normpath(path.absolute())), set()))
        if not records:
            raise InputError(
                f"{path} holds no run and no sweep. Give the --out of `blockrl train` or "
                "`blockrl sweep`, or a folder above it."
            )
        for record in records:
            if record.sweep or real_path(record.path) not in found:
                found[real_path(record.path)] = record
    top = Path(os.path.commonpath([(r.sweep or r.path).parent for r in found.values()]))
    for record in found.values():
        record.name = str(record.path.relative_to(top))
        record.notes = [note.replace(f"{record.path}{os.sep}", "") for note in record.notes]
    return list(found.values())


def _walk(folder: Path, seen: set[Path]) -> Iterator[Record]:
    if real_path(folder) in seen:
        return
    seen.add(real_path(folder))
    try:
        names = sorted(entry.name for entry in folder.iterdir())
        children = [folder / n for n in names if n[0] != "." and (folder / n).is_dir()]
    except OSError as error:
        yield Record(folder, notes=[f"Cannot open the folder: {error.strerror}."])
        return
    if len(_RUN_FILES.intersection(names)) > 1:
        yield read_record(Record(folder))
        return
    if SWEEP_RECORD in names:
        for trial in _trials(folder):
            seen.add(real_path(trial.path))
            yield trial
    for child in children:
        yield from _walk(child, seen)


def _trials(folder: Path) -> Iterator[Record]:
    try:
        own_file(folder / SWEEP_RECORD, folder)
        sweep = SweepRecord.read(folder)
    except (InputError, OSError) as error:
        yield Record(folder / SWEEP_RECORD, notes=[str(error).replace(f"{folder}{os.sep}", "")])
        return
    causes = _failures(folder)
    for trial in sweep.trials:
        record = read_record(Record(folder / trial.name, sweep=folder, axes=tuple(trial.settings)))
        if record.status != UNREADABLE:
            record.status = sweep.status(trial, {"status": record.status})
        if record.status in ("pending", "running") and trial.name in causes:
            record.status, record.notes = "failed", [causes[trial.name], *record.notes]
        yield record


def _failures(folder: Path) -> dict[str, str]:
    """Return the causes in `trials.csv`: a trial whose process died could not write its own."""
    try:
        rows = read_rows(folder / SWEEP_TRIALS) if own_file(folder / SWEEP_TRIALS, folder) else []
    except (InputError, OSError, csv.Error):
        return {}
    return {row.get("trial", ""): row["error"] for row in rows if "error" in row}
