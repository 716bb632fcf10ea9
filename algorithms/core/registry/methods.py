"""The bundled methods, and finding any method by its name."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from blockrl.algorithms.core.registry.plugins import find_plugin
from blockrl.algorithms.core.settings import AlgoSettings
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.loading import load

if TYPE_CHECKING:
    from blockrl.algorithms.core.method import Method


@dataclass(frozen=True)
class Entry:
    """A bundled method."""

    folder: str
    stem: str
    """Of its classes: `<stem>`, `<stem>Config` and `<stem>Settings`."""
    code: str = ""
    """The folder of the method whose code it runs, if only its settings are its own."""

    @property
    def package(self) -> str:
        """The import path of its folder."""
        return f"blockrl.algorithms.{self.folder}"

    def settings(self) -> type[AlgoSettings]:
        """Return its settings' class."""
        settings: type[AlgoSettings] = load(f"{self.package}.settings:{self.stem}Settings")
        return settings

    def method(self) -> "Method":
        """Return the method. This imports torch."""
        method: Method = load(f"blockrl.algorithms.{self.code or self.folder}.method:METHOD")
        return replace(method, settings=self.settings())


@dataclass(frozen=True)
class PluginEntry:
    """A user's method."""

    found: "Method"

    def settings(self) -> type[AlgoSettings]:
        """Return its settings' class."""
        return self.found.settings

    def method(self) -> "Method":
        """Return the method."""
        return self.found


ALGORITHMS = {
    "tasid": Entry("tasid", "TASID"),
    "tasid-em": Entry("tasid_em", "TASIDEM"),
    "ppo": Entry("ppo", "PPO"),
    "ppo-rnd": Entry("ppo_rnd", "PPORND", code="ppo"),
    "pasf": Entry("pasf", "PASF"),
    "pasf-grounded": Entry("pasf_grounded", "PASFGrounded"),
    "skewfit": Entry("skewfit", "SkewFit", code="pasf"),
    "skewfit-rad": Entry("skewfit_rad", "SkewFitRAD"),
    "misa": Entry("misa", "MISA"),
    "dbc": Entry("dbc", "DBC"),
    "mpc": Entry("mpc", "MPC"),
    "sac-her": Entry("sac_her", "SACHER"),
}


def find_algorithm(name: str) -> Entry | PluginEntry:
    """Return the entry of a method, or raise `InputError`. A plug-in must have been imported."""
    if name in ALGORITHMS:
        return ALGORITHMS[name]
    found = find_plugin("algorithm", name, "blockrl.methods", ALGORITHMS)
    from blockrl.algorithms.core.method import Method

    if not isinstance(found, Method):
        raise InputError(
            f"{name} is a {type(found).__name__}, and no Method. Make one with goal_method, "
            "discrete_method or vary, from blockrl.plugin."
        )
    return PluginEntry(found)
