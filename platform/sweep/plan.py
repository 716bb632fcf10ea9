"""From a spec with a grid to checked trials. Imports no Ray."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from blockrl.envs.common.errors import InputError
from blockrl.envs.common.validation import validate
from blockrl.platform.runs.files import SWEEP_BEST
from blockrl.platform.spec.grid import expand, is_range
from blockrl.platform.spec.keys import flatten
from blockrl.platform.spec.raw import RawSpec
from blockrl.platform.spec.resolve import Spec, resolve
from blockrl.platform.spec.sections import Sweeping
from blockrl.platform.spec.syntax import read_yaml
from blockrl.platform.sweep.search import Candidate, Range, Study, random_starts
from blockrl.platform.sweep.selection import is_tuned, task_of


@dataclass(frozen=True)
class Trial:
    """One run of a sweep."""

    name: str
    settings: dict[str, Any]
    """Its values of the grid's keys."""
    study: int | None = None
    """In a search: the number of its task."""


@dataclass(frozen=True)
class Plan:
    """A sweep, before it runs."""

    name: str
    sweeping: Sweeping
    trials: list[Trial]
    specs: list[Spec]
    studies: list[Study]
    """A search's, one for each task. Its `trials` are only those that are drawn blind."""


def plan_sweep(raw: RawSpec, *, complete: bool = False) -> Plan:
    """Expand the grid, and check every trial's spec. `complete` is as for `resolve`."""
    points, common = expand(raw.grid, raw.overrides)
    given = {k: v for k, v in {**raw.values, **common}.items() if k.startswith("sweep.")}
    sweeping = validate(Sweeping, {k.removeprefix("sweep."): v for k, v in given.items()}, "sweep")
    chosen: list[dict[str, Any]] = []
    if sweeping.tuned_by:
        folder = Path.cwd() if "sweep.tuned_by" in common else raw.folder
        chosen = _read_choices(folder / sweeping.tuned_by.expanduser())

    def resolved(point: dict[str, Any]) -> tuple[Spec, dict[str, Any]]:
        typed = {key: value for key, value in point.items() if key in raw.overrides}
        one = RawSpec(raw.name, {**raw.values, **point}, raw.folder, {**common, **typed})
        spec = resolve(one, complete=complete)
        if chosen:
            tuned = _choice_for(flatten(spec.dump()), chosen)
            spec = resolve(replace(one, values={**raw.values, **tuned, **point}), complete=complete)
        values = flatten(spec.dump())
        return spec, {key: values.get(key, value) for key, value in point.items()}

    studies: list[Study] = []
    owners: list[int | None] = [None] * len(points)
    count = len(points)
    if sweeping.search != "grid":
        studies = _studies(points, lambda point: resolved(point)[1])
        owners, points = _first_draws(studies, sweeping)
        count = sum(len(study.repeats) for study in studies) * (sweeping.trials or 0)
    elif ranges := [key for point in points for key in point if is_range(key, point[key])]:
        raise InputError(
            f"{ranges[0]} is a range. Set sweep.search and sweep.trials, or list values."
        )
    varied, width = varied_keys(points), len(str(count - 1))
    varied += [key for study in studies for key in study.space if key not in varied]
    trials, specs = [], []
    for index, (point, owner) in enumerate(zip(points, owners, strict=True)):
        spec, settings = resolved(point)
        trials.append(Trial(trial_name(f"{index:0{width}d}", settings, varied), settings, owner))
        specs.append(spec)
    if sweeping.stack not in (1, "auto") and not any(map(stacks, specs)):
        raise InputError(
            f"sweep.stack is {sweeping.stack}, but none of these trials can be stacked. Only those "
            "of tasid, ppo and ppo-rnd can, with no runners or learners of their own."
        )
    return Plan(raw.name, sweeping, trials, specs, studies)


def stacks(spec: Spec) -> bool:
    """Return whether a trial can share a process with others."""
    return spec.problem.algo.stacks and not (spec.resources.runners or spec.resources.learners)


