"""Calls on RLlib's runner and learner groups: every answer counted, every error raised."""

import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from blockrl.algorithms.core.collector import Job
from blockrl.algorithms.core.policy import Arrays, Snapshot
from blockrl.algorithms.core.rllib.failures import LearnerLostError, WorkerError, guarded, unwrap
from blockrl.algorithms.core.streams import Key

_MAX_RESENDS = 5
_RESTART_WAIT_S = 300.0


class Runners:
    """Deals jobs out to the rollout actors, and resends those of one that dies."""

    def __init__(self, group: Any) -> None:
        self._group = group

    def __call__(self, snapshot: Snapshot, jobs: Sequence[tuple[Job, Key]]) -> list[Arrays]:
        """Return the jobs' results, in their order."""
        if not self._group.num_remote_env_runners():
            local: list[Arrays] = self._group.local_env_runner.sample(snapshot, jobs)
            return local
        results: dict[int, Arrays] = {}
        for _ in range(1 + _MAX_RESENDS):
            missing = [(index, job) for index, job in enumerate(jobs) if index not in results]
            runners = self._healthy()[: len(missing)]
            shares = [dict(missing[rank :: len(runners)]) for rank in range(len(runners))]
            for answer in self._group.foreach_env_runner(
                [partial(_sample, snapshot=snapshot, jobs=share) for share in shares],
                remote_worker_ids=runners,
                local_env_runner=False,
            ):
                results.update(unwrap(answer))
            if len(results) == len(jobs):
                return [results[index] for index in range(len(jobs))]
        raise WorkerError(
            f"Runners died {1 + _MAX_RESENDS} times on the same job. The environment may crash "
            "its process or run out of memory: set resources.runners=0 to see it happen."
        )

    def _healthy(self) -> list[int]:
        deadline = time.monotonic() + _RESTART_WAIT_S
        while not (runners := self._group.healthy_env_runner_ids()):
            if time.monotonic() > deadline:
                raise WorkerError(f"No runner came back within {_RESTART_WAIT_S:.0f} s.")
            self._group.probe_unhealthy_env_runners(timeout_seconds=10)
            time.sleep(0.2)
        return list(runners)


class Learners:
    """Calls methods of `MethodLearner`."""

    def __init__(self, group: Any) -> None:
        self._group = group

    def __call__(self, key: Key, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Call a trainer's method on every rank, and return the first one's answer."""
        return self.all("call", key, name, args, kwargs)

    def all(self, name: str, *args: Any) -> Any:
        """Call every learner, and return the first one's answer."""
        return self._call(name, args, list(range(len(self._group))))

    def first(self, name: str, *args: Any) -> Any:
        """Call the first learner alone. All hold the same state."""
        return self._call(name, args, [0])

    def _call(self, name: str, args: Sequence[Any], ranks: list[int]) -> Any:
        if self._group.is_local:
            results = self._group.foreach_learner(lambda learner: getattr(learner, name)(*args))
            return next(iter(results)).get()
        work = partial(_learn, name=name, args=args)
        results = sorted(
            self._group.foreach_learner(work, remote_actor_ids=ranks), key=lambda r: r.actor_id
        )
        lost = [str(result.get()) for result in results if not result.ok]
        if lost or len(results) < len(ranks):
            raise LearnerLostError(f"A learner died. {' '.join(lost)}")
        answers = [unwrap(result.get()) for result in results]
        return answers[0]


def _sample(runner: Any, snapshot: Snapshot, jobs: dict[int, tuple[Job, Key]]) -> Any:
    return guarded(
        lambda: dict(zip(jobs, runner.sample(snapshot, list(jobs.values())), strict=True)),
        f"runner {runner.worker_index}",
    )


def _learn(learner: Any, name: str, args: Sequence[Any]) -> Any:
    return guarded(lambda: getattr(learner, name)(*args), "the learner")
