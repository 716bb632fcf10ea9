"""Grids: from a spec's `grid` to the settings of each trial.

A grid maps keys to lists of values, and stands for every combination. A list of grids stands for
the trials of each. Under a key that starts with `cases`, a list of grids is crossed with the rest.
"""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from blockrl.envs.common.errors import InputError
from blockrl.platform.spec.keys import flatten

MAX_TRIALS = 100_000

# These take a list as one value, so in a sweep an override of one makes no axis.
_LIST_KEYS = ("env.domains.", "env.start.", "env.kwargs.", "env.simulator_kwargs.", "log.")
_NUMBER = r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?"


@dataclass(frozen=True)
class _Grid:
    axes: dict[str, list[Any]]
    cases: list[list["_Grid"]]

    def size(self) -> int:
        lengths = [len(values) for values in self.axes.values()]
        return math.prod(lengths + [sum(grid.size() for grid in grids) for grids in self.cases])

    def points(self) -> Iterator[dict[str, Any]]:
        factors = [[point for grid in grids for point in grid.points()] for grids in self.cases]
        factors += [[{key: value} for value in values] for key, values in self.axes.items()]
        for parts in itertools.product(*factors):
            yield {key: value for part in parts for key, value in part.items()}

    def names(self) -> set[str]:
        return set(self.axes).union(*(grid.names() for grids in self.cases for grid in grids))

    def without(self, key: str, wanted: list[Any]) -> "_Grid":
        """Drop a key. Cases that pin it to an unwanted value go, if others pin a wanted one."""
        cases = []
        for grids in self.cases:
            fitting = [grid for grid in grids if any(v in wanted for v in grid.axes.get(key, []))]
            kept = [g for g in grids if g in fitting or not fitting or key not in g.axes]
            cases.append([grid.without(key, wanted) for grid in kept])
        return _Grid({name: values for name, values in self.axes.items() if name != key}, cases)

    def pins(self, key: str) -> list[Any]:
        """Return the values that cases give a key."""
        nested = (grid for grids in self.cases for grid in grids)
        return [value for grid in nested for value in (*grid.axes.get(key, []), *grid.pins(key))]


def expand(grid: Any, overrides: Mapping[str, Any]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Return each trial's settings, and the overrides that hold for all trials alike.

    An override replaces its key's axis, with a list of values or with one. Where cases set
    `algo.name` or an `env` key, an override of it picks those cases.
    """
    tree = _read({} if grid is None else grid)
    common = {}
    for key, value in overrides.items():
        listed = isinstance(value, list) and not f"{key}.".startswith(_LIST_KEYS)
        if listed or key in tree.names() or is_range(key, value):
            tree = _replace(tree, key, _axis(key, value if listed else [value]))
        else:
            common[key] = value
    if (size := tree.size()) > MAX_TRIALS:
        raise InputError(
            f"The grid has {size:,} trials, past the limit of {MAX_TRIALS:,}. "
            "Shorten a list, or split the sweep."
        )
    unique = {repr(sorted(point.items())): point for point in tree.points()}
    return list(unique.values()), common


def is_range(key: str, value: Any) -> bool:
    """Return whether a value gives a search its bounds. No method's setting is a mapping."""
    return key.startswith("algo.") and isinstance(value, dict)


def refuse_bare_lists(values: Mapping[str, Any]) -> None:
    """Raise `InputError` for `1,5` where a list may stand: it is one number, or two."""
    for key, value in values.items():
        bare = isinstance(value, str) and re.fullmatch(rf"{_NUMBER}(, *{_NUMBER})+", value)
        if bare and not f"{key}.".startswith((*_LIST_KEYS, "description.")):
            raise InputError(
                f"{key}={value} is ambiguous. For a list, write '{key}=[{value}]'; for one "
                "number, use a decimal point and no comma."
            )


def _replace(tree: _Grid, key: str, values: list[Any]) -> _Grid:
    if key.startswith(("env.", "algo.name")) and tree.pins(key):
        choices = [(tree.without(key, [value]), value) for value in values]
        return _Grid({}, [[_Grid({**g.axes, key: [value]}, g.cases) for g, value in choices]])
    return _Grid({**tree.axes, key: values}, tree.without(key, []).cases)


def _read(grid: Any) -> _Grid:
    if isinstance(grid, list) and grid:
        return _Grid({}, [[_read(item) for item in grid]])
    if not isinstance(grid, dict):
        raise InputError(
            f"A grid maps keys to lists, as in `seed: [0, 1]`, or is a list of such; got {grid!r}."
        )
    refuse_bare_lists(flat := flatten(grid))
    cases = [_listed(flat.pop(key)) for key in list(flat) if key.startswith("cases")]
    axes = {key: _axis(key, _listed(value)) for key, value in flat.items()}
    return _Grid(axes, [[_read(case) for case in _axis("cases", grids)] for grids in cases])


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _axis(key: str, values: list[Any]) -> list[Any]:
    if not values:
        raise InputError(f"The grid's list for {key} is empty. Give it a value, or remove it.")
    if len({repr(value) for value in values}) < len(values):
        raise InputError(
            f"The grid's list for {key} repeats a value. Remove the repeat; "
            "in a [list], write decimals with a point."
        )
    return values
