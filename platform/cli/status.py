"""How a run or a sweep stands, from its files alone. Nothing that it names is imported."""

import time
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from statistics import median
from typing import Any

from blockrl.envs.common.errors import InputError
from blockrl.platform.cli.printing import choices
from blockrl.platform.report.data.discovery import read_records
from blockrl.platform.report.data.records import UNREADABLE, Record, number
from blockrl.platform.runs.addresses import resume_command
from blockrl.platform.runs.files import SWEEP_RECORD
from blockrl.platform.runs.folder import RunFolder
from blockrl.platform.runs.storage import LocalStorage, Storage
from blockrl.platform.sweep.folder import SweepRecord
from blockrl.platform.sweep.selection import Outcome, select

_SILENCE_S = 1800.0
"""S3 has no lock, so a run there counts as alive until it has saved nothing for so long."""
_NAMED = 10


def describe(storage: Storage) -> Iterator[str]:
    """Yield the lines of `blockrl status`."""
    if not storage.names() & {SWEEP_RECORD, "spec.yaml"}:
        raise InputError(f"There is no run or sweep at {storage.address}.")
    with storage.reading() as path:
        runs = read_records([path])
        sweep = SweepRecord.read(path) if (path / SWEEP_RECORD).exists() else None
        summaries = {run.path.name: _summary(run.path, run) for run in runs}
        # A trial may also be resumed on its own.
        locked = {run.path.name for run in runs if LocalStorage(run.path).is_locked()}
    if isinstance(storage, LocalStorage):
        live = set(summaries) if storage.is_locked() else locked
    else:
        live = {name for name, summary in summaries.items() if _saved_lately(summary)}
    for run in runs:
        if run.status == "running" and run.path.name not in live:
            run.status = "interrupted"
    alive = bool(live)
    if not isinstance(storage, LocalStorage) and all(run.status != "running" for run in runs):
        # Only a sweep that is between two trials has nothing running, and nothing interrupted.
        alive &= bool(sweep) and all(run.status != "interrupted" for run in runs)

    unplanned = sweep.unplanned() if sweep else 0
    counts = Counter(run.status for run in runs) + Counter(pending=unplanned)
    yield f"{'sweep' if sweep else 'run':<8}{storage.address}"
    yield f"trials  {', '.join(f'{count} {status}' for status, count in counts.items())}"
    for status in ("running", "failed"):
        for run in [run for run in runs if run.status == status][:_NAMED]:
            share = f"{number(summaries[run.path.name].get('share', 0)):.0%}"
            detail = share if status == "running" else "".join(run.notes[:1])
            yield f"{status:<8}{run.path.name}: {detail}"
    if sweep:
        by_name = {run.path.name: run for run in runs if run.status not in ("pending", "running")}
        ended = [(trial, by_name[trial.name]) for trial in sweep.trials if trial.name in by_name]
        outcomes = [Outcome(r.settings.get("algo.name", ""), t.settings, r.score) for t, r in ended]
        yield from choices(select(outcomes), always=True)
    if counts.keys() & {"pending", "running", "interrupted"}:
        idle = f"Nothing is running. To go on: {resume_command(storage)}"
        yield f"left    {_time_left(runs, summaries, unplanned) if alive else idle}"


def _saved_lately(summary: dict[str, Any]) -> bool:
    return time.time() - number(summary.get("saved_at") or 0) < _SILENCE_S


def _summary(path: Path, run: Record) -> dict[str, Any]:
    return {} if run.status == UNREADABLE else RunFolder(path).read_summary()


def _time_left(runs: list[Record], summaries: dict[str, dict[str, Any]], unplanned: int) -> str:
    """Expect a trial that has not begun to take as long as the median one that has."""
    shares = {run.name: number(summaries[run.path.name].get("share", 0)) for run in runs}
    shares |= {run.name: 1.0 for run in runs if run.status == "finished"}
    totals = {r.name: r.counts["wall_s"] / shares[r.name] for r in runs if shares[r.name] > 0}
    finished = [totals[run.name] for run in runs if run.status == "finished"]
    if not totals:
        return "unknown, until a trial has saved"
    usual = median(finished or totals.values())
    waiting = [run for run in runs if run.status in ("pending", "running", "interrupted")]
    seconds = sum(max(totals.get(r.name, usual) - r.counts["wall_s"], 0) for r in waiting)
    running = sum(run.status == "running" for run in runs)
    return f"about {timedelta(seconds=round((seconds + unplanned * usual) / max(running, 1)))}"
