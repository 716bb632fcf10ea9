"""Calls on RLlib's runner and learner groups: every answer counted, every error raised.

Ray ends a driver on the spot if it touches the object store once the node's raylet has gone, even
to let go of an array that lies there. So answers come as bytes, which Ray copies out.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar

from ray import cloudpickle

from blockrl.algorithms.core.collector import RolloutRequest
from blockrl.algorithms.core.policy import Arrays, Snapshot
from blockrl.algorithms.core.rllib.failures import LearnerLostError, WorkerError, guarded, unwrap
from blockrl.algorithms.core.rllib.learner import MethodLearner
from blockrl.algorithms.core.streams import Key
from blockrl.algorithms.core.trainer import LearnerCall

P = ParamSpec("P")
R = TypeVar("R")

_MAX_RESENDS = 5
_RESTART_WAIT_S = 300.0


class Runners:
    """Deals requests out to the rollout actors, and resends those of one that dies."""

    def __init__(self, group: Any) -> None:
        self._group = group

    def __call__(
        self, snapshot: Snapshot, requests: Sequence[tuple[RolloutRequest, Key]]
    ) -> list[Arrays]:
        """Return the requests' results, in their order."""
        if not self._group.num_remote_env_runners():
            local: list[Arrays] = self._group.local_env_runner.sample(snapshot, requests)
            return local
        results: dict[int, Arrays] = {}
        for _ in range(1 + _MAX_RESENDS):
            missing = [
                (index, request) for index, request in enumerate(requests) if index not in results
            ]
            runners = self._healthy()[: len(missing)]
            shares = [dict(missing[rank :: len(runners)]) for rank in range(len(runners))]
            for answer in self._group.foreach_env_runner(
                [partial(_sample, snapshot=snapshot, requests=share) for share in shares],
                remote_worker_ids=runners,
                local_env_runner=False,
            ):
                results.update(_opened(answer))
            if len(results) == len(requests):
                return [results[index] for index in range(len(requests))]
        raise WorkerError(
            f"Runners died {1 + _MAX_RESENDS} times on the same request. The environment may crash "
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

    def __call__(self, key: Key, call: LearnerCall[R]) -> R:
        """Make a call of the trainer on every rank, and return the first one's answer."""
        answer: R = self.all(MethodLearner.call, key, call)
        return answer

    def all(
        self, method: Callable[Concatenate[MethodLearner, P], R], *a: P.args, **k: P.kwargs
    ) -> R:
        """Call every learner, and return the first one's answer."""
        return self._call(lambda learner: method(learner, *a, **k), list(range(len(self._group))))

    def first(
        self, method: Callable[Concatenate[MethodLearner, P], R], *a: P.args, **k: P.kwargs
    ) -> R:
        """Call the first learner alone. All hold the same state."""
        return self._call(lambda learner: method(learner, *a, **k), [0])

    def _call(self, call: Callable[[MethodLearner], R], ranks: list[int]) -> R:
        if self._group.is_local:
            local: R = next(iter(self._group.foreach_learner(call))).get()
            return local
        work = partial(_learn, call=call)
        results = sorted(
            self._group.foreach_learner(work, remote_actor_ids=ranks), key=lambda r: r.actor_id
        )
        lost = [str(result.get()) for result in results if not result.ok]
        if lost or len(results) < len(ranks):
            raise LearnerLostError(f"A learner died. {' '.join(lost)}")
        answers: list[R] = [_opened(result.get()) for result in results]
        return answers[0]


def _sample(
    runner: Any, snapshot: Snapshot, requests: dict[int, tuple[RolloutRequest, Key]]
) -> bytes:
    return _sealed(
        lambda: dict(zip(requests, runner.sample(snapshot, list(requests.values())), strict=True)),
        f"runner {runner.worker_index}",
    )


def _learn(learner: MethodLearner, call: Callable[[MethodLearner], Any]) -> bytes:
    return _sealed(lambda: call(learner), "the learner")


def _sealed(work: Callable[[], Any], where: str) -> bytes:
    answer: bytes = cloudpickle.dumps(guarded(work, where))
    return answer


def _opened(answer: bytes) -> Any:
    return unwrap(cloudpickle.loads(answer))
