"""A run's spec with every setting checked and filled in."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from blockrl.algorithms.core.problem import Problem, resolve_problem, settings_classes
from blockrl.algorithms.core.registry.methods import find_algorithm
from blockrl.algorithms.core.registry.plugins import import_plugins
from blockrl.algorithms.core.settings import PresetName
from blockrl.algorithms.core.state.format import FORMAT
from blockrl.envs.common.errors import InputError, suggest
from blockrl.envs.common.settings import ONE_ROBOT
from blockrl.envs.common.validation import dotted_keys, validate
from blockrl.envs.datasets.settings import NO_ENV, DataSettings
from blockrl.platform.runs.migrations.specs import migrate_spec, renamed
from blockrl.platform.spec.keys import map_paths, nest
from blockrl.platform.spec.raw import RawSpec
from blockrl.platform.spec.sections import Checkpointing, Resources, Sections


@dataclass(frozen=True)
class Spec:
    """One run."""

    problem: Problem
    preset: PresetName
    resources: Resources
    checkpoint: Checkpointing
    description: str = ""
    log: tuple[str, ...] = ()
    origin: str | None = None
    """The address of the run that it starts from."""

    def dump(self, path_text: Callable[[Path], str] = str) -> dict[str, Any]:
        """Return plain values that resolve to this spec again."""
        algo = self.problem.algo.model_dump()
        data = algo.pop("data", None)
        values = {
            "format": FORMAT,
            **({"description": self.description} if self.description else {}),
            "algo": algo,
            "env": self.problem.env.model_dump(),
            **({"data": data} if data else {}),
            **({"from": self.origin} if self.origin else {}),
            "preset": self.preset,
            "seed": self.problem.seed,
            "stop": self.problem.stop.model_dump(),
            "resources": self.resources.model_dump(),
            "checkpoint": self.checkpoint.model_dump(),
            **({"log": self.log} if self.log else {}),
        }
        plain: dict[str, Any] = map_paths(values, path_text)
        return plain


def resolve(raw: RawSpec, *, complete: bool = False) -> Spec:
    """Check a raw spec. An override beats the file, which beats the preset.

    Its plug-ins are imported. No other file is read, unless `complete` lets the environment be
    opened, as a new run needs.
    """
    if raw.grid is not None:
        raise InputError(f"{raw.name} has a grid. Run it with `blockrl sweep`.")
    raw = _with_places(raw)
    if raw.folder != Path.cwd() and any(key.startswith("env.") for key in raw.overrides):
        raw = _with_absolute_overrides(raw, complete)
    return _resolve(raw, complete)


def _resolve(raw: RawSpec, complete: bool) -> Spec:
    import_plugins(raw.algo(), raw.folder)
    if name := raw.algo().get("name"):
        settings = find_algorithm(str(name)).settings()
        overrides = renamed(settings, raw.overrides, "algo.")
        raw = replace(raw, values=migrate_spec(settings, raw.values), overrides=overrides)
    _check_keys({**raw.values, **raw.overrides})
    values = nest(raw.values, raw.overrides)
    sections = validate(Sections, values)
    if sections.data:
        # A new run takes the dataset as it is now, and not as a stored spec found it.
        data = dict(sections.data, fingerprint=None) if complete else sections.data
        values["algo"] = {**values["algo"], "data": data}
    problem = resolve_problem(
        values["algo"],
        values["env"],
        preset=sections.preset,
        seed=sections.seed,
        stop=sections.stop.model_dump(),
        folder=raw.folder,
        complete=complete,
    )
    resources = sections.resources
    if problem.env.one_robot:
        if resources.runners:
            raise InputError(f"resources.runners: {ONE_ROBOT} Leave it out.")
        resources = resources.model_copy(update={"runners": 0})
    return Spec(
        problem,
        sections.preset,
        resources,
        sections.checkpoint,
        sections.description or "",
        tuple(sections.log),
        sections.origin,
    )


def _with_places(raw: RawSpec) -> RawSpec:
    """Return it with the dataset and the origin made absolute, and an `env` for a dataset alone."""

    def anchored(values: dict[str, Any], folder: Path) -> dict[str, Any]:
        places = {key: str(values[key]) for key in ("data.path", "from") if values.get(key)}
        return values | {
            key: place if "://" in place else str((folder / Path(place).expanduser()).resolve())
            for key, place in places.items()
        }

    values, overrides = anchored(raw.values, raw.folder), anchored(raw.overrides, Path.cwd())
    if "data.path" in values | overrides and not values.get("env.name"):
        values["env.name"] = NO_ENV
    return replace(raw, values=values, overrides=overrides)


def _with_absolute_overrides(raw: RawSpec, complete: bool) -> RawSpec:
    """Only the environment knows which values are paths, so let it anchor them in the shell's."""
    if plugins := import_plugins(raw.algo(), raw.folder):
        raw = replace(raw, values={**raw.values, "algo.module_dir": plugins})
    here = replace(raw, folder=Path.cwd())
    if complete and (found := getattr(_resolve(raw, False).problem.env, "module_dir", None)):
        here = replace(here, values={**raw.values, "env.module_dir": found})
    anchored = _resolve(here, complete).dump()
    overrides = dict(raw.overrides)
    for key in (key for key in overrides if key.startswith("env.")):
        value: Any = anchored
        for part in key.split("."):
            value = value[part]
        if overrides[key] is not None:
            overrides[key] = value
    return replace(raw, overrides=overrides)


def _check_keys(values: dict[str, Any]) -> None:
    """Find a mistyped key's nearest neighbour in any section."""
    known = [*dotted_keys(Sections), "algo.name", "env.name", "grid", "from"]
    known = [*(key for key in known if key != "origin"), *dotted_keys(DataSettings, "data.")]
    named = all(values.get(f"{section}.name") for section in ("algo", "env"))
    if named:
        algo, env = settings_classes(str(values["algo.name"]), str(values["env.name"]))
        known += [*dotted_keys(algo, "algo."), *dotted_keys(env, "env.")]
    for key in values:
        ours = ".".join(key.split(".")[:2])
        if ours in known or (not named and ours.startswith(("algo.", "env."))):
            continue
        same_field = {other for other in known if other.split(".")[-1] == ours.split(".")[-1]}
        hint = f"Did you mean {same_field.pop()!r}?" if len(same_field) == 1 else None
        raise InputError(f"Unknown key {key!r}. {hint or suggest(ours, set(known))}")
    if not named:
        raise InputError("A spec needs algo.name and env.name. `blockrl list` shows the choices.")
