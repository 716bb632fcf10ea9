"""Start or resume one run, from checking its input to its summary."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass
from typing import Any

from blockrl.envs.common.errors import InputError
from blockrl.platform.checks.preflight import admit
from blockrl.platform.cluster import connection
from blockrl.platform.cluster.allocator import Allocator, allocation_without_ray
from blockrl.platform.cluster.gpus import leased_gpu, unused_gpu
from blockrl.platform.console.display import Display, Reading, output_to
from blockrl.platform.console.interrupts import Interrupts, catching_signals
from blockrl.platform.runs.addresses import refuse_taken, resume_command
from blockrl.platform.runs.folder import OWN_NAMES, RunFolder
from blockrl.platform.runs.progress_log import read_rows
from blockrl.platform.runs.storage import LocalStorage, Storage, WorkingCopy, checkpoint_names
from blockrl.platform.spec.keys import flatten
from blockrl.platform.spec.resolve import Spec
from blockrl.platform.train.forecast import Forecast
from blockrl.platform.train.resuming import plan_resume, reopen

_SHOWN_SCORES = ("score/return", "score/ratio", "score/train", "score/validation")


@dataclass(frozen=True)
class Console:
    """How a command talks to its user."""

    display: Display
    divert: bool = False
    """Send all other output to `ray.log`. A library call leaves its caller's streams alone."""


def start_run(spec: Spec, storage: Storage, console: Console) -> None:
    """Train a new run to its end."""
    with redirect_stdout(sys.stderr) if console.divert else nullcontext():
        ((spec, warnings),) = admit([spec], console.display.say)
    with storage.writing() as working_copy:
        refuse_taken(storage)
        folder = RunFolder(working_copy.path)
        folder.create(spec, warnings)
        working_copy.publish()
        try:
            _train(spec, storage, working_copy, console, refit=False)
        except Exception as error:
            refused = isinstance(error, InputError) and not read_rows(folder.progress_file)
            if refused or not folder.progress_file.exists():  # Leave the name free for next time.
                discard(working_copy, OWN_NAMES)
            raise


def resume_run(storage: Storage, overrides: Mapping[str, Any], console: Console) -> None:
    """Train a run on to its end."""
    if "spec.yaml" not in storage.names():
        raise InputError(f"There is no run or sweep at {storage.address}.")
    with storage.writing() as working_copy:
        folder = RunFolder(working_copy.path)
        if (spec := plan_resume(storage, folder, overrides)) is None:
            console.display.say("The run has finished. A larger stop extends it.")
            return

        def begin() -> None:
            reopen(folder, spec)
            working_copy.publish()

        refit = not any(key.startswith("resources.") for key in flatten(overrides))
        _train(spec, storage, working_copy, console, refit=refit, begin=begin)


def discard(working_copy: WorkingCopy, names: frozenset[str]) -> None:
    """Remove what a refused run or sweep has just written."""
    for path in (working_copy.path / name for name in names):
        if path.is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
    working_copy.publish()


@dataclass
class Attempt:
    """A try at training a run or a sweep."""

    storage: Storage
    working_copy: WorkingCopy
    changed: bool
    """Whether it has changed what is stored. A resume puts that off until it cannot be refused."""
    saved: Callable[[], bool]
    """Returns whether there is a checkpoint to go on from."""


@contextmanager
def supervised(
    specs: list[Spec], attempt: Attempt, console: Console, *, on_ray: bool = True
) -> Iterator[Interrupts]:
    """Catch signals, connect to Ray, and say how to resume if the body does not finish."""
    say, command = console.display.say, resume_command(attempt.storage)
    farewell = f"Stopped. To go on: {command}"
    with ExitStack() as stack:
        try:
            stack.callback(console.display.close)
            if console.divert:
                stack.enter_context(_logging(attempt))
            interrupts = stack.enter_context(catching_signals(say, farewell))
            say(f"Writing to {attempt.storage.address}")
            if not connection.joins_a_cluster() and (warning := _gpu_warning(specs)):
                say(f"warning: {warning}")
            if on_ray:
                with connection.explaining_waits(lambda: say("Waiting for Ray.")):
                    stack.enter_context(connection.connected([spec.problem for spec in specs]))
                interrupts.ray_answers, interrupts.needs_ray = connection.health_check(), True
            with _as_interrupt(interrupts):
                yield interrupts
        except KeyboardInterrupt:
            say(farewell if attempt.changed else "Stopped. Nothing has changed.")
            raise
        except Exception as error:
            if attempt.changed and attempt.saved():
                error.add_note(f"To go on from the last checkpoint: {command}")
            raise


