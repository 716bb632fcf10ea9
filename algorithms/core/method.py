"""A method: its parts, gathered."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from blockrl.algorithms.core.collector import Collector
from blockrl.algorithms.core.cost import Schedule, seconds_for
from blockrl.algorithms.core.policy import Policy
from blockrl.algorithms.core.registry.plugins import require_subclass
from blockrl.algorithms.core.settings import MEMORY_REMEDY, AlgoSettings, Stop
from blockrl.algorithms.core.streams import seed_of
from blockrl.algorithms.core.trainer import Trainer
from blockrl.algorithms.core.updates.devices import prepare_cuda, seeded
from blockrl.algorithms.core.workers import Evaluator, Workers
from blockrl.envs.common.errors import InputError

Metrics = dict[str, float]
"""Columns of `progress.csv`, grouped by prefix: `loss/…`, `score/…`."""
Score = dict[str, Any]
"""The `score` of `summary.json`: plain JSON, with None for what is infinite or unknown."""


@dataclass(frozen=True)
class Method:
    """All that blockrl needs to train, score and load a method."""

    settings: type[AlgoSettings]
    trainer: Callable[[Any, Any, torch.device], Trainer[Any, Any]]
    """Is given the settings, the task's spec and a device."""
    collector: type[Collector[Any, Any]]
    policy: type[Policy]
    training_step: Callable[[Workers[Any, Any]], Metrics]
    evaluate: Callable[[Evaluator[Any, Any], int | None], Score]
    """Scores the current policy on so many episodes; None is the number that training uses."""
    final_score: Callable[[Workers[Any, Any]], Score]
    """`evaluate`, and whatever else needs the run's history or its learner."""
    estimate: Callable[[Workers[Any, Any], Stop], float] | None = None
    """Times a little work on throwaway workers, and returns the seconds of a whole run."""
    score_columns: Callable[[Workers[Any, Any]], Metrics] | None = None
    """The `score/…` columns, from a method that leaves them out of some iterations."""
    schedule: Callable[[Workers[Any, Any], Stop], Schedule] | None = None
    """Lists the work that is left, if that is known. It serves the progress bar, and `seconds`."""

    def __post_init__(self) -> None:
        bases = {"settings": AlgoSettings, "collector": Collector, "policy": Policy}
        for name, base in bases.items():
            require_subclass(f"A method's `{name}`", getattr(self, name), base)
        for name in ("trainer", "training_step", "evaluate", "final_score"):
            if not callable(value := getattr(self, name)):
                raise InputError(f"A method's `{name}` must be callable, got {value!r}.")
        if not hasattr(self.settings, "kind"):
            raise InputError("A method's `settings` must extend GoalSettings or DiscreteSettings.")

    def seconds(self, workers: Workers[Any, Any]) -> float | None:
        """Return how long the run of these throwaway workers would take, if the method can say."""
        if self.estimate:
            return self.estimate(workers, workers.stop)
        return seconds_for(self.schedule(workers, workers.stop)) if self.schedule else None

    def new_trainer(
        self, settings: AlgoSettings, task_spec: Any, seed: int, device: torch.device
    ) -> Trainer[Any, Any]:
        """Return a trainer whose first weights depend on the seed alone."""
        if device.type == "cuda":
            prepare_cuda()
        try:
            with seeded(device, seed_of((seed, "weights"))):
                trainer = self.trainer(settings, task_spec, device)
        except torch.OutOfMemoryError as error:
            cause = ". ".join(str(error).split(". ")[:3])
            raise InputError(f"The buffers do not fit: {cause}. {MEMORY_REMEDY}") from None
        if not isinstance(getattr(trainer, "policy", None), self.policy):
            raise InputError(f"The method's trainer sets no `policy`, a {self.policy.__name__}.")
        return trainer
