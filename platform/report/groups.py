"""Runs that differ in their seed alone, and the names that tell such groups apart."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, TypeVar

import xxhash

from blockrl.envs.registry import ENVIRONMENTS, env_settings_class
from blockrl.platform.report.records import UNREADABLE, Record, scalar
from blockrl.platform.spec.keys import leaves
from blockrl.platform.sweep.selection import Outcome, select

T = TypeVar("T")
Key = frozenset[tuple[str, Any]]

METHOD_NAMES = {
    "tasid-em": "TASID-EM",
    "tasid": "TASID",
    "ppo": "PPO",
    "ppo-rnd": "PPO+RND",
    "pasf-grounded": "PA-SF grounded",
    "pasf": "PA-SF",
    "skewfit": "Skew-Fit",
    "skewfit-rad": "Skew-Fit+RAD",
    "dbc": "DBC",
    "misa": "MISA",
}
_LONGEST_VALUE = 28


@dataclass(eq=False)
class Group:
    """One setting, and a run for each of its seeds."""

    settings: dict[str, Any]
    members: list[Record]
    """Its runs, with those that repeat a seed."""
    title: str = ""
    """The method, and the preset if the environment has several."""
    setting: str = ""
    """What tells it from the method's other groups on its task."""
    task: str = ""
    """What tells its task from the environment's others."""

    @cached_property
    def runs(self) -> list[Record]:
        """For each seed, the run that got furthest: a copy is no new evidence."""
        ranked = sorted(self.members, key=lambda r: (not r.score, -r.counts["env_steps"]))
        firsts = [same[0] for same in split(ranked, lambda run: run.seed)]
        return sorted(firsts, key=lambda run: run.seed or 0)

    @property
    def finished(self) -> list[Record]:
        """The runs that have a score."""
        return [run for run in self.runs if run.score]

    @property
    def method(self) -> str:
        """The method, as the papers name it and its variants."""
        get = self.settings.get
        name = METHOD_NAMES.get(get("algo.name", ""), get("algo.name", ""))
        if get("algo.pretraining_episodes"):
            name += "+DR"
        off = "M" * (get("algo.alpha_mmd") == 0) + "D" * (get("algo.alpha_diff") == 0)
        if off and get("algo.name") == "pasf":
            name += f" w/o {off}"
        return f"{name} trained on test" if get("algo.train_on") == "test" else name

    @property
    def label(self) -> str:
        """Its name among the groups on its task."""
        return f"{self.title}, {self.setting}" if self.setting else self.title

    @property
    def seeds(self) -> str | int:
        """How many seeds finished, and of how many if not all did."""
        done = len(self.finished)
        return done if done == len(self.runs) else f"{done} of {len(self.runs)}"

    def scores(self, key: str) -> list[float]:
        """Return one entry of each finished seed's score. An unsolved seed's episodes are ∞."""
        found = [run.score[key] for run in self.finished if key in run.score]
        if key.startswith("episodes_to_"):
            return [math.inf if value is None else value for value in found]
        return [value for value in found if value is not None]

    def mean(self, key: str) -> float | None:
        """Return the mean of those, if there are any."""
        return fmean(values) if (values := self.scores(key)) else None

    def env(self, *without: str) -> Key:
        """Return the settings of its task."""
        items = self.settings.items()
        return frozenset((k, v) for k, v in items if k.startswith("env.") and k not in without)

    def is_stock(self, *apart_from: str) -> bool:
        """Return whether its task is a bundled environment with the defaults, as in the papers."""
        name = self.settings["env.name"]
        if name not in ENVIRONMENTS:
            return False
        defaults = env_settings_class(name, "goal").model_validate({}).model_dump()
        stock = {k: scalar(v) for k, v in leaves(defaults, "env.")}
        return all(stock.get(key) == value for key, value in self.env(*apart_from))


def group_runs(records: list[Record]) -> list[Group]:
    """Return the readable runs in named groups, ordered by environment, task and method."""
    readable = [record for record in records if record.status != UNREADABLE]
    groups = [
        group
        for alike in split(readable, lambda run: frozenset(_less_instance(run).items()))
        for group in _by_instance(alike)
    ]
    keys = sorted({key for group in groups for key in group.settings})
    groups.sort(key=lambda group: _place(group, keys))
    for on_env in split(groups, lambda group: group.settings["env.name"]):
        _name(on_env)
    return groups


def split(items: Iterable[T], by: Callable[[T], Hashable]) -> list[list[T]]:
    """Return the items that agree in `by`, in the order in which each kind first comes."""
    parts: dict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        parts[by(item)].append(item)
    return list(parts.values())


def best(groups: list[Group]) -> Group:
    """Return the group that a sweep would choose, or the first if none has a score."""
    outcomes = [
        Outcome(groups[0].settings["algo.name"], {"algo.group": index}, run.score)
        for index, group in enumerate(groups)
        for run in group.runs
    ]
    chosen = select(outcomes)
    return groups[chosen[0]["best"]["algo.group"] if chosen else 0]


def champions(groups: list[Group]) -> list[Group]:
    """Return each method's best group on each task."""
    return [best(rivals) for rivals in split(groups, lambda group: (group.env(), group.title))]


def varied(groups: list[Group]) -> list[str]:
    """Return the keys in which the groups differ."""
    keys = dict.fromkeys(key for group in groups for key in group.settings)
    return [key for key in keys if len({group.settings.get(key) for group in groups}) > 1]


def order(value: Any) -> tuple[int, Any]:
    """Return a key by which any settings' values sort."""
    return (0, value) if isinstance(value, int | float) else (1, str(value))


def shown(value: Any) -> str:
    """Return a setting's value, short enough for a label and still unlike any other."""
    text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    if len(text) <= _LONGEST_VALUE:
        return text.lower() if value is None or isinstance(value, bool) else text
    return f"{text[: _LONGEST_VALUE - 6]}…{xxhash.xxh32_hexdigest(ascii(text).encode())[:5]}"


def pairs(group: Group, keys: Iterable[str]) -> str:
    """Return some of a group's settings, as `field=value`."""
    return " ".join(
        f"{key.removeprefix('algo.').removeprefix('env.')}={shown(group.settings.get(key))}"
        for key in keys
    )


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
        group.title = group.method + preset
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
