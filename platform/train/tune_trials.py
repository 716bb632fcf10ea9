"""A run folder, `run/`, in every trial of a plain `tune.Tuner`. It has no checkpoint of ours."""

import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from pyarrow import fs

from blockrl.algorithms.core.rllib.algorithm import MethodAlgorithm
from blockrl.algorithms.core.settings import Stop
from blockrl.platform.runs.files import TRIAL_RUN
from blockrl.platform.runs.folder import Status
from blockrl.platform.runs.progress_log import write_rows
from blockrl.platform.runs.storage import WorkingCopy
from blockrl.platform.runs.writer import RunWriter
from blockrl.platform.spec.resolve import Spec
from blockrl.platform.spec.sections import Checkpointing, Resources

_PUBLISH_EVERY_S = 60.0


class TrialFolder(RunWriter):
    """Written in the trial's working directory, and copied to Tune's storage."""

    def __init__(self, algorithm: MethodAlgorithm) -> None:
        config, path = algorithm.config, Path(algorithm.logdir) / TRIAL_RUN
        spec = Spec(config.problem(), config.preset, Resources(), Checkpointing())
        super().__init__(WorkingCopy(path, self._upload), spec, algorithm.workers)
        self.folder.create(spec)
        self.spec, self._algorithm = self.folder.read_spec(), algorithm
        self._published_at = -_PUBLISH_EVERY_S
        self._finished_at = 0

    def after_iteration(self) -> None:
        """Score a run that is done. Otherwise save the policy now and then."""
        if self._algorithm.done:
            self.end()
        elif time.monotonic() - self._published_at >= _PUBLISH_EVERY_S:
            self.publish("running")

    def end(self) -> None:
        """Score the policy. If Tune has ended the trial early, its budget is what it has run."""
        method, workers, iteration = (
            self._algorithm.method,
            self.workers,
            self.workers.progress.iteration,
        )
        if iteration == self._finished_at:
            return
        self._finished_at = iteration
        if self._algorithm.done:
            return self.finish(method.final_score(workers))
        score, stop = method.evaluate(workers, None), Stop(iterations=iteration)
        self.spec = replace(self.spec, problem=replace(self.spec.problem, stop=stop))
        self.folder.write_spec(self.spec)
        self.finish(score)

    def times(self) -> dict[str, float]:
        """Return the seconds of training so far."""
        return {"wall_s": self._algorithm.history[-1]["wall_s"]}

    def publish(self, status: Status, **values: Any) -> None:
        """Write all the rows, which PBT may have replaced by another trial's, and the policy."""
        write_rows(self.folder.progress_file, self._algorithm.history)
        self.write_policy()
        self.write_diagnostics()
        super().publish(status, arithmetic=asdict(self._algorithm.arithmetic), **values)
        self._published_at = time.monotonic()

    def _upload(self) -> None:
        folder, storage = self.folder, self._algorithm.tune_storage
        for file in sorted(folder.path.rglob("*"), key=lambda path: path == folder.summary_file):
            if file.is_file():
                target = f"{storage.trial_fs_path}/{TRIAL_RUN}/{file.relative_to(folder.path)}"
                storage.storage_filesystem.create_dir(target.rpartition("/")[0])
                fs.copy_files(str(file), target, destination_filesystem=storage.storage_filesystem)
