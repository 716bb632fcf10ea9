"""Write a run's policy, diagnostics and summary, for blockrl's commands and for plain Tune."""

import time
from typing import Any

from blockrl.algorithms.core.method import Score
from blockrl.algorithms.core.verdict import judge
from blockrl.algorithms.core.workers import Workers
from blockrl.platform.runs.files import write_atomically
from blockrl.platform.runs.folder import RunFolder, Status
from blockrl.platform.runs.policy_files import save_policy
from blockrl.platform.runs.storage import WorkingCopy
from blockrl.platform.spec.resolve import Spec


class RunWriter:
    """Keeps a run's folder in step with its workers. A subclass knows the run's times."""

    def __init__(self, working_copy: WorkingCopy, spec: Spec, workers: Workers[Any, Any]) -> None:
        self.working_copy, self.spec, self.workers = working_copy, spec, workers
        self.folder = RunFolder(working_copy.path)

    def times(self) -> dict[str, float]:
        """Return the seconds of training so far."""
        raise NotImplementedError

    def write_policy(self) -> None:
        """Write the current policy."""
        save_policy(self.folder.policy_dir, self.spec.problem.algo.name, self.workers.snapshot())

    def write_diagnostics(self) -> None:
        """Write those that are new."""
        files = self.workers.files
        write_atomically({self.folder.diagnostics_dir / name: files[name] for name in files})
        files.clear()

    def publish(self, status: Status, **values: Any) -> None:
        """Write the summary, with the run's counts as they stand, and make the folder last."""
        progress = self.workers.progress
        counts = {
            "iterations": progress.iteration,
            "episodes": progress.episodes,
            "env_steps": progress.env_steps,
            "warnings": progress.warnings,
            **self.times(),
            "share": progress.share_done(self.spec.problem.stop),
            "saved_at": int(time.time()),
        }
        self.folder.update_summary(status, **counts | values)
        self.working_copy.publish()

    def finish(self, score: Score) -> None:
        """Publish the run's score, and whether it has learned."""
        self.write_diagnostics()
        spec, own = self.spec, self.workers.progress.warnings
        found = self.folder.read_summary().get("findings", {})
        suspects = [*filter(found.get, found), *own]
        learned, warning = judge(spec.problem, spec.preset, self.workers.task_spec, score, suspects)
        warnings = list(dict.fromkeys([*found, *own, *filter(None, [warning])]))
        self.publish("finished", score=score, learned=learned, warnings=warnings)
