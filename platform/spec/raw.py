"""A spec as the user gave it: a file or two names, and overrides."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any, get_args

from blockrl.algorithms.core.registry.methods import ALGORITHMS
from blockrl.algorithms.core.settings import PresetName
from blockrl.envs.common.errors import InputError, suggest
from blockrl.envs.datasets.settings import NO_ENV
from blockrl.envs.registry import env_settings_class
from blockrl.platform.spec.keys import flatten
from blockrl.platform.spec.syntax import read_yaml

_YAML = (".yaml", ".yml", ".json")


@dataclass(frozen=True)
class RawSpec:
    """Unchecked values, by dotted key."""

    name: str
    values: dict[str, Any]
    folder: Path
    """What paths in `values` are relative to. Those in overrides are relative to the shell's."""
    overrides: dict[str, Any] = field(default_factory=dict)
    grid: Any = None

    def algo(self) -> dict[str, Any]:
        """Return the `algo` section."""
        given = {**self.values, **self.overrides}.items()
        return {key.removeprefix("algo."): value for key, value in given if key.startswith("algo.")}


def bundled_specs() -> dict[str, Path]:
    """Return the files of `tune_specs/`, by name."""
    folder = Path(str(files("blockrl.tune_specs")))
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def spec_from_names(algo: str, env: str, overrides: Mapping[str, Any]) -> RawSpec:
    """Return the raw spec of `blockrl train ALGO ENV`."""
    values = {"algo.name": algo, "env.name": env}
    return RawSpec(f"{algo}-{env}", values, Path.cwd(), flatten(overrides))


def spec_from_file(spec: str | Path, overrides: Mapping[str, Any]) -> RawSpec:
    """Return the raw spec of a spec file, or of the bundled spec with this name."""
    if "data.path" in flatten(overrides) and str(spec) in ALGORITHMS:
        return spec_from_names(str(spec), NO_ENV, overrides)
    path = _find(str(spec))
    values = flatten(read_yaml(path))
    values.pop("selection", None)  # In a `best.yaml`: how its settings were chosen.
    grid, overrides = values.pop("grid", None), flatten(overrides)
    if given := overrides.get("algo.module_dir"):
        overrides["algo.module_dir"] = Path(str(given)).resolve()
    preset = overrides.get("preset", values.get("preset", "cpu"))
    values |= _for_preset(values.pop("presets", None) or {}, str(preset).lower())
    return RawSpec(path.stem, values, path.parent.resolve(), dict(overrides), grid)


def with_a_method(words: list[str]) -> list[str]:
    """Return a command's words, with a method of its kind before a lone environment's name."""
    first, named = words[0], [word for word in words[:2] if "=" not in word]
    if len(named) != 1 or first in (*ALGORITHMS, *bundled_specs()) or Path(first).suffix in _YAML:
        return words
    goal = env_settings_class(first, "goal").kind == "goal" and "minigrid" not in first.lower()
    return ["pasf-grounded" if goal else "tasid-em", *words]


def _for_preset(presets: Any, name: str) -> dict[str, Any]:
    """Return the values that a spec's `presets` section gives under this preset."""
    names = get_args(PresetName)
    if not isinstance(presets, dict) or not all(
        str(key).lower() in names and isinstance(values, dict) for key, values in presets.items()
    ):
        raise InputError(f"presets maps {', '.join(names)} to settings, got {presets!r}.")
    return flatten({key.lower(): values for key, values in presets.items()}.get(name, {}))


def _find(spec: str) -> Path:
    path, bundled = Path(spec).expanduser(), bundled_specs()
    if path.exists() and not path.is_dir():
        return path
    if spec in bundled:
        return bundled[spec]
    if spec in ALGORITHMS:
        raise InputError(f"{spec} is an algorithm: name an environment after it, or give a spec.")
    if path.is_dir():
        raise InputError(f"{spec} is a folder. Give a spec file, or use `blockrl resume`.")
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"There is no spec file {path.absolute()}.")
    raise InputError(
        f"Unknown spec or algorithm {spec!r}. {suggest(spec, [*bundled, *ALGORITHMS])}"
    )
