"""The work of a rollout worker, with no Ray in it."""

from collections.abc import Callable
from typing import Any, Concatenate, Generic, Literal, NamedTuple, ParamSpec, TypeVar

import numpy as np
import torch

from blockrl.algorithms.core.policy import Arrays, Policy
from blockrl.algorithms.core.settings import AlgoSettings
from blockrl.algorithms.core.streams import Key, stream
from blockrl.envs.common.settings import Task

S = TypeVar("S", bound=AlgoSettings)
T = TypeVar("T", bound=Task)
P = ParamSpec("P")
Manner = Literal["greedy", "exploring", "random"]


class Episode(NamedTuple):
    """One episode, in the environment's own observations and actions."""

    observations: list[Any]
    """The first too."""
    actions: list[Any]
    rewards: list[float]
    terminated: bool


class RolloutRequest:
    """A collector's method, with the arguments that follow its `policy` and `rng`.

    How work is cut into requests must never depend on resources.
    """

    def __init__(
        self, method: Callable[Concatenate[Any, Any, Any, P], Arrays], /, *a: P.args, **k: P.kwargs
    ) -> None:
        self.name, self.args, self.kwargs = method.__name__, a, k
        self.by_reference: str | None = None
        """The entry of its result that only the learner reads."""


class Collector(Generic[S, T]):
    """Steps batches of environments and returns arrays.

    A request runs a method `(self, policy, rng, …) -> Arrays`, whose result must depend on those
    alone: any worker may get it, and may get it twice. One whose data goes to the learner also
    returns the numbers `episodes` and `env_steps`. Results may arrive read-only.
    """

    def __init__(self, settings: S, task: T) -> None:
        self.settings = settings
        self.task = task
        self.played: list[Episode] | None = None
        """While this is a list, every episode that is played for a learner joins it."""

    def sample(self, policy: Any, rng: np.random.Generator, count: int, manner: Manner) -> Arrays:
        """Play whole episodes, for `played`."""
        raise NotImplementedError(f"{type(self).__name__} has no `sample`.")

    @torch.no_grad()
    def run(self, request: RolloutRequest, policy: Policy, key: Key) -> Arrays:
        """Carry out a request on the random stream that `key` names."""
        method: Callable[..., Arrays] = getattr(self, request.name)
        return method(policy, stream(key), *request.args, **request.kwargs)