@contextmanager
def _logging(attempt: Attempt) -> Iterator[None]:
    """Append all output to `ray.log`, and take it back if nothing else has changed."""
    log = attempt.working_copy.path / "ray.log"
    before = log.stat() if log.exists() else None
    try:
        with output_to(log):
            yield
    finally:
        if not attempt.changed and before:
            os.truncate(log, before.st_size)
            os.utime(log, ns=(before.st_atime_ns, before.st_mtime_ns))
        elif not attempt.changed:
            log.unlink()


def _gpu_warning(specs: list[Spec]) -> str | None:
    return unused_gpu() if any(spec.resources.gpus_per_learner != 0 for spec in specs) else None


@contextmanager
def _as_interrupt(interrupts: Interrupts) -> Iterator[None]:
    """Take an error that follows a signal for its effect, if the signal has ended Ray too."""
    try:
        yield
    except Exception:
        if interrupts.signalled and not interrupts.ray_answers():
            raise KeyboardInterrupt from None
        raise


def _train(
    spec: Spec,
    storage: Storage,
    working_copy: WorkingCopy,
    console: Console,
    *,
    refit: bool,
    begin: Callable[[], None] | None = None,
) -> None:
    """Train to the end. `begin` is a resume's first change, made once an iteration has run."""
    display, local = console.display, LocalStorage(working_copy.path)
    attempt = Attempt(storage, working_copy, not begin, lambda: bool(checkpoint_names(local)))

    def on_begin() -> None:
        assert begin is not None
        begin()
        attempt.changed = True

    summary = RunFolder(working_copy.path).summary_if_sound() or {}
    alone = allocation_without_ray(spec, summary)
    with supervised([spec], attempt, console, on_ray=not alone) as interrupts, ExitStack() as stack:
        from blockrl.platform.train.training import Training

        allocation = alone or Allocator(display.say, trial=False, refit=refit).allocate(
            spec, summary
        )
        with connection.explaining_waits(lambda: display.say("Waiting for this node's GPU.")):
            gpu = stack.enter_context(
                leased_gpu(allocation.learner["GPU"] * (not allocation.learners))
            )
        with (
            Training(
                working_copy,
                spec,
                allocation,
                display.say,
                gpu,
                address=storage.address,
                on_begin=begin and on_begin,
            ) as training,
            _as_interrupt(interrupts),
        ):
            interrupts.record_stop = training.record_stop
            forecast, last = Forecast(training.share_done()), "starting"

            def expect() -> None:
                forecast.expect(training.share_done(), training.work_left(), last)
                display.follow(forecast.read)

            expect()
            interrupts.patient = True
            interrupts.needs_ray = bool(allocation.runners or allocation.learners)
            try:
                while training.share_done() < 1 and not interrupts.signalled:
                    last = _describe(training.step())
                    expect()
                if interrupts.signalled:
                    training.pause()
                    raise KeyboardInterrupt
            finally:
                interrupts.patient, interrupts.needs_ray = False, not alone
            training.finish()
            display.follow(lambda: Reading(1, None, last))
    for warning in RunFolder(working_copy.path).read_summary().get("warnings", []):
        display.say(f"warning: {warning}")


def _describe(row: Mapping[str, Any]) -> str:
    scores = [f"{key.removeprefix('score/')} {row[key]:.3f}" for key in _SHOWN_SCORES if key in row]
    return "  ".join([f"iteration {row['iteration']}", f"{row['episodes']:,} episodes", *scores])
