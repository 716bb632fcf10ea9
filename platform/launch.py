"""Start or resume one run, from checking its input to its summary."""

import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from blockrl.algorithms.core.settings import Stop
from blockrl.envs.errors import InputError
from blockrl.platform.cluster import connection
from blockrl.platform.cluster.allotment import Allotment, UnmetError, allot
from blockrl.platform.cluster.jobs import is_temporary, lasting_folder, runs_folder
from blockrl.platform.display import Display, output_to
from blockrl.platform.interrupts import Interrupts, catching_signals
from blockrl.platform.runs.folder import OWN_NAMES, RunFolder
from blockrl.platform.runs.place import Desk, Place, find_place
from blockrl.platform.runs.progress_log import read_rows
from blockrl.platform.spec.keys import flatten
from blockrl.platform.spec.resolve import Spec
from blockrl.platform.spec.sections import Resources

_RESUMABLE = ("stop.", "resources.", "checkpoint.", "env.module_dir")
_SHOWN_SCORES = ("score/return", "score/ratio", "score/train", "score/validation")


@dataclass(frozen=True)
class Voice:
    """How a command talks to its user."""

    display: Display
    divert: bool = False
    """Send all other output to `ray.log`. A library call leaves its caller's streams alone."""


def place_for(out: str | Path) -> Place:
    """Return the place that an argument names. In a job, a relative one is below the home."""
    if "://" in str(out):
        return find_place(out)
    path = lasting_folder() / Path(out).expanduser()
    if is_temporary(path):
        raise InputError(f"{path} is in the job's working directory, which Ray throws away.")
    return find_place(path)


def new_place(out: str | Path | None, name: str) -> Place:
    """Return the place for a new run or sweep: `out`, or one named for it and the time."""
    label = re.sub(r"[^\w.-]+", "_", name)[:60]
    stamp = datetime.now().strftime("%Y%m%d-%H%M%S-%f")[:-3]
    place = place_for(f"{runs_folder()}/{label}-{stamp}" if out is None else out)
    refuse_taken(place)
    return place


def refuse_taken(place: Place) -> None:
    """Raise `InputError` if starting here would overwrite anything."""
    if taken := sorted(place.names() & (OWN_NAMES | {"sweep.json", "trials.csv", "best.yaml"})):
        raise InputError(
            f"{place.address} already holds {taken[0]}. Choose another --out, or continue "
            f"the run there with: {resume_command(place)}"
        )


def resume_command(place: Place) -> str:
    """Return the command that resumes a run or a sweep."""
    return f"blockrl resume {shlex.quote(place.address)}"


def check_inputs(spec: Spec) -> None:
    """Raise `InputError` for all that can be known to be wrong before Ray starts."""
    spec.problem.env.check()
    if not connection.joins_a_cluster():
        spec.problem.env.check_machine()


def start_run(spec: Spec, place: Place, voice: Voice) -> None:
    """Train a new run to its end."""
    check_inputs(spec)
    with place.writing() as desk:
        refuse_taken(place)
        folder = RunFolder(desk.path)
        folder.create(spec)
        desk.publish()
        try:
            _train(spec, place, desk, voice, refit=False)
        except InputError:
            if not read_rows(
                folder.progress_file
            ):  # Refused, so leave the name free for next time.
                discard(desk, OWN_NAMES)
            raise


def resume_run(place: Place, overrides: Mapping[str, Any], voice: Voice) -> None:
    """Train a run on to its end."""
    if "spec.yaml" not in place.names():
        raise InputError(f"There is no run or sweep at {place.address}.")
    with place.writing() as desk:
        spec = reopen(desk, overrides)
        if spec is None:
            voice.display.say("The run has finished. A larger stop extends it.")
            return
        check_inputs(spec)
        refit = not any(key.startswith("resources.") for key in flatten(overrides))
        _train(spec, place, desk, voice, refit=refit)


def reopen(desk: Desk, overrides: Mapping[str, Any]) -> Spec | None:
    """Apply a resume's overrides to a run, and return its spec unless nothing is left to do."""
    overrides = flatten(overrides)
    if any(key.startswith("stop.") for key in overrides):
        overrides = {**dict.fromkeys(f"stop.{name}" for name in Stop.model_fields), **overrides}
    folder = RunFolder(desk.path)
    stored, spec = folder.read_spec(), folder.read_spec(overrides)
    if fixed := [key for key in overrides if not key.startswith(_RESUMABLE)]:
        raise InputError(
            f"{fixed[0]} cannot change once a run has started. A resume may set stop, resources, "
            "checkpoint and env.module_dir; for anything else, train a new run."
        )
    if folder.read_summary()["status"] == "finished":
        if spec.problem.stop == stored.problem.stop:
            return None
        if not any(folder.checkpoint_dir.glob("*.json")):
            raise InputError(f"{desk.path} has no checkpoint, so it cannot be extended.")
        spec.problem.env.check()
        folder.update_summary("pending")
    if spec != stored:
        folder.write_spec(spec)
        desk.publish()
    return spec


def discard(desk: Desk, names: frozenset[str]) -> None:
    """Remove what a refused run or sweep has just written."""
    for path in (desk.path / name for name in names):
        if path.is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
    desk.publish()


@contextmanager
def on_ray(specs: list[Spec], place: Place, desk: Desk, voice: Voice) -> Iterator[Interrupts]:
    """Connect to Ray with signals caught, and say how to resume if the body does not finish."""
    with ExitStack() as stack:
        try:
            stack.callback(voice.display.close)
            if voice.divert:
                stack.enter_context(output_to(desk.path / "ray.log"))
            interrupts = stack.enter_context(catching_signals(voice.display.say))
            voice.display.say(f"Writing to {place.address}")
            stack.enter_context(connection.connected([spec.problem.env for spec in specs]))
            yield interrupts
        except KeyboardInterrupt:
            voice.display.say(f"Stopped. To go on: {resume_command(place)}")
            raise
        except Exception as error:
            error.add_note(f"To go on from the last checkpoint: {resume_command(place)}")
            raise


def fit(
    asked: Resources, nodes: list[dict[str, float]], display: Display, *, trial: bool, refit: bool
) -> Allotment:
    """Allot resources. With `refit`, a request that suited another cluster is fitted afresh."""
    try:
        return allot(asked, nodes, trial=trial)
    except UnmetError:
        if not refit:
            raise
    # The number of ranks and of threads changes rounding, so both stay.
    ranks = asked.learners if (asked.learners or 0) > 1 else None
    fresh = Resources(learners=ranks, learner_threads=asked.learner_threads)
    allotment = allot(fresh, nodes, trial=trial)
    display.say(f"The stored resources do not fit this cluster. Using {allotment}.")
    return allotment


def _train(spec: Spec, place: Place, desk: Desk, voice: Voice, *, refit: bool) -> None:
    display = voice.display
    with on_ray([spec], place, desk, voice) as interrupts:
        from blockrl.platform.training import Training

        allotment = fit(spec.resources, connection.nodes(), display, trial=False, refit=refit)
        with Training(desk, spec, allotment, display.say) as training:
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
    for warning in RunFolder(desk.path).read_summary().get("warnings", []):
        display.say(f"warning: {warning}")


def _describe(row: Mapping[str, Any]) -> str:
    scores = [f"{key.removeprefix('score/')} {row[key]:.3f}" for key in _SHOWN_SCORES if key in row]
    return "  ".join([f"iteration {row['iteration']}", f"{row['episodes']:,} episodes", *scores])
