"""What a method's `training_step` works with: rollout workers, a learner, and counts."""

import math
import reprlib
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from blockrl.algorithms.core import hooks
from blockrl.algorithms.core.collector import RolloutRequest
from blockrl.algorithms.core.policy import Arrays, Snapshot
from blockrl.algorithms.core.settings import AlgoSettings, Stop
from blockrl.algorithms.core.streams import Key
from blockrl.algorithms.core.trainer import LearnerCall, Trainer
from blockrl.envs.common.errors import InputError

S = TypeVar("S", bound=AlgoSettings)
F = TypeVar("F")
P = ParamSpec("P")
R = TypeVar("R")

RunRequests = Callable[[Snapshot, Sequence[tuple[RolloutRequest, Key]]], list[Arrays]]
"""Carries out requests with a policy, here or on rollout workers, and answers in their order."""
CallLearner = Callable[[Key, LearnerCall[Any]], Any]
"""Makes a call here or on every learner actor, and returns rank 0's answer."""


class Evaluator(Generic[S, F]):
    """Runs a policy for scoring. It needs no learner, so it also serves finished runs."""

    def __init__(
        self,
        settings: S,
        task_spec: F,
        seed: int,
        run_requests: RunRequests,
        policy: Callable[[], Snapshot],
    ) -> None:
        self.settings = settings
        self.task_spec = task_spec
        self.seed = seed
        self._run_requests = run_requests
        self._policy = policy

    def snapshot(self) -> Snapshot:
        """Return the policy."""
        return self._policy()

    def evaluate(self, requests: Sequence[RolloutRequest]) -> list[Arrays]:
        """Run requests that count for nothing. The same ones always meet the same numbers."""
        keyed = [
            (request, (self.seed, "probe", request.name, index))
            for index, request in enumerate(requests)
        ]
        return self._run_requests(self._policy(), keyed)


@dataclass
class Progress:
    """How far a run has come. It is saved with every checkpoint."""

    iteration: int = 0
    """Finished iterations, and so the index of the one under way."""
    episodes: int = 0
    env_steps: int = 0
    finished: bool = False
    """Set by a method that has nothing left to do, whatever the budget."""
    updates_pending: bool = False
    """Set by a method that has yet to learn from some steps. Only `stop.iterations` ends it."""
    planned_iterations: int | None = None
    """Set by a method that knows its length, for the progress bar."""
    notes: dict[str, Any] = field(default_factory=dict)
    """Plain JSON that a method keeps between iterations, such as its past scores."""
    warnings: list[str] = field(default_factory=list)
    """What the user should know of the current policy. Shown, and kept in `summary.json`."""

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> Self:
        """Return what a checkpoint of any format holds."""
        return cls(**hooks.migrate_progress(saved))

    def saved(self) -> dict[str, Any]:
        """Return a copy for a checkpoint, or raise `InputError` if JSON cannot hold the notes."""
        if fault := _not_json(self.notes):
            raise InputError(
                f"workers.progress.notes holds {fault}, which a checkpoint cannot store. Keep to "
                "numbers, text, lists, and dicts whose keys are text."
            )
        return asdict(self)

    def share_done(self, stop: Stop) -> float:
        """Return the part of the run that is over: 1 when it should end."""
        share = stop.share_spent(
            {"episodes": self.episodes, "env_steps": self.env_steps, "iterations": self.iteration}
        )
        if self.updates_pending and self.iteration < (stop.iterations or math.inf):
            share = min(share, 0.99)
        if self.planned_iterations:
            share = max(share, min(self.iteration / self.planned_iterations, 0.99))
        return 1.0 if self.finished else share


def _not_json(value: Any) -> str | None:
    if isinstance(value, dict):
        keys = (f"the key {key!r}" for key in value if not isinstance(key, str))
        return next(keys, None) or _not_json(list(value.values()))
    if isinstance(value, list | tuple):
        return next(filter(None, map(_not_json, value)), None)
    return None if isinstance(value, int | float | str | None) else f"a {type(value).__name__}"


def _as_numbers(metrics: Any) -> dict[str, float]:
    try:
        return {str(name): float(value) for name, value in metrics.items()}
    except (AttributeError, TypeError, ValueError, RuntimeError):
        raise InputError(
            f"The method's training_step returned {reprlib.repr(metrics)}. It must return a dict "
            'of numbers by name, such as {"loss/total": 0.5}, or {} if it has none.'
        ) from None


class Workers(Evaluator[S, F]):
    """One run's rollout workers and learner, wherever they are."""

    def __init__(
        self,
        settings: S,
        task_spec: F,
        seed: int,
        stop: Stop,
        run_requests: RunRequests,
        call: CallLearner,
    ) -> None:
        super().__init__(settings, task_spec, seed, run_requests, self.snapshot)
        self.stop = stop
        self.progress = Progress()
        self.files: dict[str, bytes] = {}
        """Diagnostics by file name, for the run folder's `diagnostics/`."""
        self.failure: Exception | None = None
        """An error that cut this iteration short. The run is saved, and the next one raises it."""
        self._call = call
        self._calls: Counter[str] = Counter()
        self._seconds = {"time/sampling_s": 0.0, "time/learning_s": 0.0}

    def snapshot(self) -> Snapshot:
        """Return the learner's current policy."""
        snapshot: Snapshot = self._call((), LearnerCall(Trainer.snapshot))
        return snapshot

    def sample(
        self,
        requests: Sequence[RolloutRequest],
        policy: Snapshot | None = None,
        *,
        by_reference: str | None = None,
    ) -> list[Arrays]:
        """Collect data for the learner, and count it.

        Args:
            requests: What to play.
            policy: An earlier one. Left out: the learner's current one.
            by_reference: An entry of the results that you will only pass to `learn`. It then goes
                from a runner to a learner's actor without passing through this process.
        """
        started, key = time.perf_counter(), self.key("sample")
        for request in requests:
            request.by_reference = by_reference
        results = self._run_requests(
            policy or self.snapshot(), [(request, (*key, i)) for i, request in enumerate(requests)]
        )
        self.progress.episodes += sum(int(result["episodes"]) for result in results)
        self.progress.env_steps += sum(int(result["env_steps"]) for result in results)
        self._seconds["time/sampling_s"] += time.perf_counter() - started
        return results

    def learn(
        self, method: Callable[Concatenate[Any, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Call a method of the trainer or of one of its parts, as in `learn(VAE.fit_vae, 200)`.

        Arguments and answers are plain arrays and values. They may be read-only, and must not be
        kept by reference if the caller changes them.
        """
        started, call = time.perf_counter(), LearnerCall(method, *args, **kwargs)
        answer: R = self._call(self.key(f"learner.{call.name}"), call)
        self._seconds["time/learning_s"] += time.perf_counter() - started
        return answer

    def key(self, name: str) -> Key:
        """Return a new stream's key. Uses of one name never shift those of another."""
        self._calls[name] += 1
        return (self.seed, self.progress.iteration, name, self._calls[name])

    def iterate(self, training_step: Callable[[Any], dict[str, float]]) -> dict[str, float]:
        """Run one iteration, and return its metrics with the run's counts."""
        if self.failure:
            raise self.failure
        self._calls.clear()
        self._seconds = dict.fromkeys(self._seconds, 0.0)
        metrics = _as_numbers(training_step(self))
        self._calls.clear()
        progress = self.progress
        progress.iteration += 1
        return {
            "iteration": progress.iteration,
            "episodes": progress.episodes,
            "env_steps": progress.env_steps,
            **metrics,
            **self._seconds,
        }
