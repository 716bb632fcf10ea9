"""`progress.csv`, and the TensorBoard events beside it."""

import csv
import io
import math
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from blockrl.platform.runs.files import csv_bytes, write_atomically

Row = dict[str, Any]

_FLUSH_EVERY_S = 2.0


def read_rows(path: Path) -> list[Row]:
    """Return the whole rows of a `progress.csv`, as text. A kill may have cut the last short."""
    text = path.read_text(errors="replace") if path.exists() else ""
    whole = io.StringIO(text[: text.rfind("\n") + 1].replace("\0", ""))
    return [{k: v for k, v in row.items() if k and v} for row in csv.DictReader(whole)]


class ProgressLog:
    """Appends a row an iteration."""

    def __init__(self, path: Path, iteration: int) -> None:
        """Continue after `iteration`. Later rows go, since their iterations will run again."""
        from tensorboardX.record_writer import RecordWriter

        self._path = path
        self._rows = [row for row in _sound_rows(path) if row["iteration"] <= iteration]
        self._columns = write_rows(path, self._rows)
        # The library's `SummaryWriter` works on a thread, where a full disk would go unseen.
        self._events = RecordWriter(str(path.with_name("events.out.tfevents.blockrl")))
        for row in (None, *self._rows):
            self._events.write(_event(row))
        self._flushed_at = -_FLUSH_EVERY_S

    def append(self, row: Row) -> None:
        """Add a row, and a column for each metric that is new."""
        self._rows.append(row)
        if row.keys() <= set(self._columns):
            with self._path.open("ab") as file:
                file.write(csv_bytes([row], self._columns, header=False))
        else:
            self._columns = write_rows(self._path, self._rows)
        self._events.write(_event(row))
        if time.monotonic() - self._flushed_at >= _FLUSH_EVERY_S:
            self._events.flush()
            self._flushed_at = time.monotonic()

    def sync(self) -> None:
        """Put the rows on the disk, so that no checkpoint gets ahead of them."""
        self._events.flush()
        with self._path.open("ab") as file:
            os.fsync(file.fileno())

    def close(self) -> None:
        """Close the events' file."""
        self._events.close()


def write_rows(path: Path, rows: list[Row]) -> list[str]:
    """Replace a `progress.csv`, and return its columns."""
    first = ["iteration", "episodes", "env_steps", "wall_s"]
    columns = list(dict.fromkeys(first + [key for row in rows for key in row]))
    numbers = [{key: _number(value) for key, value in row.items()} for row in rows]
    write_atomically({path: csv_bytes(numbers, columns)})
    return columns


def _sound_rows(path: Path) -> list[Row]:
    """Return the rows as numbers. A damaged row is lost, and must not cost the checkpoints."""
    rows = []
    with suppress(csv.Error):
        for text in read_rows(path):
            with suppress(ValueError):
                row = {key: _number(value) for key, value in text.items()}
                if all(math.isfinite(row.get(key, math.nan)) for key in ("iteration", "env_steps")):
                    rows.append(row)
    return rows


def _number(value: Any) -> int | float:
    return int(value) if str(value).isdecimal() else float(value)


def _event(row: Row | None) -> bytes:
    """Return a TensorBoard event: a row, or the file's header."""
    from tensorboardX.proto.event_pb2 import Event

    event = Event(wall_time=time.time())
    if row is None:
        event.file_version = "brain.Event:2"
    else:
        event.step = int(row["env_steps"])
        for name, value in row.items():
            event.summary.value.add(tag=name, simple_value=float(value))
    return bytes(event.SerializeToString())
