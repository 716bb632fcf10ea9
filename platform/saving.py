"""When and how a run under way is saved. A rescue may come from any thread, and needs no Ray."""

import threading
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from blockrl.algorithms.core.policy import Snapshot
from blockrl.algorithms.core.rllib.algorithm import MethodAlgorithm
from blockrl.algorithms.core.workers import Progress
from blockrl.platform.runs.checkpoints import Checkpoints, HeldState
from blockrl.platform.runs.folder import RunFolder, Status
from blockrl.platform.runs.policy_files import save_policy
from blockrl.platform.runs.progress_log import ProgressLog
from blockrl.platform.runs.storage import WorkingCopy
from blockrl.platform.spec.resolve import Spec

_CHECKPOINT_EVERY_S = 60.0
_STANDBY_SHARE = 0.05
"""The most of a run's time that goes into keeping a standby."""
_SHORT_ITERATION_S = 1.0
"""A run with no actors finishes one this short after any signal, and so needs no standby."""


@dataclass(frozen=True)
class _Standby:
    """The run after an iteration, in the driver's memory."""

    driver: dict[str, Any]
    learner: HeldState
    policy: Snapshot


class Saver:
    """Restores an algorithm from its last checkpoint, and then keeps its folder in step.

    Args:
        working_copy: The run's folder.
        spec: Its spec.
        algorithm: A new one.
        say: Tells the user.
        cpu_clock: Reads the CPU time that counts as this run's.
    """

    def __init__(
        self,
        working_copy: WorkingCopy,
        spec: Spec,
        algorithm: MethodAlgorithm,
        say: Callable[[str], None],
        cpu_clock: Callable[[], float],
    ) -> None:
        self._cpu_clock = cpu_clock
        self._working_copy = working_copy
        self._folder = RunFolder(working_copy.path)
        self._spec = spec
        self._algorithm = algorithm
        self._writing = threading.RLock()
        self._checkpoints = Checkpoints(self._folder.checkpoint_dir, self._writing)
        saved = self._checkpoints.restore(algorithm.learners, say)
        if saved:
            algorithm.workers.progress = Progress(**saved["progress"])
            say(f"Continuing after iteration {algorithm.workers.progress.iteration}.")
        self.saved_iteration = algorithm.workers.progress.iteration
        self.log = ProgressLog(self._folder.progress_file, self.saved_iteration)
        self._saved_at = self._held_at = time.monotonic()
        self._clock_zero = self._saved_at - (saved["wall_s"] if saved else 0.0)
        self._cpu_zero = cpu_clock() - (saved["cpu_s"] if saved else 0.0)
        self._standby: _Standby | None = None
        self._standby_cost = 0.0
        self._finished = False

    def times(self) -> dict[str, float]:
        """Return the seconds of training so far."""
        return {
            "wall_s": round(time.monotonic() - self._clock_zero, 3),
            "cpu_s": round(self._cpu_clock() - self._cpu_zero, 3),
        }

    def after_iteration(self) -> None:
        """Save, or else renew the standby, if that is due."""
        config, now = self._algorithm.config, time.monotonic()
        if every := self._spec.checkpoint.every:
            due = self._algorithm.workers.progress.iteration % every == 0
        else:
            due = now - self._saved_at >= _CHECKPOINT_EVERY_S
        least = 0.0 if config.num_env_runners or config.num_learners else _SHORT_ITERATION_S
        if due or self._algorithm.workers.failure:
            self.save("running")
        elif now - self._held_at >= max(self._standby_cost / _STANDBY_SHARE, least):
            earlier = self._standby.learner if self._standby else None
            learner = self._checkpoints.hold(self._algorithm.learners, earlier)
            self._standby = _Standby(self._driver(), learner, self._algorithm.workers.snapshot())
            self._held_at = time.monotonic()
            self._standby_cost = self._held_at - now

    def save(self, status: Status) -> None:
        """Write a checkpoint, unless this iteration has one, and the policy and the summary."""
        workers = self._algorithm.workers
        iteration, policy = workers.progress.iteration, workers.snapshot()
        if iteration > self.saved_iteration:
            self.log.sync()
            keep = self._spec.checkpoint.keep
            self._checkpoints.save(self._algorithm.learners, iteration, self._driver(), keep)
        with self._writing:
            self._saved_at = self._held_at = time.monotonic()
            self.saved_iteration, self._standby = iteration, None
            save_policy(self._folder.policy_dir, self._spec.problem.algo.name, policy)
            self.publish(status)

    def rescue(self) -> None:
        """Write the standby, and mark the run as interrupted."""
        with self._writing:
            if self._finished:
                return
            standby, counts = self._standby, {}
            iteration = standby.driver["progress"]["iteration"] if standby else 0
            if standby and iteration > self.saved_iteration:
                self.log.sync()
                if self._checkpoints.write(standby.learner, iteration, standby.driver):
                    name = self._spec.problem.algo.name
                    save_policy(self._folder.policy_dir, name, standby.policy)
                    self.saved_iteration, counts = iteration, _counts(standby.driver)
            self._folder.update_summary("interrupted", **counts)
            self._working_copy.publish()

    def publish(self, status: Status, **values: Any) -> None:
        """Write the summary, with the run's counts as they stand."""
        with self._writing:
            workers = self._algorithm.workers
            pace = {
                "share": workers.progress.share_done(workers.stop),
                "saved_at": int(time.time()),
            }
            self._folder.update_summary(status, **_counts(self._driver()) | pace | values)
            self._finished = status == "finished"
            self._working_copy.publish()

    def _driver(self) -> dict[str, Any]:
        return {"progress": asdict(self._algorithm.workers.progress), **self.times()}


def _counts(driver: dict[str, Any]) -> dict[str, Any]:
    progress = driver["progress"]
    return {
        "iterations": progress["iteration"],
        **{key: progress[key] for key in ("episodes", "env_steps", "warnings")},
        **{key: driver[key] for key in ("wall_s", "cpu_s")},
    }
