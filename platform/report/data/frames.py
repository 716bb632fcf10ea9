"""Runs as one tidy DataFrame."""

from contextlib import ExitStack
from typing import Any

import pandas as pd

from blockrl.platform.report.data.discovery import read_records
from blockrl.platform.report.data.records import Record, real_path
from blockrl.platform.runs.storage import Storage


def as_frame(storages: list[Storage], *, curves: bool) -> pd.DataFrame:
    """Return a row a run, or with `curves` a row an iteration."""
    with ExitStack() as stack:
        places = {stack.enter_context(storage.reading()): storage for storage in storages}
        records = read_records(list(places))
    rows = []
    for record in records:
        top = next(path for path in places if record.path.is_relative_to(real_path(path)))
        address = "/".join([places[top].address, *record.path.relative_to(top).parts])
        names = {"run": address, "status": record.status, "seed": record.seed, **record.settings}
        rows += [
            names | values for values in (_iterations(record) if curves else [_ending(record)])
        ]
    return pd.DataFrame(rows)


def _ending(record: Record) -> dict[str, Any]:
    scores = {f"score.{key}": value for key, value in record.score.items()}
    return {**record.counts, **scores, "notes": " ".join(record.notes)}


def _iterations(record: Record) -> list[dict[str, Any]]:
    columns = record.progress
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
