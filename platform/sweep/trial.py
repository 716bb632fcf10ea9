"""A sweep's trial, or a stack of them, as a Tune trainable. Its actor goes on to the next."""

import gc
import os
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ray import tune

from blockrl.algorithms.core.updates.lockstep import in_lockstep
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.loading import work_in
from blockrl.envs.goal.robot.connection import keeping
from blockrl.platform.runs.folder import RunFolder
from blockrl.platform.spec.raw import spec_from_file
from blockrl.platform.spec.resolve import resolve
from blockrl.platform.sweep.dispatch import TrialConfig
from blockrl.platform.train.training import Training, cause_of

_FIRST_FOLDER = Path.cwd()
"""In a job, this node's copy of its working directory. Tune leaves it for a folder of its own."""
_warnings: list[str] = []
"""What this process's trials have warned of since its last result, for the driver to show."""


class TrialRun(tune.Trainable):
    """Trains the runs of `config["trial"].members`, an iteration of each a step."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> Any:
        """Reserve the trial's driver, runners and learners together."""
        return tune.PlacementGroupFactory(config["trial"].allocation.bundles())

    def setup(self, config: dict[str, Any]) -> None:
        """Open nothing yet: an error here would cost the actor."""
        first, clock = config["trial"], _SharedClock(lambda: len(self._running))
        self._clock = clock
        self._running: list[_Member] = [_Member(m, first, clock) for m in first.members]

    def step(self) -> dict[str, Any]:
        """Return the first run's result, with all of theirs under `members`."""
        steps = [member.step for member in self._running]
        results = in_lockstep(steps) if steps[1:] else [steps[0]()]
        self._clock()
        pairs = zip(self._running, results, strict=True)
        self._running = [member for member, result in pairs if not result["done"]]
        warnings, _warnings[:] = list(_warnings), []
        return {**results[0], "members": results, "warnings": warnings, "done": not self._running}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Take on other trials."""
        self.cleanup()
        self.setup(new_config)
        gc.collect()  # The last stack's tensors.
        return True

    def cleanup(self) -> None:
        """Save the trials that are ended early."""
        with ExitStack() as each:
            for member in self._running:
                each.callback(member.close)


class _SharedClock:
    """The process's CPU time, divided among the trials that it holds."""

    def __init__(self, sharers: Callable[[], int]) -> None:
        self._sharers, self._read_at, self._share = sharers, time.process_time(), 0.0

    def __call__(self) -> float:
        before, self._read_at = self._read_at, time.process_time()
        self._share += (self._read_at - before) / max(self._sharers(), 1)
        return self._share


class _Member:
    """One run."""

    def __init__(self, trial: TrialConfig, first: TrialConfig, clock: _SharedClock) -> None:
        self._trial, self._first, self._clock = trial, first, clock
        self._opened = ExitStack()
        self._training: Training | None = None

    def step(self) -> dict[str, Any]:
        """Return the row of `progress.csv`, `share` done and, with a score, its `merit`."""
        training, self._training = self._training, None
        try:
            with ExitStack() as on_error:
                on_error.push(self._opened)
                result = self._advance(training or self._open())
                on_error.pop_all()
        except Exception as error:
            traceback.print_exc()
            result = {"done": True, "share": 1.0, "failure": cause_of(error)}
        return {**result, "name": self._trial.name}

    def close(self) -> None:
        """Save it, if it is under way."""
        training, self._training = self._training, None
        with self._opened:
            if training is not None:
                training.pause()

    def _open(self) -> Training:
        trial, storage = self._trial, self._trial.storage
        os.environ.update(trial.tracker_settings)
        work_in(_FIRST_FOLDER)
        work_in(trial.working_dir)
        if "spec.yaml" not in storage.names():
            raise InputError(f"This node does not share {storage.address}.")
        self._opened.enter_context(keeping())
        working_copy = self._opened.enter_context(storage.writing())
        # The driver has read it, so the user has asked for its plug-ins.
        spec = resolve(spec_from_file(RunFolder(working_copy.path).spec_file, {}))
        training = Training(
            working_copy,
            spec,
            self._first.allocation,
            self._say,
            address=storage.address,
            group=trial.sweep,
            cpu_clock=self._clock,
            sharers=len(self._first.members),
        )
        return self._opened.enter_context(training)

    def _advance(self, training: Training) -> dict[str, Any]:
        row = training.step() if training.share_done() < 1 else {}
        result = {"iteration": 0, **row, "share": training.share_done()}
        for key, sign in (("score/validation", -1), ("score/train", -1), ("score/return", 1)):
            if key in row:
                result.setdefault("merit", sign * row[key])
        if result["share"] >= 1:
            training.finish()
            self._opened.close()
        else:
            self._training = training
        return {**result, "done": result["share"] >= 1}

    def _say(self, text: str) -> None:
        print(text, file=sys.stderr)
        if text.startswith("warning: "):
            _warnings.append(text.replace(": ", f": trial {self._trial.name}: ", 1))
