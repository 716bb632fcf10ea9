"""Resume a sweep's trials all or none: check every one first, and only then change any."""

import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from typing import Any

import torch

from blockrl.algorithms.core.problem import Problem
from blockrl.algorithms.core.registry.methods import find_algorithm
from blockrl.envs.common.errors import InputError
from blockrl.platform.runs.checkpoints import Reader
from blockrl.platform.runs.folder import RunFolder
from blockrl.platform.runs.storage import Storage, WorkingCopy
from blockrl.platform.spec.resolve import Spec
from blockrl.platform.sweep.folder import Summary, SweepRecord
from blockrl.platform.train.resuming import plan_resume, reopen, resumed_spec


@dataclass
class ResumePlan:
    """What a resume will do to a sweep's trials, by their names."""

    specs: dict[str, Spec] = field(default_factory=dict)
    """Of those that go on."""
    summaries: dict[str, Summary | None] = field(default_factory=dict)
    """Of those that will change, as they were found. None is a damaged one."""


def plan_trials(storage: Storage, record: SweepRecord, overrides: Mapping[str, Any]) -> ResumePlan:
    """Return the plan, or raise `InputError` if any trial cannot go on. No file changes."""
    plan, rehearsed = ResumePlan(), set()
    for name in (trial.name for trial in record.trials):
        trial = storage.child(name)
        try:
            with trial.reading() as path:
                summary = (folder := RunFolder(path)).summary_if_sound()
                spec = None if name in record.stopped else plan_resume(trial, folder, overrides)
                if spec:
                    Reader(trial).verify()
                    plan.specs[name] = spec
                    if (kind := repr((spec.problem.algo.name, spec.problem.env))) not in rehearsed:
                        rehearsed.add(kind)
                        _rehearse(spec.problem, trial)
        except InputError as error:
            raise InputError(f"Trial {name}: {error}") from None
        if spec or summary is None:
            plan.summaries[name] = summary
    return plan


def reopen_trials(
    storage: Storage,
    working_copy: WorkingCopy,
    record: SweepRecord,
    plan: ResumePlan,
    overrides: Mapping[str, Any],
) -> None:
    """Carry a plan out, unless another process is at work on the sweep or on one of its trials."""
    for name, summary in plan.summaries.items():
        with storage.child(name).writing(chunks=False) as trial:
            if RunFolder(trial.path).summary_if_sound() != summary:
                raise InputError(
                    f"Another process is writing {storage.child(name).address}. Wait for it to "
                    "end, or end it."
                )
    record.write(working_copy.path)
    working_copy.publish()
    for name in plan.summaries:
        with storage.child(name).writing(chunks=False) as trial:
            (folder := RunFolder(trial.path)).mend_summary()
            if name in plan.specs:
                reopen(folder, resumed_spec(folder, overrides))
            trial.publish()


def _rehearse(problem: Problem, trial: Storage) -> None:
    """Raise what a trial would be refused with. After any other error, trials fail on their own."""
    try:
        with redirect_stdout(sys.stderr), problem.env.opened() as task:
            method = find_algorithm(problem.algo.name).method()
            trainer = method.new_trainer(problem.algo, task.task_spec, 0, torch.device("cpu"))
            Reader(trial).rehearse(trainer)
    except Exception as error:
        if isinstance(error, InputError):
            raise
