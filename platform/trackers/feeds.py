"""Start and end the processes that copy a run to its trackers."""

import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from blockrl.envs.common.errors import InputError

FINISHING_S, LEAVING_S = 45.0, 4.0
"""How long trackers are waited for, after a run's end and after a signal or an error."""
_PLACES = {
    *(f"MLFLOW_{name}" for name in ("TRACKING_URI", "EXPERIMENT_NAME")),
    *(f"WANDB_{name}" for name in ("MODE", "PROJECT", "ENTITY", "BASE_URL", "DIR")),
}
"""No credential is among them: Tune writes a trial's config to the disk."""


def require_extras(trackers: Sequence[str]) -> None:
    """Raise `InputError` unless their packages are installed."""
    for name in trackers:
        if not importlib.util.find_spec(name):
            raise InputError(f"log: {name} needs an extra. Run `pip install 'blockrl[{name}]'`.")


def tracker_variables() -> dict[str, str]:
    """Return the variables that say where trackers are, for a sweep to pass to its trials."""
    return {k: v for k, v in os.environ.items() if k in _PLACES}


class Feeds:
    """A process for each tracker. It reads the run's folder until its stdin closes.

    Args:
        trackers: Their names.
        folder: The run's.
        address: Where the run is kept.
        group: The name of its sweep, or nothing.
        after: The iterations that an earlier process has trained.
    """

    def __init__(
        self, trackers: Sequence[str], folder: Path, address: str, group: str, after: int
    ) -> None:
        self._running = []
        for name in dict.fromkeys(trackers):
            errors = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
            arguments = [name, str(folder), address, group, str(after)]
            process = subprocess.Popen(
                [sys.executable, "-m", "blockrl.platform.trackers.feed", *arguments],
                stdin=subprocess.PIPE,
                stdout=errors,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            self._running.append((name, process, errors))

    def close(self, patience: float) -> list[str]:
        """Let them send the rest, and return a warning for each that could not."""
        running, self._running = self._running, []
        deadline, warnings = time.monotonic() + patience, []
        for _, process, _ in running:
            assert process.stdin is not None
            process.stdin.close()
        for name, process, errors in running:
            try:
                process.wait(max(deadline - time.monotonic(), 0))
            except subprocess.TimeoutExpired:
                process.kill()
            with errors:
                errors.seek(0)
                cause = errors.read().strip().rpartition("\n")[2] or "it did not answer in time"
            if process.wait():
                warnings.append(
                    f"{name} has not got the whole run, which is in its folder: {cause}"
                )
        return warnings
