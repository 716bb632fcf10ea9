"""Progress and notices on stderr: a bar on a terminal, plain lines in a log."""

import os
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

_LINE_EVERY_S = 5.0


class Display:
    """Shows how far work has come. Text is never read as markup."""

    def __init__(self, stream: TextIO | None) -> None:
        """Show nothing if `stream` is None."""
        self._console = Console(
            file=stream, quiet=stream is None, markup=False, highlight=False, emoji=False
        )
        self._bar: Progress | None = None
        self._first: tuple[float, float] | None = None
        self._last_line = -_LINE_EVERY_S

    def say(self, text: str) -> None:
        """Print a line."""
        with suppress(OSError):  # A closed pipe or a full disk must not end a run.
            self._console.print(text, soft_wrap=True)

    def update(self, share: float, text: str) -> None:
        """Show the share of the work that is done, and the time left at the pace so far."""
        now = time.monotonic()
        started, first_share = self._first = self._first or (now, share)
        if first_share < share < 1:
            left = (now - started) * (1 - share) / (share - first_share)
            text = f"{timedelta(seconds=round(left))} left  {text}"
        if self._console.is_terminal:
            bar = self._bar or self._start_bar()
            bar.update(bar.task_ids[0], completed=share, description=text)
        elif share >= 1 or now - self._last_line >= _LINE_EVERY_S:
            self._last_line = now
            self.say(f"{share:4.0%}  {text}")

    def close(self) -> None:
        """Leave the bar as it stands."""
        if self._bar:
            self._bar.stop()
            self._bar = None

    def _start_bar(self) -> Progress:
        self._bar = Progress(
            BarColumn(bar_width=20),
            TaskProgressColumn(),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            refresh_per_second=2,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._bar.add_task("", total=1)
        self._bar.start()
        return self._bar


def terminal() -> Display:
    """Return a display on a copy of stderr, which `output_to` does not divert."""
    display = Display(os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace"))
    shown: set[str] = set()
    library_warning = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], filename: str, *rest: object) -> None:
        ours = Path(filename).resolve().is_relative_to(Path(__file__).resolve().parents[1])
        if not ours:
            library_warning(message, category, filename, *rest)  # type: ignore[arg-type]
        elif str(message) not in shown:
            shown.add(str(message))
            display.say(f"warning: {message}")

    warnings.showwarning = show  # type: ignore[assignment]
    return display


@contextmanager
def output_to(log: Path) -> Iterator[None]:
    """Append all that this process and its children print to a file: Ray's chatter, mostly."""
    _flush()
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        with log.open("ab") as file:
            for descriptor in saved:
                os.dup2(file.fileno(), descriptor)
        yield
    finally:
        _flush()
        for descriptor, original in saved.items():
            os.dup2(original, descriptor)
            os.close(original)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
