"""Nested values and their dotted keys."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from blockrl.envs.common.errors import InputError

MAX_DEPTH = 20
SECTIONS = ("algo", "env", "data", "stop", "resources", "checkpoint", "sweep")


def canonical(key: str) -> str:
    """Return a key with our own parts in lower case. Users' keyword names keep theirs."""
    if str(key).count(".") >= MAX_DEPTH:
        raise InputError(f"The key {key[:40]}… is nested deeper than the limit of {MAX_DEPTH}.")
    parts = str(key).strip().split(".", 2)
    key = ".".join([part.lower() for part in parts[:2]] + parts[2:])
    return f"{key}.name" if key in ("algo", "env") else key


def flatten(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a spec's values as `section.field`. Deeper mappings stay whole."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        section = str(key).strip().lower() in SECTIONS and isinstance(value, dict | None)
        items = {f"{key}.{k}": v for k, v in (value or {}).items()} if section else {key: value}
        for name, item in items.items():
            if canonical(name) in flat:
                raise InputError(f"The key {canonical(name)!r} is given twice. Keep one.")
            flat[canonical(name)] = item
    return flat


def nest(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Return dotted keys as nested mappings. A later layer beats an earlier one."""
    nested: dict[str, Any] = {}
    for key, value in (item for layer in layers for item in layer.items()):
        *parents, last = key.split(".")
        level = nested
        for parent in parents:
            below = level.get(parent)
            if not isinstance(below, dict | None):
                raise InputError(f"Cannot set {key}: {parent} is {below!r}, and has no keys.")
            level[parent] = dict(below or {})
            level = level[parent]
        level[last] = value
    return nested


def map_paths(value: Any, change: Callable[[Path], Any]) -> Any:
    """Return nested values with every path changed, and tuples as lists."""
    if isinstance(value, dict):
        return {key: map_paths(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_paths(item, change) for item in value]
    return change(value) if isinstance(value, Path) else value


def leaves(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of everything in nested mappings."""
    for key, value in values.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
