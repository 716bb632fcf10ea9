"""When and how a run under way is saved."""

import threading
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property
from typing import Any

from blockrl.algorithms.core.rllib.algorithm import MethodAlgorithm
from blockrl.algorithms.core.workers import Progress
from blockrl.platform.runs.checkpoints import Reader, prune, save_checkpoint
from blockrl.platform.runs.folder import Status
from blockrl.platform.runs.progress_log import ProgressLog
from blockrl.platform.runs.storage import LocalStorage, WorkingCopy
from blockrl.platform.runs.writer import RunWriter
from blockrl.platform.spec.resolve import Spec

_SAVING_SHARE = 0.05
_SHORTEST_S, _LONGEST_S = 2.0, 60.0
_STUCK_S = 5.0
"""A save that takes longer after SIGTERM may be waiting for a learner that has gone."""


def saving_interval(cost: float) -> float:
    """Return the seconds to train before the next save, if the last one took `cost` seconds."""
    return min(max(cost / _SAVING_SHARE, _SHORTEST_S), _LONGEST_S)


class Saver(RunWriter):
    """Restores an algorithm from its last checkpoint, and then keeps its folder in step.

    Restoring changes no file.

    Args:
        working_copy: The run's folder.
        spec: Its spec.
        algorithm: A new one.
        say: Tells the user.
        cpu_clock: Reads the CPU time that counts as this run's.
        sharers: The runs in this process. Each waits for the others' saves.
    """

    def __init__(
        self,
        working_copy: WorkingCopy,
        spec: Spec,
        algorithm: MethodAlgorithm,
        say: Callable[[str], None],
        cpu_clock: Callable[[], float],
        sharers: int = 1,
    ) -> None:
        super().__init__(working_copy, spec, algorithm.workers)
        self._cpu_clock = cpu_clock
        self._sharers = sharers
        self._algorithm = algorithm
        self._writing = threading.RLock()
        self._reader = Reader(LocalStorage(working_copy.path), say)
        saved = self._reader.restore(algorithm.learners)
        if saved:
            algorithm.workers.progress = Progress.restored(saved["progress"])
            say(f"Continuing after iteration {algorithm.workers.progress.iteration}.")
        self.saved_iteration = algorithm.workers.progress.iteration
        self._due_at = time.monotonic()
        self._clock_zero = self._due_at - (saved["wall_s"] if saved else 0.0)
        self._cpu_zero = cpu_clock() - (saved["cpu_s"] if saved else 0.0)
        self._finished = False
        earlier = (self.folder.summary_if_sound() or {}).get("arithmetic", {})
        self._compiled = earlier.get("compiled", {})

    @cached_property
    def log(self) -> ProgressLog:
        """The run's rows. Opening them drops damaged checkpoints, and what came after the last."""
        for name in self._reader.damaged:
            (self.folder.path / name).unlink(missing_ok=True)
        prune(self.folder.path)
        return ProgressLog(self.folder.progress_file, self.saved_iteration)

    def times(self) -> dict[str, float]:
        """Return the seconds of training so far."""
        return {
            "wall_s": round(time.monotonic() - self._clock_zero, 3),
            "cpu_s": round(self._cpu_clock() - self._cpu_zero, 3),
        }

    def after_iteration(self) -> None:
        """Save, if that is due. By default it is after the first iteration."""
        workers, every = self.workers, self.spec.checkpoint.every
        due = workers.progress.iteration % every == 0 if every else time.monotonic() >= self._due_at
        if due or workers.failure:
            self.save("running")

    def save(self, status: Status) -> None:
        """Write a checkpoint, unless this iteration has one, and the policy and the summary."""
        started, workers = time.monotonic(), self.workers
        iteration = workers.progress.iteration
        workers.snapshot()  # This raises if the weights have diverged.
        with self._writing:
            self.log.sync()
            if iteration > self.saved_iteration:
                driver = {"progress": workers.progress.saved(), **self.times()}
                learners, keep = self._algorithm.learners, self.spec.checkpoint.keep
                save_checkpoint(self.folder.path, learners, iteration, driver, keep)
                self.saved_iteration = iteration
            self.write_policy()
            self.publish(status)
        now = time.monotonic()
        self._due_at = now + saving_interval((now - started) * self._sharers)

    def record_stop(self) -> None:
        """Mark the run as interrupted, at its last save. Any thread may, with or without Ray."""
        if not self._writing.acquire(timeout=_STUCK_S):
            return
        try:
            if not self._finished:
                self.folder.update_summary("interrupted")
                self.working_copy.publish()
        finally:
            self._writing.release()

    def publish(self, status: Status, **values: Any) -> None:
        """Write the summary, while no other thread does."""
        with self._writing:
            now = asdict(self._algorithm.arithmetic)
            self._compiled |= now["compiled"]
            super().publish(status, arithmetic=now | {"compiled": self._compiled}, **values)
            self._finished = status == "finished"

    def close(self) -> None:
        """Close the rows' files, if they were opened."""
        if "log" in vars(self):
            self.log.close()