def task_text(spec: Spec, trial: Trial) -> str:
    """Return a text that is the same for the trials of one task."""
    return json.dumps(task_of(spec.problem.algo.name, trial.settings), sort_keys=True)


def varied_keys(points: list[dict[str, Any]]) -> list[str]:
    """Return the keys in which trials differ."""
    return [key for key in _keys(points) if len({_text(p.get(key)) for p in points}) > 1]


def _studies(points: list[dict[str, Any]], settled: Callable[[Any], Any]) -> list[Study]:
    """Return each task's space, with every choice and bound checked as the method will read it."""
    tasks: dict[str, list[dict[str, Any]]] = {}
    for point in points:
        tasks.setdefault(repr(task_of("", point)), []).append(point)
    studies = []
    for same in tasks.values():
        repeats = _distinct([{k: v for k, v in p.items() if not is_tuned(k)} for p in same])
        space: dict[str, Any] = {}
        for key in filter(is_tuned, _keys(same)):
            values = _distinct([point[key] for point in same if key in point])
            if len(values) == 1 and is_range(key, values[0]):
                bounds = validate(Range, values[0], key)
                ends = [settled({**repeats[0], key: end})[key] for end in (bounds.low, bounds.high)]
                space[key] = bounds.model_dump() | {"whole": isinstance(ends[0], int)}
            else:
                space[key] = [settled({**repeats[0], key: value})[key] for value in values]
        if not space:
            raise InputError(
                "sweep.search has nothing to search. In the grid, give an algo key a list, or a "
                "range such as {low: 1e-4, high: 1e-2, log: true}."
            )
        studies.append(Study(space, repeats))
    return studies


def _first_draws(studies: list[Study], sweeping: Sweeping) -> tuple[list[Any], list[Any]]:
    """Return the study and the point of each trial that needs no result."""
    owners, points = [], []
    for number, study in enumerate(studies):
        tried: list[Candidate] = []
        while len(tried) < random_starts(sweeping) and (
            drawn := study.propose(sweeping, tried, [])
        ):
            tried.append(drawn)
            points += [{**drawn, **repeat} for repeat in study.repeats]
            owners += [number] * len(study.repeats)
    return owners, points


def _distinct(values: list[Any]) -> list[Any]:
    return list({repr(value): value for value in values}.values())


def _keys(points: list[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(key for point in points for key in point))


def _text(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else json.dumps(value, default=str).strip('"')


def trial_name(number: str, settings: dict[str, Any], varied: list[str]) -> str:
    """Return a folder's name: the trial's number, and its values of the keys that vary."""
    words = [number]
    for key in (key for key in varied if key in settings):
        field = key.rpartition(".")[2]
        words.append(_text(settings[key]) if field == "name" else f"{field}-{_text(settings[key])}")
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", "_".join(words))[:100].rstrip(".")


def _read_choices(path: Path) -> list[dict[str, Any]]:
    """Return the task and the chosen settings of each group in a `best.yaml`."""
    path = path / SWEEP_BEST if path.is_dir() else path
    selection = read_yaml(path).get("selection")
    groups = selection.get("groups") if isinstance(selection, dict) else None
    if not groups:
        raise InputError(f"sweep.tuned_by: {path} holds no choice. Finish that sweep first.")
    return list(groups)


def _choice_for(values: dict[str, Any], groups: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the choice made on this trial's task, or the only choice for its method."""
    same_method = [g for g in groups if g["task"]["algo.name"] == values["algo.name"]]
    same_task = [g for g in same_method if all(values.get(k) == v for k, v in g["task"].items())]
    if len(fitting := same_task or same_method) != 1:
        task = {key: values.get(key) for key in groups[0]["task"]}
        raise InputError(f"sweep.tuned_by made no choice for {task}. Sweep that task first.")
    return dict(fitting[0]["best"])
