"""What a method's `training_step` works with: runners, a learner, and the run's counts."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar, cast

from blockrl.algorithms.core.collector import Job
from blockrl.algorithms.core.policy import Arrays, Snapshot
from blockrl.algorithms.core.settings import AlgoSettings, Stop
from blockrl.algorithms.core.streams import Key

S = TypeVar("S", bound=AlgoSettings)
F = TypeVar("F")
L = TypeVar("L")

RunJobs = Callable[[Snapshot, Sequence[tuple[Job, Key]]], list[Arrays]]
"""Carries out jobs with a policy, here or on rollout actors, and answers in their order."""


class CallLearner(Protocol):
    """Calls a trainer's method, here or on every learner actor, and returns rank 0's answer."""

    def __call__(
        self, key: Key, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], /
    ) -> Any:
        """Make the call."""


class Prober(Generic[S, F]):
    """Runs a policy for scoring. It needs no learner, so it also serves finished runs."""

    def __init__(
        self, settings: S, facts: F, seed: int, run_jobs: RunJobs, policy: Callable[[], Snapshot]
    ) -> None:
        self.settings = settings
        self.facts = facts
        self.seed = seed
        self._run_jobs = run_jobs
        self._policy = policy

    def probe(self, jobs: Sequence[Job]) -> list[Arrays]:
        """Run jobs that count for nothing. The same jobs always meet the same random numbers."""
        keyed = [(job, (self.seed, "probe", job.name, index)) for index, job in enumerate(jobs)]
        return self._run_jobs(self._policy(), keyed)


@dataclass
class Progress:
    """How far a run has come. It is saved with every checkpoint."""

    iteration: int = 0
    """Finished iterations, and so the index of the one under way."""
    episodes: int = 0
    env_steps: int = 0
    finished: bool = False
    """Set by a method that has nothing left to do, whatever the budget."""
    planned_iterations: int | None = None
    """Set by a method that knows its length, for the progress bar."""
    notes: dict[str, Any] = field(default_factory=dict)
    """Plain JSON that a method keeps between iterations, such as its past scores."""
    warnings: list[str] = field(default_factory=list)
    """What the user should know of the current policy. Shown, and kept in `summary.json`."""

    def share_done(self, stop: Stop) -> float:
        """Return the part of the run that is over: 1 when it should end."""
        share = stop.share_spent(
            {"episodes": self.episodes, "env_steps": self.env_steps, "iterations": self.iteration}
        )
        if self.planned_iterations:
            share = max(share, min(self.iteration / self.planned_iterations, 0.99))
        return 1.0 if self.finished else share


class Crew(Prober[S, F], Generic[S, F, L]):
    """One run's runners and learner, wherever they are.

    `crew.learner.fit(x)` calls the trainer's `fit`. Arguments and answers are plain arrays and
    values, may be read-only, and must not be kept by reference if the caller changes them.
    """

    def __init__(
        self, settings: S, facts: F, seed: int, stop: Stop, run_jobs: RunJobs, call: CallLearner
    ) -> None:
        super().__init__(settings, facts, seed, run_jobs, self.snapshot)
        self.stop = stop
        self.progress = Progress()
        self.learner = cast(L, _Proxy(self._call_learner))
        self.files: dict[str, bytes] = {}
        """Diagnostics by file name, for the run folder's `diagnostics/`."""
        self._call = call
        self._calls: Counter[str] = Counter()
        self._seconds = {"time/sampling_s": 0.0, "time/learning_s": 0.0}

    def snapshot(self) -> Snapshot:
        """Return the learner's current policy."""
        snapshot: Snapshot = self._call((), "snapshot", (), {})
        return snapshot

    def sample(self, jobs: Sequence[Job]) -> list[Arrays]:
        """Collect data for the learner with its current policy, and count it."""
        started, key = time.perf_counter(), self.key("sample")
        results = self._run_jobs(self.snapshot(), [(job, (*key, i)) for i, job in enumerate(jobs)])
        self.progress.episodes += sum(int(result["episodes"]) for result in results)
        self.progress.env_steps += sum(int(result["env_steps"]) for result in results)
        self._seconds["time/sampling_s"] += time.perf_counter() - started
        return results

    def key(self, name: str) -> Key:
        """Return a new stream's key. Uses of one name never shift those of another."""
        self._calls[name] += 1
        return (self.seed, self.progress.iteration, name, self._calls[name])

    def iterate(self, training_step: Callable[[Any], dict[str, float]]) -> dict[str, float]:
        """Run one iteration, and return its metrics with the run's counts."""
        self._calls.clear()
        self._seconds = dict.fromkeys(self._seconds, 0.0)
        metrics = training_step(self)
        self._calls.clear()
        progress = self.progress
        progress.iteration += 1
        return {
            "iteration": progress.iteration,
            "episodes": progress.episodes,
            "env_steps": progress.env_steps,
            **{name: float(value) for name, value in metrics.items()},
            **self._seconds,
        }

    def _call_learner(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        started = time.perf_counter()
        answer = self._call(self.key(f"learner.{name}"), name, args, kwargs)
        self._seconds["time/learning_s"] += time.perf_counter() - started
        return answer


class _Proxy:
    def __init__(self, call: Callable[[str, Sequence[Any], Mapping[str, Any]], Any]) -> None:
        self._call = call

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *args, **kwargs: self._call(name, args, kwargs)
