"""Let a method's package offer its RLlib classes without importing Ray up front."""

from collections.abc import Callable
from typing import Any

from blockrl.envs.loading import load


def rllib_names(package: str, *names: str) -> Callable[[str], Any]:
    """Return a module `__getattr__` that finds `names` in the package's `algorithm.py`."""

    def find(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return load(f"{package}.algorithm:{name}")

    return find
