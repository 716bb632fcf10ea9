"""`progress.csv`, and the TensorBoard events beside it."""

import csv
import io
import os
import time
from pathlib import Path
from typing import Any

from blockrl.platform.runs.files import csv_bytes, write_atomically

Row = dict[str, Any]


def read_rows(path: Path) -> list[Row]:
    """Return the whole rows of a `progress.csv`, as text. A kill may have cut the last short."""
    text = path.read_text(errors="replace") if path.exists() else ""
    whole = io.StringIO(text[: text.rfind("\n") + 1].replace("\0", ""))
    return [{k: v for k, v in row.items() if k and v} for row in csv.DictReader(whole)]


class ProgressLog:
    """Appends a row an iteration."""

    def __init__(self, path: Path, iteration: int) -> None:
        """Continue after `iteration`. Later rows go, since their iterations will run again."""
        self._path = path
        self._events = path.with_name("events.out.tfevents.blockrl")
        self._rows = read_rows(path)[:iteration]
        self._columns: list[str] = []
        self._rewrite()
        write_atomically({self._events: b"".join(map(_event, [None, *self._rows]))})

    def append(self, row: Row) -> None:
        """Add a row, and a column for each metric that is new."""
        self._rows.append(row)
        if row.keys() <= set(self._columns):
            with self._path.open("ab") as file:
                file.write(csv_bytes([row], self._columns, header=False))
        else:
            self._rewrite()
        with self._events.open("ab") as file:
            file.write(_event(row))

    def sync(self) -> None:
        """Put the rows on the disk, so that no checkpoint gets ahead of them."""
        with self._path.open("ab") as file:
            os.fsync(file.fileno())

    def _rewrite(self) -> None:
        first = ["iteration", "episodes", "env_steps", "wall_s"]
        self._columns = list(dict.fromkeys(first + [key for row in self._rows for key in row]))
        numbers = [{k: _number(v) for k, v in row.items()} for row in self._rows]
        write_atomically({self._path: csv_bytes(numbers, self._columns)})


def _number(value: Any) -> int | float:
    return int(value) if str(value).isdecimal() else float(value)


def _event(row: Row | None) -> bytes:
    """Return a TensorBoard record: a row, or the file's header.

    The library's own writer works on a thread, where a full disk would go unseen.
    """
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    event = Event(wall_time=time.time())
    if row is None:
        event.file_version = "brain.Event:2"
    else:
        event.step = int(row["env_steps"])
        for name, value in row.items():
            event.summary.value.add(tag=name, simple_value=float(value))
    body = event.SerializeToString()
    parts = (len(body).to_bytes(8, "little"), body)
    return b"".join(part + masked_crc32c(part).to_bytes(4, "little") for part in parts)
