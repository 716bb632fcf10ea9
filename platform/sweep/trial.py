"""A sweep's trial, as a Tune trainable. Its actor goes on to the next trial."""

import os
import sys
import traceback
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ray import tune

from blockrl.envs.errors import InputError
from blockrl.envs.goal.connection import keeping
from blockrl.envs.loading import work_in
from blockrl.platform.runs.folder import RunFolder
from blockrl.platform.spec.raw import spec_from_file
from blockrl.platform.spec.resolve import resolve
from blockrl.platform.training import Training, cause_of

_FIRST_FOLDER = Path.cwd()
"""In a job, this node's copy of its working directory. Tune leaves it for a folder of its own."""


class TrialRun(tune.Trainable):
    """Trains the run at `config["trial"].storage`, an iteration a step."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> Any:
        """Reserve the trial's driver, runners and learners together."""
        return tune.PlacementGroupFactory(config["trial"].allocation.bundles())

    def setup(self, config: dict[str, Any]) -> None:
        """Open nothing yet: an error here would cost the actor."""
        self._stack = ExitStack()
        self._training: Training | None = None

    def step(self) -> dict[str, Any]:
        """Return the row of `progress.csv`, `share` done and, with a score, its `merit`."""
        try:
            with ExitStack() as on_error:
                on_error.push(self._stack)
                result = self._advance(self._training or self._open())
                on_error.pop_all()
        except Exception as error:
            traceback.print_exc()
            self._training = None
            return {"done": True, "share": 1.0, "failure": cause_of(error)}
        return result

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Take on another trial."""
        self.cleanup()
        return True

    def cleanup(self) -> None:
        """Save a trial that is ended early."""
        training, self._training = self._training, None
        with self._stack:
            if training is not None:
                training.pause()

    def _open(self) -> Training:
        trial = self.config["trial"]
        storage = trial.storage
        os.environ.update(trial.tracker_settings)
        work_in(_FIRST_FOLDER)
        work_in(trial.working_dir)
        if "spec.yaml" not in storage.names():
            raise InputError(f"This node does not share {storage.address}.")
        self._stack.enter_context(keeping())
        working_copy = self._stack.enter_context(storage.writing())
        # The driver has read it, so the user has asked for its plug-ins.
        spec = resolve(spec_from_file(RunFolder(working_copy.path).spec_file, {}))
        training = Training(
            working_copy, spec, trial.allocation, _log, address=storage.address, group=trial.sweep
        )
        self._training = self._stack.enter_context(training)
        return training

    def _advance(self, training: Training) -> dict[str, Any]:
        row = training.step() if training.share_done() < 1 else {}
        result = {"iteration": 0, **row, "share": training.share_done()}
        for key, sign in (("score/validation", -1), ("score/train", -1), ("score/return", 1)):
            if key in row:
                result.setdefault("merit", sign * row[key])
        if result["share"] >= 1:
            training.finish()
            self._training = None
            self._stack.close()
        return {**result, "done": result["share"] >= 1}


def _log(text: str) -> None:
    print(text, file=sys.stderr)
