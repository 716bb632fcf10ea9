"""Calls on RLlib's runner and learner groups: every answer counted, every error raised.

Ray ends a driver on the spot if it touches the object store once the node's raylet has gone, even
to let go of an array that lies there. So answers come as bytes, which Ray copies out.
"""

import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Concatenate, ParamSpec, TypeVar

import ray
from ray import cloudpickle
from ray.exceptions import RayActorError

from blockrl.algorithms.core.collector import RolloutRequest
from blockrl.algorithms.core.policy import Arrays, Snapshot
from blockrl.algorithms.core.rllib.failures import LearnerLostError, WorkerError, guarded, unwrap
from blockrl.algorithms.core.rllib.learner import MethodLearner
from blockrl.algorithms.core.rllib.references import Reference
from blockrl.algorithms.core.streams import Key
from blockrl.algorithms.core.trainer import LearnerCall
from blockrl.envs.common.tally import TALLY

P = ParamSpec("P")
R = TypeVar("R")

_MAX_RESENDS = 5
_RESTART_WAIT_S = 300.0


class Runners:
    """Deals requests out to the rollout actors, and resends those of one that dies.

    Args:
        group: RLlib's.
        by_reference: The learner is an actor, so frames need not come to the driver.
    """

    def __init__(self, group: Any, *, by_reference: bool) -> None:
        self._group, self._by_reference = group, by_reference

    def __call__(
        self, snapshot: Snapshot, requests: Sequence[tuple[RolloutRequest, Key]]
    ) -> list[Arrays]:
        """Return the requests' results, in their order."""
        if not self._group.num_remote_env_runners():
            local: list[Arrays] = self._group.local_env_runner.serve(snapshot, requests)
            return local
        results: dict[int, Arrays] = {}
        serve = partial(_serve, snapshot=snapshot, by_reference=self._by_reference)
        for _ in range(1 + _MAX_RESENDS):
            missing = [
                (index, request) for index, request in enumerate(requests) if index not in results
            ]
            runners = self._healthy()[: len(missing)]
            shares = [dict(missing[rank :: len(runners)]) for rank in range(len(runners))]
            for answer in self._group.foreach_env_runner(
                [partial(serve, requests=share) for share in shares],
                remote_worker_ids=runners,
                local_env_runner=False,
            ):
                results.update(_received(*answer))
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
    """Calls methods of `MethodLearner`, and tells it how many `env_steps` the run has taken."""

    def __init__(self, group: Any, env_steps: Callable[[], int]) -> None:
        self._group, self._env_steps = group, env_steps

    def __call__(self, key: Key, call: LearnerCall[R]) -> R:
        """Make a call of the trainer on every rank, and return the first one's answer."""
        answer: R = self.all(MethodLearner.call, key, call, self._env_steps())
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
        waiting = [self._actors[rank].apply.remote(partial(_learn, call=call)) for rank in ranks]
        first = waiting[0]
        # If one rank fails, the others wait for it, so its error must not wait for them.
        while waiting:
            (done,), waiting = ray.wait(waiting)
            try:
                found = _opened(ray.get(done), counts=done == first)
            except RayActorError as error:
                raise LearnerLostError(f"A learner died. {error}") from None
            if done == first:
                answer: R = found
        return answer

    @cached_property
    def _actors(self) -> list[Any]:
        found = self._group.foreach_learner(lambda _: ray.get_runtime_context().current_actor)
        alive = sorted((result for result in found if result.ok), key=lambda r: r.actor_id)
        if len(alive) < len(self._group):
            raise LearnerLostError("A learner died as it started.")
        return [result.get() for result in alive]


def _serve(
    runner: Any,
    snapshot: Snapshot,
    requests: dict[int, tuple[RolloutRequest, Key]],
    by_reference: bool,
) -> tuple[bytes, Any]:
    """Return the results by their numbers, and the runner itself if it has set arrays aside."""

    def work() -> Any:
        results = dict(zip(requests, runner.serve(snapshot, [*requests.values()]), strict=True))
        for number, result in results.items():
            if by_reference and (name := requests[number][0].by_reference):
                runner.set_aside.append(result[name])
                result[name] = Reference(len(runner.set_aside) - 1)
        return results

    runner.set_aside = []
    answer = _sealed(work, f"runner {runner.worker_index}")
    return answer, ray.get_runtime_context().current_actor if runner.set_aside else None


def _received(answer: bytes, holder: Any) -> dict[int, Arrays]:
    results: dict[int, Arrays] = _opened(answer)
    if holder is not None:
        # What a call returns belongs to the caller, and so outlives the runner.
        receipt, arrays = holder.hand_over.options(num_returns=2).remote()
        try:
            if not ray.get(receipt):
                return {}
        except RayActorError:
            return {}
        for value in (value for result in results.values() for value in result.values()):
            if isinstance(value, Reference):
                value.stored = arrays
    return results


def _learn(learner: MethodLearner, call: Callable[[MethodLearner], Any]) -> bytes:
    return _sealed(lambda: call(learner), "the learner")


def _sealed(work: Callable[[], Any], where: str) -> bytes:
    before = TALLY.counts.copy()
    answer: bytes = cloudpickle.dumps((guarded(work, where), TALLY.counts - before))
    return answer


def _opened(answer: bytes, *, counts: bool = True) -> Any:
    """Return what an actor's work returned. If it `counts`, add that work to this tally."""
    result, done = cloudpickle.loads(answer)
    for unit, count in done.items() if counts else ():
        TALLY.add(unit, count)
    return unwrap(result)
