"""The methods, by name. Looking one up imports neither Ray nor torch until it is used."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from blockrl.algorithms.core.settings import AlgoSettings
from blockrl.envs.errors import InputError, suggest
from blockrl.envs.loading import load

if TYPE_CHECKING:
    from blockrl.algorithms.core.method import Method


@dataclass(frozen=True)
class Entry:
    """A method's folder, and the stem of its class names."""

    folder: str
    stem: str

    def settings(self) -> type[AlgoSettings]:
        """Return `<stem>Settings`, from `settings.py`."""
        settings: type[AlgoSettings] = self._load(f"settings:{self.stem}Settings")
        return settings

    def method(self) -> "Method":
        """Return `METHOD`, from `method.py`. This imports torch."""
        method: Method = self._load("method:METHOD")
        return method

    def algorithm(self) -> Any:
        """Return the RLlib algorithm `<stem>`, from `algorithm.py`. This imports Ray."""
        return self._load(f"algorithm:{self.stem}")

    def _load(self, reference: str) -> Any:
        return load(f"blockrl.algorithms.{self.folder}.{reference}")


ALGORITHMS = {
    "tasid": Entry("tasid", "TASID"),
    "tasid-em": Entry("tasid_em", "TASIDEM"),
    "ppo": Entry("ppo", "PPO"),
    "ppo-rnd": Entry("ppo_rnd", "PPORND"),
    "pasf": Entry("pasf", "PASF"),
    "pasf-grounded": Entry("pasf_grounded", "PASFGrounded"),
    "skewfit": Entry("skewfit", "SkewFit"),
    "skewfit-rad": Entry("skewfit_rad", "SkewFitRAD"),
    "misa": Entry("misa", "MISA"),
    "dbc": Entry("dbc", "DBC"),
}


def find_algorithm(name: str) -> Entry:
    """Return the entry of a method, or raise `InputError`."""
    if name not in ALGORITHMS:
        raise InputError(f"Unknown algorithm {name!r}. {suggest(name, ALGORITHMS)}")
    return ALGORITHMS[name]
