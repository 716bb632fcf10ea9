"""Progress and notices on stderr: a bar on a terminal, plain lines in a log."""

import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple, Self, TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from blockrl.envs.common.tally import TALLY

_LINE_EVERY_S = 5.0
_SILENCE_S, _BEAT_S = 7.0, 1.0


class Reading(NamedTuple):
    """How work stands."""

    share: float
    seconds_left: float | None
    text: str


class Display:
    """Shows how far work has come. Text is never read as markup.

    Within a `with` block it also speaks up by itself, so that it is never silent for long.
    """

    def __init__(self, stream: TextIO | None) -> None:
        """Show nothing if `stream` is None."""
        self._console = Console(
            file=stream, quiet=stream is None, markup=False, highlight=False, emoji=False
        )
        self._bar: Progress | None = None
        self._first: tuple[float, float] | None = None
        self._read: Callable[[], Reading] | None = None
        self._started = self._spoke_at = time.monotonic()
        self._last_line = -_LINE_EVERY_S
        self._showing, self._over = threading.RLock(), threading.Event()
        self._heart = threading.Thread(target=self._beat, name="progress", daemon=True)

    def __enter__(self) -> Self:
        TALLY.announce("")
        self._heart.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._heart.join()
        self.close()

    def say(self, text: str) -> None:
        """Print a line."""
        self._spoke_at = time.monotonic()
        with suppress(OSError):  # A closed pipe or a full disk must not end a run.
            self._console.print(text, soft_wrap=True)

    def update(self, share: float, text: str) -> None:
        """Show the share of the work that is done, and the time left at the pace so far."""
        now = time.monotonic()
        started, first = self._first = self._first or (now, share)
        left = (now - started) * (1 - share) / (share - first) if first < share < 1 else None

        def read() -> Reading:
            waited = time.monotonic() - now
            shown = f"{text}  ({self._elapsed()} so far)" if waited > _BEAT_S else text
            return Reading(share, left and max(left - waited, 0), shown)

        self.follow(read)

    def follow(self, read: Callable[[], Reading]) -> None:
        """Show how work stands, now and at every beat until this is called again."""
        with self._showing:
            self._read = read
            reading = read()
            self._show(reading, reading.share >= 1 or self._since(self._last_line) >= _LINE_EVERY_S)

    def close(self) -> None:
        """Leave the bar as it stands."""
        with self._showing:
            self._read = self._first = None
            if self._bar:
                self._bar.stop()
                self._bar = None

    def _beat(self) -> None:
        while not self._over.wait(_BEAT_S):
            with self._showing:
                silent = self._since(self._spoke_at) >= _SILENCE_S
                if self._read:
                    self._show(self._read(), silent)
                elif silent:
                    count = TALLY.counts[doing := TALLY.doing]
                    self.say(
                        f"{self._elapsed()}  {f'{count:,} ' * bool(count)}{doing or 'working'}"
                    )

    def _show(self, reading: Reading, as_line: bool) -> None:
        share, left, text = reading
        text = text if left is None else f"{timedelta(seconds=round(left))} left  {text}"
        if self._console.is_terminal:
            bar = self._bar or self._start_bar()
            bar.update(bar.task_ids[0], completed=share, description=text)
        elif as_line:
            self._last_line = time.monotonic()
            self.say(f"{share:4.0%}  {text}")

    def _since(self, moment: float) -> float:
        return time.monotonic() - moment

    def _elapsed(self) -> timedelta:
        return timedelta(seconds=round(self._since(self._started)))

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


@contextmanager
def terminal() -> Iterator[Display]:
    """Give a display on a copy of stderr, which `output_to` does not divert."""
    stream = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    display = Display(stream)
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
    try:
        with display:
            yield display
    finally:
        warnings.showwarning = library_warning
        with suppress(OSError):
            stream.close()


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
