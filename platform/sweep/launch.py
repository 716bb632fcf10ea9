"""Start or resume a sweep, and keep its tables up to date."""

import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from typing import Any

from blockrl.envs.common.errors import InputError
from blockrl.envs.common.validation import validate
from blockrl.envs.goal.robot.connection import release
from blockrl.platform.checks.preflight import admit
from blockrl.platform.cluster import connection
from blockrl.platform.cluster.allocator import Allocator, had_gpu
from blockrl.platform.cluster.gpus import smallest_card
from blockrl.platform.console.display import Display
from blockrl.platform.console.interrupts import Interrupts
from blockrl.platform.runs.addresses import refuse_taken
from blockrl.platform.runs.files import SWEEP_NAMES
from blockrl.platform.runs.folder import OWN_NAMES, RunFolder, blank_summary
from blockrl.platform.runs.storage import LocalStorage, Storage, WorkingCopy
from blockrl.platform.spec.keys import flatten
from blockrl.platform.spec.resolve import Spec
from blockrl.platform.spec.sections import Sweeping
from blockrl.platform.sweep.dispatch import TrialConfig
from blockrl.platform.sweep.extending import extend
from blockrl.platform.sweep.folder import Summary, SweepRecord, write_tables
from blockrl.platform.sweep.plan import Plan, Trial, task_text
from blockrl.platform.train.launch import Attempt, Console, discard, supervised

_TABLES_EVERY_S = 5.0


@dataclass(frozen=True)
class SweepResult:
    """How a sweep ended."""

    statuses: Counter[str]
    failures: dict[str, str]
    groups: list[dict[str, Any]]
    """The best settings for each task, as in `best.yaml`."""
    unlearned: dict[str, str]
    """The verdict of each trial that learned nothing."""


def start_sweep(plan: Plan, storage: Storage, console: Console) -> SweepResult:
    """Write every trial's folder, then run them all."""
    with redirect_stdout(sys.stderr):
        admitted = admit(plan.specs, console.display.say)
    with storage.writing() as working_copy:
        refuse_taken(storage)
        record = SweepRecord.of(plan)
        if taken := sorted(storage.names() & {trial.name for trial in plan.trials}):
            raise InputError(f"{storage.address} already holds {taken[0]}. Choose another --out.")
        for trial, (spec, warnings) in zip(plan.trials, admitted, strict=True):
            with storage.child(trial.name).writing() as trial_working_copy:
                RunFolder(trial_working_copy.path).create(spec, warnings)
                trial_working_copy.publish()
        record.write(working_copy.path)
        working_copy.publish()
        sweep = _Sweep(storage, working_copy, record, console.display)
        try:
            return sweep.run([trial.name for trial in plan.trials], console, refit=False)
        except Exception:
            if not sweep.started:  # Refused, so leave the name free for next time.
                for trial in plan.trials:
                    with storage.child(trial.name).writing() as trial_working_copy:
                        discard(trial_working_copy, OWN_NAMES)
                discard(working_copy, frozenset({*SWEEP_NAMES, *(t.name for t in plan.trials)}))
            raise


def resume_sweep(storage: Storage, overrides: Mapping[str, Any], console: Console) -> SweepResult:
    """Run the trials that have not finished, failed ones included.

    No file changes until every trial has been checked, and Ray has room for them.
    """
    overrides = flatten(overrides)
    ours = {
        k.removeprefix("sweep."): overrides.pop(k) for k in list(overrides) if "sweep." in k[:6]
    }
    with storage.writing() as working_copy:
        record = SweepRecord.read(working_copy.path)
        record.sweeping = validate(Sweeping, {**record.sweeping.model_dump(), **ours}, "sweep")
        if (record.sweeping.search == "grid") == bool(record.studies):
            raise InputError("sweep.search cannot turn a grid into a search, or back. Start anew.")
        from blockrl.platform.sweep.reopening import plan_trials, reopen_trials

        plan = plan_trials(storage, record, overrides)
        begin = partial(reopen_trials, storage, working_copy, record, plan, overrides)
        refit = not any(key.startswith("resources.") for key in overrides)
        sweep = _Sweep(storage, working_copy, record, console.display, plan.specs, begin)
        return sweep.run(list(plan.specs), console, refit=refit)


