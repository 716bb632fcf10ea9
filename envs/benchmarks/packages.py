"""Make a goal environment as its package needs."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np
from numpy.random import mtrand

from blockrl.envs.common.adapter import Env
from blockrl.envs.common.loading import installed_package

Make = Callable[..., Env]
"""Returns the environment as it comes, given further keyword arguments."""

_FILES = {"panda_gym": "panda", "ogbench": "ogbench", "gym_pusht": "pusht", "shimmy": "dm_control"}


def make_goal_env(name: str, make: Make, size: int | None) -> Env:
    """Return an instance, adapted if `name` is a Gymnasium id of a known package.

    Args:
        name: `env.name`.
        make: Returns it as it comes.
        size: The side of the learner's images, or None if it reads states.
    """
    package, _, rest = name.rpartition(":")
    if package in _FILES and "-v" in rest:
        env: Env = importlib.import_module(f"{__package__}.{_FILES[package]}").adapted(make, size)
    else:
        env = make()
    return OwnGenerator(env) if installed_package(env) else env


class OwnGenerator(gymnasium.Wrapper[Any, Any, Any, Any]):
    """While the environment runs, NumPy's global generator is one that its reset seed has set."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._bits = np.random.PCG64()

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """Begin an episode."""
        if seed is not None:
            self._bits = np.random.PCG64((seed, 3))
        with self._in_place():
            return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        """Take an action."""
        with self._in_place():
            return self.env.step(action)

    @contextmanager
    def _in_place(self) -> Iterator[None]:
        usual = mtrand.get_bit_generator()
        mtrand.set_bit_generator(self._bits)
        try:
            yield
        finally:
            mtrand.set_bit_generator(usual)
