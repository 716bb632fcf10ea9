"""Random search and Optuna: which settings to try next. Both are rebuilt from the sweep's files."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import model_validator

from blockrl.algorithms.core.streams import seed_of
from blockrl.envs.common.settings import Settings
from blockrl.platform.spec.sections import Sweeping

Candidate = dict[str, Any]
"""A value for each searched key."""

_REDRAWS = 30


class Range(Settings):
    """A setting's bounds, which are both included."""

    low: float
    high: float
    log: bool = False
    """Draw the logarithm evenly."""
    whole: bool = False
    """Follows from the setting's type."""

    @model_validator(mode="after")
    def _rises(self) -> "Range":
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 with log: true.")
        return self

    def tidy(self, value: float) -> float:
        """Return a value that fits in a trial's name."""
        return value if self.whole else min(max(float(f"{value:.3g}"), self.low), self.high)


@dataclass(frozen=True)
class Study:
    """The search on one task."""

    space: dict[str, Any]
    """By key: a list of choices, or a `Range` as a mapping."""
    repeats: list[dict[str, Any]]
    """The grid's other values, for each run of a candidate: the task, and a seed."""

    def size(self) -> float:
        """Return the number of distinct candidates, or infinity."""
        return math.prod(
            len(v) if isinstance(v, list) else v["high"] - v["low"] + 1 if v["whole"] else math.inf
            for v in self.space.values()
        )

    def propose(
        self, sweeping: Sweeping, tried: Sequence[Candidate], ranks: Sequence[float | None]
    ) -> Candidate | None:
        """Return a candidate that has not been tried, unless none can be found.

        Args:
            sweeping: The sweep's section.
            tried: The candidates so far.
            ranks: Lower is better. None is for one that is still running.
        """
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        seed = seed_of((sweeping.seed, len(tried), repr(self.repeats[0]))) % 2**32
        space, study = self._distributions(), optuna.create_study()
        if sweeping.search == "optuna" and len(tried) >= random_starts(sweeping):
            study.sampler = optuna.samplers.TPESampler(n_startup_trials=1, seed=seed)
            study.add_trials(self._trial(*pair, space) for pair in zip(tried, ranks, strict=True))
            if (found := self._candidate(study.ask(space).params)) not in tried:
                return found
        study.sampler = optuna.samplers.RandomSampler(seed)
        draws = (study.ask(space).params for _ in range(_REDRAWS * (1 + len(tried))))
        return next((drawn for drawn in map(self._candidate, draws) if drawn not in tried), None)

    def _distributions(self) -> dict[str, Any]:
        """Optuna's choices must be plain values, so it chooses their indices."""
        from optuna import distributions

        def of(values: Any) -> Any:
            if isinstance(values, list):
                return distributions.CategoricalDistribution(range(len(values)))
            if values["whole"]:
                low, high = int(values["low"]), int(values["high"])
                return distributions.IntDistribution(low, high, values["log"])
            return distributions.FloatDistribution(values["low"], values["high"], values["log"])

        return {key: of(values) for key, values in self.space.items()}

    def _trial(self, candidate: Candidate, rank: float | None, space: dict[str, Any]) -> Any:
        from optuna.trial import TrialState, create_trial

        params = {
            key: values.index(candidate[key]) if isinstance(values, list) else candidate[key]
            for key, values in self.space.items()
        }
        state = TrialState.RUNNING if rank is None else TrialState.COMPLETE
        return create_trial(state=state, value=rank, params=params, distributions=space)

    def _candidate(self, params: dict[str, Any]) -> Candidate:
        return {
            key: values[params[key]]
            if isinstance(values, list)
            else Range(**values).tidy(params[key])
            for key, values in self.space.items()
        }


def random_starts(sweeping: Sweeping) -> int:
    """Return how many candidates a task gets before any result is read."""
    count = sweeping.trials or 0
    return count if sweeping.search == "random" else min(count, max(3, min(count // 3, 10)))
