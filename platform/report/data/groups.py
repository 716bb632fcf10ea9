"""A group: runs that differ in their seed alone."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, TypeVar

import xxhash

from blockrl.algorithms.core.registry.methods import ALGORITHMS
from blockrl.envs.common.settings import Kind
from blockrl.envs.registry import ENVIRONMENTS, env_settings_class
from blockrl.platform.report.data.published import GOAL_DISTANCES
from blockrl.platform.report.data.records import Record, scalar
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
    "mpc": "MPC",
    "sac-her": "SAC+HER",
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
    shown_method: str = ""
    """`method`, or what the user calls it."""
    beside_papers: bool = True
    """Whether published figures may stand beside it."""

    @property
    def is_smoke(self) -> bool:
        """Whether it only shows that things run."""
        return bool(self.settings["preset"] == "smoke")

    @property
    def kind(self) -> Kind:
        """The kind of its task. A plug-in is never imported to find out."""
        if entry := ALGORITHMS.get(self.settings["algo.name"]):
            return entry.settings().kind
        return "goal" if "env.domains.train" in self.settings else "discrete"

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

    def is_papers_task(self, *apart_from: str) -> bool:
        """Return whether its task has a paper's settings, and the paper's scene if it has one."""
        name = self.settings["env.name"]
        if name not in ENVIRONMENTS:
            return False
        scene = {"scene": "paper"} if name in GOAL_DISTANCES else {}
        if scene and not self.settings.get("env.scene"):
            return False
        defaults = env_settings_class(name, "goal").model_validate(scene).model_dump()
        stock = {k: scalar(v) for k, v in leaves(defaults, "env.")}
        return all(stock.get(key) == value for key, value in self.env(*apart_from))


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
    values = {"env.scene": "default"} | group.settings
    return " ".join(
        f"{key.removeprefix('algo.').removeprefix('env.')}={shown(values.get(key))}" for key in keys
    )
