"""Start or resume one run, from checking its input to its summary."""

import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass
from typing import Any

from blockrl.algorithms.core.settings import Stop
from blockrl.envs.errors import InputError
from blockrl.platform.cluster import connection
from blockrl.platform.cluster.allocator import Allocator
from blockrl.platform.cluster.gpus import leased_gpu, unused_gpu
from blockrl.platform.display import Display, output_to
from blockrl.platform.gate import admit, check_inputs
from blockrl.platform.interrupts import Interrupts, catching_signals
from blockrl.platform.runs.addresses import refuse_taken, resume_command
from blockrl.platform.runs.files import write_atomically
from blockrl.platform.runs.folder import OWN_NAMES, RunFolder
from blockrl.platform.runs.progress_log import read_rows
from blockrl.platform.runs.storage import Storage, WorkingCopy
from blockrl.platform.spec.keys import flatten
from blockrl.platform.spec.resolve import Spec

_MOVABLE = ("env.module_dir", "algo.module_dir", "data.path")
_RESUMABLE = ("stop.", "resources.", "checkpoint.", "log", *_MOVABLE)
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
        except InputError:
            # Refused, so leave the name free for next time.
            if not read_rows(folder.progress_file):
                discard(working_copy, OWN_NAMES)
            raise


def resume_run(storage: Storage, overrides: Mapping[str, Any], console: Console) -> None:
    """Train a run on to its end."""
    if "spec.yaml" not in storage.names():
        raise InputError(f"There is no run or sweep at {storage.address}.")
    with storage.writing() as working_copy, _undone_if_refused(working_copy):
        spec = reopen(working_copy, overrides)
        if spec is None:
            console.display.say("The run has finished. A larger stop extends it.")
            return
        check_inputs(spec)
        refit = not any(key.startswith("resources.") for key in flatten(overrides))
        _train(spec, storage, working_copy, console, refit=refit)


@contextmanager
def _undone_if_refused(working_copy: WorkingCopy) -> Iterator[None]:
    """Give a run its spec and summary back, if a resume is refused before it has trained."""
    folder = RunFolder(working_copy.path)
    rows = read_rows(folder.progress_file)
    before = {
        path: path.read_bytes() for path in (folder.spec_file, folder.summary_file) if path.exists()
    }
    try:
        yield
    except InputError:
        if read_rows(folder.progress_file) == rows:
            write_atomically(before)
            working_copy.publish()
        raise


def reopen(working_copy: WorkingCopy, overrides: Mapping[str, Any]) -> Spec | None:
    """Apply a resume's overrides to a run, and return its spec unless nothing is left to do."""
    overrides = flatten(overrides)
    if any(key.startswith("stop.") for key in overrides):
        overrides = {**dict.fromkeys(f"stop.{name}" for name in Stop.model_fields), **overrides}
    folder = RunFolder(working_copy.path)
    stored, spec = folder.read_spec(), folder.read_spec(overrides)
    if fixed := [key for key in overrides if not key.startswith(_RESUMABLE)]:
        raise InputError(
            f"{fixed[0]} cannot change once a run has started. A resume may set stop, resources, "
            "checkpoint, log, data.path and a module_dir; for anything else, train a new run."
        )
    folder.mend_summary()
    summary, stop = folder.read_summary(), spec.problem.stop
    if summary["status"] == "finished":
        if stop.share_spent(summary) == 1 or stop == stored.problem.stop:
            return None
        if not any(folder.checkpoint_dir.glob("*.json")):
            raise InputError(f"{working_copy.path} has no checkpoint, so it cannot be extended.")
        spec.problem.env.check()
        folder.update_summary("pending")
    if spec != stored:
        folder.write_spec(spec)
        working_copy.publish()
    return spec


def discard(working_copy: WorkingCopy, names: frozenset[str]) -> None:
    """Remove what a refused run or sweep has just written."""
    for path in (working_copy.path / name for name in names):
        if path.is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
    working_copy.publish()


@contextmanager
def on_ray(
    specs: list[Spec], storage: Storage, working_copy: WorkingCopy, console: Console
) -> Iterator[Interrupts]:
    """Connect to Ray with signals caught, and say how to resume if the body does not finish."""
    farewell = f"Stopped. To go on: {resume_command(storage)}"
    with ExitStack() as stack:
        try:
            stack.callback(console.display.close)
            if console.divert:
                stack.enter_context(output_to(working_copy.path / "ray.log"))
            interrupts = stack.enter_context(catching_signals(console.display.say, farewell))
            console.display.say(f"Writing to {storage.address}")
            if not connection.joins_a_cluster() and (warning := _gpu_warning(specs)):
                console.display.say(f"warning: {warning}")
            stack.enter_context(connection.connected([spec.problem for spec in specs]))
            interrupts.ray_answers = connection.health_check()
            with _as_interrupt(interrupts):
                yield interrupts
        except KeyboardInterrupt:
            console.display.say(farewell)
            raise
        except Exception as error:
            error.add_note(f"To go on from the last checkpoint: {resume_command(storage)}")
            raise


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
    spec: Spec, storage: Storage, working_copy: WorkingCopy, console: Console, *, refit: bool
) -> None:
    display = console.display
    with on_ray([spec], storage, working_copy, console) as interrupts, ExitStack() as stack:
        from blockrl.platform.training import Training

        allocation = Allocator(display.say, trial=False, refit=refit).allocate(spec)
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
                before_call=interrupts.wait_until_safe,
            ) as training,
            _as_interrupt(interrupts),
        ):
            interrupts.rescue = training.rescue
            display.update(training.share_done(), "starting")
            interrupts.patient = True
            while training.share_done() < 1 and not interrupts.signalled:
                row = training.step()
                display.update(training.share_done(), _describe(row))
            if interrupts.signalled:
                training.pause()
                raise KeyboardInterrupt
            interrupts.patient = False
            training.finish()
    for warning in RunFolder(working_copy.path).read_summary().get("warnings", []):
        display.say(f"warning: {warning}")


def _describe(row: Mapping[str, Any]) -> str:
    scores = [f"{key.removeprefix('score/')} {row[key]:.3f}" for key in _SHOWN_SCORES if key in row]
    return "  ".join([f"iteration {row['iteration']}", f"{row['episodes']:,} episodes", *scores])