class _Sweep:
    """Listens to Tune, and keeps the progress bar and the sweep's files in step.

    A resume gives the `specs` that it changes, and the function that will `begin` to change files.
    """

    def __init__(
        self,
        storage: Storage,
        working_copy: WorkingCopy,
        record: SweepRecord,
        display: Display,
        specs: Mapping[str, Spec] | None = None,
        begin: Callable[[], None] | None = None,
    ) -> None:
        self.started = False
        self._storage = storage
        self._working_copy = working_copy
        self._record = record
        self._display = display
        self._attempt = Attempt(storage, working_copy, not begin, lambda: self.started)
        self._first_change = begin
        self._specs = dict(specs or {})
        self._summaries: dict[str, Summary] = {}
        self._shares: dict[str, float] = {}
        self._sizes: dict[str, Any] = {}
        self._failures: dict[str, str] = {}
        self._signals = Interrupts()
        self._writing = threading.RLock()
        for trial in record.trials:
            self._read(trial.name)
        if not begin:
            self._write()

    def run(self, names: list[str], console: Console, *, refit: bool) -> SweepResult:
        self._shares = dict.fromkeys(self._specs.keys() - set(names), 1.0)
        if names or self._record.unplanned():
            self._tune(names, console, refit)
        else:
            self._begin()
        statuses = Counter(
            self._record.status(trial, self._summaries[trial.name]) for trial in self._record.trials
        )
        unlearned = {
            name: summary["warnings"][-1]
            for name, summary in self._summaries.items()
            if summary.get("learned") is False
        }
        return SweepResult(statuses, self._failures, self._write(), unlearned)

    def advanced(self, name: str, share: float) -> None:
        self._shares[name] = share
        ended = sum(share >= 1 for share in self._shares.values())
        failed = f", {len(self._failures)} failed" if self._failures else ""
        count = len(self._specs) + self._record.unplanned()
        self._display.update(
            sum(self._shares.values()) / count, f"{ended} of {count} trials{failed}"
        )

    def ended(self, name: str, failure: str | None) -> None:
        if failure and not self._signals.signalled:  # The signal may have reached the trial too.
            self._failures[name] = failure
            self._display.say(f"Trial {name} failed: {failure}")
        self._read(name)
        self.advanced(name, 1.0)
        if failure or time.monotonic() - self._written_at >= _TABLES_EVERY_S:
            self._write()

    def stopped(self, name: str) -> None:
        self._record.stopped.append(name)
        self._record.write(self._working_copy.path)
        self.advanced(name, 1.0)

    def more(self, busy: bool) -> list[TrialConfig]:
        ended = {name for name, share in self._shares.items() if share >= 1}
        scores = {name: self._summaries[name]["score"] for name in ended}
        added = [] if self._signals.signalled else extend(self._record, self._storage, scores, busy)
        for trial in added:
            self._read(trial.name)
        if added:
            self._record.write(self._working_copy.path)
            self._write()
        return list(map(self._config, added))

    def _config(self, trial: Trial) -> TrialConfig:
        spec, summary = self._specs[trial.name], self._summaries[trial.name]
        task, storage = task_text(spec, trial), self._storage.child(trial.name)
        self._sizes[trial.name] = size = self._sizer.size(spec, task, had_gpu(summary))
        allocation = self._allocator.allocate(spec, summary, size.gpu)
        sweep = self._storage.address.rpartition("/")[2]
        return TrialConfig(trial.name, storage, allocation, task, trial.settings, sweep, size.stack)

    def _size(self, trials: list[Trial], sweeping: Sweeping) -> tuple[list[TrialConfig], Sweeping]:
        """Fit trials to the cluster, or raise `InputError`. Memory may limit how many run."""
        from blockrl.platform.checks.costs import Costs
        from blockrl.platform.sweep.sizing import Machines, Sizer, require_disk

        machines = Machines(connection.nodes(), smallest_card(), self._allocator.autoscales)
        tasks, costs = [task_text(self._specs[t.name], t) for t in trials], Costs()
        self._sizer = Sizer(tasks, sweeping, machines, costs)
        with redirect_stdout(sys.stderr):
            configs = list(map(self._config, trials))
        if isinstance(self._storage, LocalStorage):
            new = [self._specs[t.name] for t in trials if had_gpu(self._summaries[t.name]) is None]
            require_disk(new, self._storage.path, costs)
            connection.check_shared(self._storage.path)
        most = self._sizer.most_at_once(self._sizes.values())
        return configs, sweeping.model_copy(update={"max_concurrent": most})

    def _tune(self, names: list[str], console: Console, refit: bool) -> None:
        specs = (
            list(self._specs.values()) if self._record.studies else [self._specs[n] for n in names]
        )
        release()
        sweeping = self._record.sweeping
        if any(spec.problem.env.one_robot for spec in specs) and not sweeping.max_concurrent:
            sweeping = sweeping.model_copy(update={"max_concurrent": 1})
        with supervised(specs, self._attempt, console) as signals:
            from blockrl.platform.sweep.tuning import tune_trials

            self._allocator = allocator = Allocator(self._display.say, trial=True, refit=refit)
            wanted = set(names)
            trials = [trial for trial in self._record.trials if trial.name in wanted]
            trial_configs, sweeping = self._size(trials, sweeping)
            signals.patient = True
            self._begin()
            self.started = True
            if names:
                self.advanced(names[0], 0.0)
            self._signals = signals
            signals.record_stop = self._refresh
            try:
                tune_trials(
                    trial_configs,
                    sweeping,
                    self,
                    signals,
                    self._display.say,
                    grows=allocator.autoscales,
                    unplanned=self._record.unplanned(),
                )
            finally:
                self._refresh()
            if signals.signalled:
                raise KeyboardInterrupt

    def _begin(self) -> None:
        if self._first_change:
            self._first_change()
            self._attempt.changed = True
            for name in self._summaries:
                self._read(name)
            self._write()

    def _refresh(self) -> None:
        for name in [n for n, s in self._summaries.items() if s["status"] != "finished"]:
            self._read(name)
        self._write()

    def _read(self, name: str) -> None:
        with self._storage.child(name).reading() as path:
            folder = RunFolder(path)
            self._summaries[name] = folder.summary_if_sound() or blank_summary()
            if name not in self._specs:
                self._specs[name] = folder.read_spec()
        if name in self._failures:  # A trial that died could not say so itself.
            self._summaries[name].update(status="failed", error=self._failures[name])

    def _write(self) -> list[dict[str, Any]]:
        with self._writing:
            groups = write_tables(
                self._working_copy.path, self._record, self._specs, self._summaries
            )
            self._working_copy.publish()
        self._written_at = time.monotonic()
        return groups
