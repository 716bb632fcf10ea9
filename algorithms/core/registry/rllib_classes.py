"""Let a method's package offer its RLlib classes without importing Ray up front."""

from collections.abc import Callable
from typing import Any

from blockrl.algorithms.core import hooks
from blockrl.algorithms.core.registry.methods import ALGORITHMS


def rllib_names(package: str) -> Callable[[str], Any]:
    """Return a module `__getattr__` that makes the package's algorithm and its config."""
    ((name, entry),) = (item for item in ALGORITHMS.items() if item[1].package == package)
    hooks.migrate_package(package)

    def find(wanted: str) -> Any:
        if wanted not in (entry.stem, f"{entry.stem}Config"):
            raise AttributeError(f"module {package!r} has no attribute {wanted!r}")
        from blockrl.algorithms.core.rllib.algorithm import algorithm_class

        algorithm = algorithm_class(name)
        return algorithm if wanted == entry.stem else algorithm.config_class

    return find
