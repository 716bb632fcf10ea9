"""One run under way: an RLlib algorithm, kept in step with its folder."""

import time
import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import asdict
from typing import Any, TypeVar

from blockrl.algorithms.core.rllib.algorithm import MethodAlgorithm, algorithm_class
from blockrl.algorithms.core.rllib.config import MethodConfig
from blockrl.algorithms.core.rllib.failures import LearnerLostError
from blockrl.algorithms.core.trainer import Trainer
from blockrl.algorithms.core.updates.arithmetic import Arithmetic
from blockrl.platform.cluster.allocation import Allocation
from blockrl.platform.cluster.connection import explaining_waits, free_resources
from blockrl.platform.policies.origin import read_origin
from blockrl.platform.runs.folder import RunFolder
from blockrl.platform.runs.migrations.keypoints import relearn
from blockrl.platform.runs.progress_log import Row
from blockrl.platform.runs.storage import WorkingCopy
from blockrl.platform.spec.resolve import Spec
from blockrl.platform.trackers.feeds import FINISHING_S, LEAVING_S, Feeds
from blockrl.platform.train.saving import Saver

T = TypeVar("T")

_MAX_LEARNER_LOSSES = 3


def rllib_config(spec: Spec, allocation: Allocation) -> MethodConfig:
    """Return the RLlib config that carries out a spec."""
    algorithm = algorithm_class(spec.problem.algo.name, spec.problem.algo.module_dir)
    config: MethodConfig = algorithm.config_class.from_problem(spec.problem)
    runner, learner = dict(allocation.runner), dict(allocation.learner)
    config.env_runners(
        num_env_runners=allocation.runners,
        num_cpus_per_env_runner=runner.pop("CPU"),
        custom_resources_per_env_runner=runner,
    )
    config.learners(
        num_learners=allocation.learners,
        num_cpus_per_learner=learner.pop("CPU"),
        num_gpus_per_learner=learner.pop("GPU"),
        custom_resources_per_learner=learner,
    )
    config.learner_threads = spec.resources.learner_threads
    return config


