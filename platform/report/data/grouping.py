"""Sort runs into groups, each with a name that tells it from the others."""

from collections.abc import Iterable, Mapping
from typing import Any

from blockrl.envs.common.errors import InputError
from blockrl.envs.registry import ENVIRONMENTS
from blockrl.platform.report.data.groups import METHOD_NAMES, Group, order, pairs, split, varied
from blockrl.platform.report.data.records import UNREADABLE, Record


def group_runs(
    records: list[Record], names: Mapping[str, str] | None = None, *, published: bool = True
) -> list[Group]:
    """Return the readable runs in named groups, ordered by environment, task and method."""
    readable = [record for record in records if record.status != UNREADABLE]
    groups = [
        group
        for alike in split(readable, lambda run: frozenset(_less_instance(run).items()))
        for group in _by_instance(alike)
    ]
    keys = sorted({key for group in groups for key in group.settings})
    groups.sort(key=lambda group: _place(group, keys))
    _rename(groups, names or {})
    for group in groups:
        group.beside_papers = published and not group.is_smoke
    for on_env in split(groups, lambda group: group.settings["env.name"]):
        _name(on_env)
    return groups


def _rename(groups: list[Group], names: Mapping[str, str]) -> None:
    """Give methods the user's names. A variant keeps its ending, such as `w/o D`."""
    unused = set(names)
    for group in groups:
        algo = group.settings["algo.name"]
        usual = METHOD_NAMES.get(algo, algo)
        stem = names.get(algo, names.get(usual, usual))
        group.shown_method = names.get(group.method, stem + group.method.removeprefix(usual))
        unused -= {algo, usual, group.method}
    if unused:
        known = sorted({group.settings["algo.name"] for group in groups})
        raise InputError(f"--rename: these runs have no {min(unused)!r}, but {', '.join(known)}.")
    if len({group.shown_method for group in groups}) < len({group.method for group in groups}):
        raise InputError("--rename gives two methods one name. Keep them apart.")


def _less_instance(run: Record) -> dict[str, Any]:
    return {key: value for key, value in run.settings.items() if key != "env.instance"}


def _by_instance(runs: list[Record]) -> list[Group]:
    """Part runs by `env.instance`, unless it follows the seed.

    A spec does not say which it did. A run whose instance equals its seed belongs with others
    that fix that instance, and with the followers if there are any that nobody else claims.
    """

    def instance(run: Record) -> Any:
        return run.settings.get("env.instance", run.seed)

    fixed = {instance(run): run.settings for run in runs if instance(run) != run.seed}
    groups = [Group(fixed[value], [r for r in runs if instance(r) == value]) for value in fixed]
    followers = [run for run in runs if instance(run) == run.seed]
    if any(instance(run) not in fixed for run in followers):
        groups.append(Group(_less_instance(runs[0]), followers))
    return groups


def _place(group: Group, keys: list[str]) -> list[Any]:
    def rank(key: str, names: Iterable[str]) -> tuple[int, str]:
        name = group.settings[key]
        return [*names, name].index(name), name

    task = [order(group.settings.get(key)) for key in keys if key.startswith("env.")]
    rest = [order(group.settings.get(key)) for key in keys]
    method = [rank("algo.name", METHOD_NAMES), group.method, group.settings["preset"]]
    return [rank("env.name", ENVIRONMENTS), task, method, rest]


def _name(groups: list[Group]) -> None:
    differing = varied(groups)
    for group in groups:
        preset = f" [{group.settings['preset']}]" if "preset" in differing else ""
        group.title = group.shown_method + (" [smoke, untrained]" if group.is_smoke else preset)
        group.task = pairs(group, (key for key in differing if key.startswith("env.")))
    for rivals in split(groups, lambda g: (g.env(), g.settings["algo.name"], g.settings["preset"])):
        keys = _telling_keys(rivals)
        for group in rivals:
            group.setting = pairs(group, keys)


def _telling_keys(groups: list[Group]) -> list[str]:
    """Return the swept keys that differ, and as few others as give each group its own name."""

    def names(keys: list[str]) -> int:
        return len({(group.title, *map(group.settings.get, keys)) for group in groups})

    swept = {key for group in groups for run in group.members for key in run.axes}
    differing = varied(groups)
    keys = [key for key in differing if key in swept]
    while names(keys) < len(groups):
        keys.append(max(differing, key=lambda key: names([*keys, key])))
    return keys
