"""`blockrl list`: what there is, and the settings of each."""

import inspect
import json
from collections.abc import Iterator
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from blockrl.algorithms.core.problem import Problem, resolve_problem
from blockrl.algorithms.core.registry.methods import ALGORITHMS, find_algorithm
from blockrl.algorithms.core.registry.plugins import import_plugins
from blockrl.algorithms.goal.networks.registry import ENCODERS
from blockrl.envs.common.errors import InputError, suggest
from blockrl.envs.registry import (
    ENVIRONMENTS,
    STATE_GOAL_EXAMPLE,
    env_settings_class,
    installed_task,
)
from blockrl.platform.runs.storage import bundled_runs
from blockrl.platform.spec.raw import bundled_specs
from blockrl.platform.spec.sections import Sections
from blockrl.platform.spec.syntax import read_yaml, write_yaml

_GROUPS = {
    "Algorithms": "blockrl.methods",
    "Environments": "blockrl.tasks",
    "Encoders": "blockrl.encoders",
}


def overview() -> Iterator[str]:
    """Yield the lines that name every algorithm, environment and bundled spec."""
    sections = {
        "Algorithms": {name: headline(entry.settings()) for name, entry in ALGORITHMS.items()},
        "Environments": {name: headline(_env_class(name)) for name in ENVIRONMENTS},
        "Specs": {n: read_yaml(path).get("description", "") for n, path in bundled_specs().items()},
    }
    sections["Trained policies"] = {f"bundled://{name}": "" for name in bundled_runs()}
    sections["Encoders"] = dict.fromkeys(ENCODERS, "")
    for title, group in _GROUPS.items():
        sections[title] |= {at.name: f"Plug-in: {at.value}" for at in entry_points(group=group)}
    for title, entries in sections.items():
        yield title
        yield from (f"  {name:<18} {text}".rstrip() for name, text in entries.items())
        yield ""
    yield "`blockrl list NAME` shows one's settings; `blockrl list spec` shows the shared keys."


def details(name: str) -> Iterator[str]:
    """Yield the lines that describe one algorithm, environment or bundled spec."""
    specs = bundled_specs()
    if name in ALGORITHMS or ":" in name or entry_points(group="blockrl.methods", name=name):
        import_plugins({"name": name}, Path.cwd())
        settings = find_algorithm(name).settings()
        envs, problem = _environments_for(name), example_problem(name)
        yield f"{name}: {headline(settings)}"
        yield f"Trains on {', '.join(envs)}, or your own. Values: preset=cpu on {envs[0]}.\n"
        yield from _fields(problem.algo, "algo.")
        yield from _fields(problem.stop, "stop.")
    elif name in ENVIRONMENTS:
        yield f"{name}: {headline(_env_class(name))}"
        yield f"Gymnasium id: blockrl/{ENVIRONMENTS[name].gymnasium_id}\n"
        yield from _fields(_env_class(name)(name=name), "env.")
    elif task := installed_task(name):
        yield write_yaml({"env": task}).rstrip()
    elif name in specs:
        yield specs[name].read_text(encoding="utf-8").rstrip()
    elif name == "spec":
        yield from _fields(Sections(algo={}, env={}), "")
    else:
        raise InputError(
            f"Nothing is called {name!r}. {suggest(name, [*ALGORITHMS, *ENVIRONMENTS, *specs])}"
        )


def example_problem(method: str) -> Problem:
    """Return a method's defaults on the first environment that suits it."""
    return resolve_problem({"name": method}, {"name": _environments_for(method)[0]})


def _environments_for(method: str) -> list[str]:
    kind = find_algorithm(method).settings().kind
    return [env for env in ENVIRONMENTS if _env_class(env).kind == kind] or [STATE_GOAL_EXAMPLE]


def _env_class(name: str) -> Any:
    return env_settings_class(name, "goal")


def headline(settings: type) -> str:
    """Return the first line of a settings class's docstring."""
    return (inspect.getdoc(settings) or "").partition("\n")[0]


def fields(settings: BaseModel, prefix: str) -> Iterator[tuple[str, Any, str]]:
    """Yield each setting's dotted key, its value and its help."""
    values = settings.model_dump(mode="json")
    for name, field in type(settings).model_fields.items():
        if isinstance(section := getattr(settings, name, None), BaseModel):
            yield from fields(section, f"{prefix}{name}.")
        elif name not in ("name", "algo", "env"):
            key = "data" if name == "data" else prefix + (field.alias or name)
            yield key, values.get(name), field.description or ""


def _fields(settings: BaseModel, prefix: str) -> Iterator[str]:
    for key, value, meaning in fields(settings, prefix):
        yield f"{key} = {json.dumps(value)}"
        yield from (f"    {line}" for line in meaning.splitlines())
