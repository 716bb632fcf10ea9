"""The work of a rollout actor, with no Ray in it."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch

from blockrl.algorithms.core.policy import Arrays, Policy
from blockrl.algorithms.core.settings import AlgoSettings
from blockrl.algorithms.core.streams import Key, stream
from blockrl.envs.settings import Task

S = TypeVar("S", bound=AlgoSettings)
T = TypeVar("T", bound=Task)


@dataclass(frozen=True, init=False)
class Job:
    """One call of a collector's method. How work is cut into jobs never depends on resources."""

    name: str
    arguments: dict[str, Any]

    def __init__(self, name: str, /, **arguments: Any) -> None:
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "arguments", arguments)


class Collector(Generic[S, T]):
    """Steps batches of environments and returns arrays.

    A job is a method `name(self, policy, rng, **arguments) -> Arrays`, whose result depends on
    those alone: any runner may get it, and may get it twice. One whose data goes to the learner
    also returns the numbers `episodes` and `env_steps`. Results may arrive read-only.
    """

    def __init__(self, settings: S, task: T) -> None:
        self.settings = settings
        self.task = task

    def run(self, job: Job, policy: Policy, key: Key) -> Arrays:
        """Carry out a job on the random stream that `key` names."""
        with torch.no_grad():
            result: Arrays = getattr(self, job.name)(policy, stream(key), **job.arguments)
        return result