class Training:
    """Continues a run from its last checkpoint. Leaving the `with` block records any error.

    Args:
        working_copy: The run's folder.
        spec: Its spec.
        allocation: What it reserves.
        say: Tells the user.
        gpu_index: Which of this process's GPUs a learner in it takes.
        address: Where the run is kept, for its trackers.
        group: The name of its sweep, likewise.
        cpu_clock: Reads the CPU time that counts as this run's.
        sharers: The runs in this process.
        on_begin: If given, no file changes until an iteration has succeeded. Then this is called.
    """

    def __init__(
        self,
        working_copy: WorkingCopy,
        spec: Spec,
        allocation: Allocation,
        say: Callable[[str], None],
        gpu_index: int = 0,
        *,
        address: str = "",
        group: str = "",
        cpu_clock: Callable[[], float] = time.process_time,
        sharers: int = 1,
        on_begin: Callable[[], None] | None = None,
    ) -> None:
        self._working_copy = working_copy
        self._folder = RunFolder(working_copy.path)
        self._spec = spec
        self._allocation = allocation
        self._say = say
        self._gpu_index = gpu_index
        self._algorithm: MethodAlgorithm | None = None
        self._saver: Saver | None = None
        self._losses: Counter[int] = Counter()
        self._tracked_as = (address, group)
        self._cpu_clock = cpu_clock
        self._sharers = sharers
        self._on_begin = on_begin
        self._announcement: dict[str, Any] | None = None
        """What the summary has yet to be told of this start."""
        self._feeds: Feeds | None = None

    def __enter__(self) -> "Training":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with suppress(Exception):  # The disk may be full; the first error is what matters.
            if isinstance(error, Exception) and not self._on_begin:
                self._folder.update_summary("failed", error=cause_of(error))
                self._working_copy.publish()
            elif error is not None:
                self.record_stop()
        self._release()
        if self._feeds:
            for warning in self._feeds.close(FINISHING_S if error is None else LEAVING_S):
                self._say(f"warning: {warning}")

    def share_done(self) -> float:
        """Return the part of the run that is over."""
        return self._surviving(lambda algo: algo.workers.progress.share_done(algo.workers.stop))

    def work_left(self) -> dict[str, float] | None:
        """Return the units of each kind of work from here to the final score, if they are known."""

        def listed(algorithm: MethodAlgorithm) -> dict[str, float] | None:
            if not (schedule := algorithm.method.schedule):
                return None
            planned = schedule(algorithm.workers, algorithm.workers.stop)
            return {unit: work.units for unit, work in planned.items()}

        return self._surviving(listed)

    def step(self) -> Row:
        """Run an iteration, log it, and save if that is due."""
        return self._surviving(self._step)

    def pause(self) -> None:
        """Save, to be resumed."""
        if not self._on_begin:
            self._surviving(lambda _: self._writer().save("interrupted"))

    def record_stop(self) -> None:
        """Mark the run as interrupted, at its last save. Any thread may, with or without Ray."""
        if self._saver and not self._on_begin:
            self._saver.record_stop()

    def finish(self) -> None:
        """Save, and score the policy."""
        self._surviving(self._finish)

    def _surviving(self, work: Callable[[MethodAlgorithm], T]) -> T:
        """Do `work`. If a learner dies, go back to the last checkpoint and catch up first."""
        reached = self._algorithm.workers.progress.iteration if self._algorithm else 0
        while True:
            try:
                algorithm = self._algorithm or self._start()
                while algorithm.workers.progress.iteration < reached:
                    self._step(algorithm)
                return work(algorithm)
            except LearnerLostError:
                saved = self._saver.saved_iteration if self._saver else 0
                self._losses[saved] += 1
                if self._losses[saved] > _MAX_LEARNER_LOSSES:
                    raise
                self._say("A learner died. Going back to the last checkpoint.")
                self._release()

    def _start(self) -> MethodAlgorithm:
        def explain() -> None:
            self._say(
                f"Waiting for actors to start, or for their {self._allocation}. "
                f"Not yet reserved: {free_resources()}."
            )

        self._spec.problem.env.check()
        config = rllib_config(self._spec, self._allocation).learners(local_gpu_idx=self._gpu_index)
        stored = (self._folder.summary_if_sound() or {}).get("arithmetic")
        earlier = Arithmetic(**stored) if stored else None
        # A run that has done without a compiler goes on so, to end as an unbroken one would.
        config.may_compile = not earlier or earlier.compiler or not earlier.compiled
        config.needs_ray = bool(self._allocation.runners or self._allocation.learners)
        with explaining_waits(explain) if config.needs_ray else nullcontext():
            algorithm: MethodAlgorithm = config.build_algo()
        self._algorithm = algorithm
        algorithm.standalone, algorithm.say = False, self._say
        self._saver = Saver(
            self._working_copy, self._spec, algorithm, self._say, self._cpu_clock, self._sharers
        )
        relearn(algorithm.workers, self._say)
        findings = getattr(algorithm.workers.task_spec, "findings", ())
        notes = [str(found) for found in findings if found.level == "ok"]
        for note in notes:
            self._say(f"note: {note}")
        if change := earlier and algorithm.arithmetic.change_from(earlier):
            self._say(f"warning: {change}")
        self._announcement = {"resources": asdict(self._allocation), "notes": notes}
        if self._spec.origin and not self._saver.saved_iteration:
            origin = read_origin(self._spec.origin, self._say)
            algorithm.workers.learn(Trainer.adopt, origin.state)
            self._announcement["from"] = origin.record
        if not self._on_begin:
            self._writer()
        return algorithm

    def _writer(self) -> Saver:
        """Return the saver, once the folder says that the run is under way."""
        saver, announcement = self._saver, self._announcement
        assert saver is not None
        if announcement is None:
            return saver
        if self._on_begin:
            self._on_begin()
        self._on_begin = self._announcement = None
        if self._spec.log and "tracking_id" not in self._folder.read_summary():
            announcement["tracking_id"] = uuid.uuid4().hex[:16]
        saver.log.sync()
        saver.publish("running", **announcement)
        if self._spec.log and not self._feeds:
            after = saver.saved_iteration
            self._feeds = Feeds(self._spec.log, self._folder.path, *self._tracked_as, after)
        return saver

    def _step(self, algorithm: MethodAlgorithm) -> Row:
        algorithm.train()
        saver = self._writer()
        row = {**algorithm.last_metrics, "wall_s": saver.times()["wall_s"]}
        saver.log.append(row)
        saver.write_diagnostics()
        saver.after_iteration()
        return row

    def _finish(self, algorithm: MethodAlgorithm) -> None:
        if saves_first := not self._on_begin:  # Otherwise nothing is new, and scoring may refuse.
            self._writer().save("running")
        if algorithm.workers.failure:
            raise algorithm.workers.failure
        score = algorithm.evaluate()
        if not saves_first:
            self._writer().save("running")
        self._writer().finish(score)

    def _release(self) -> None:
        algorithm, self._algorithm = self._algorithm, None
        if self._saver:
            with suppress(OSError):
                self._saver.close()
        if algorithm is not None:
            algorithm.stop()


def cause_of(error: BaseException) -> str:
    """Return an error in one line."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}".removeprefix("WorkerError: ")
