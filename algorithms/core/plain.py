"""A method in one process, with no Ray: for scoring finished runs, tests and benchmarks."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from blockrl.algorithms.core.collector import Episode, RolloutRequest
from blockrl.algorithms.core.method import Method, Metrics, Score
from blockrl.algorithms.core.policy import Arrays, Policy, Snapshot
from blockrl.algorithms.core.problem import Problem
from blockrl.algorithms.core.registry.methods import find_algorithm
from blockrl.algorithms.core.settings import AlgoSettings
from blockrl.algorithms.core.state.packing import Packed, Unpacker, chunk_names
from blockrl.algorithms.core.streams import Key
from blockrl.algorithms.core.workers import Progress, RunRequests, Workers
from blockrl.envs.common.settings import Task


class RolloutWorker:
    """Carries out requests in this process. Every rollout actor holds one."""

    def __init__(self, method: Method, settings: AlgoSettings, task: Task) -> None:
        self._policy_class = method.policy
        self._collector = method.collector(settings, task)
        self._policy: Policy | None = None

    def __call__(
        self,
        snapshot: Snapshot,
        requests: Sequence[tuple[RolloutRequest, Key]],
        played: list[Episode] | None = None,
    ) -> list[Arrays]:
        """Return their results, and add their episodes to `played`, but for those that score.

        They run on one thread, so that every worker rounds alike.
        """
        threads, self._collector.played = torch.get_num_threads(), played
        torch.set_num_threads(1)
        try:
            self._policy = self._policy_class.restore(snapshot, self._policy)
            return [self._collector.run(request, self._policy, key) for request, key in requests]
        finally:
            torch.set_num_threads(threads)

    def close(self) -> None:
        """Close the task's environments, if it keeps any."""
        if close := getattr(self._collector.task, "close", None):
            close()


class PlainRun:
    """The runner and the learner in a plain loop. On one thread it matches RLlib bit for bit."""

    def __init__(
        self,
        problem: Problem,
        task: Task | None = None,
        device: str = "cpu",
        run_requests: RunRequests | None = None,
    ) -> None:
        problem = replace(problem, algo=problem.algo.completed(problem.env))
        self.method = find_algorithm(problem.algo.name).method()
        task = task or problem.env.build()
        self.trainer = self.method.new_trainer(
            problem.algo, task.task_spec, problem.seed, torch.device(device)
        )
        runner = run_requests or RolloutWorker(self.method, problem.algo, task)
        self.workers: Workers[Any, Any] = Workers(
            problem.algo, task.task_spec, problem.seed, problem.stop, runner, self.trainer.call
        )

    @property
    def done(self) -> bool:
        """Whether the budget is spent, or the method finished."""
        return self.workers.progress.share_done(self.workers.stop) >= 1

    def step(self) -> Metrics:
        """Run one iteration."""
        return self.workers.iterate(self.method.training_step)

    def restore(self, other: "PlainRun") -> None:
        """Go on from where another run stands, through the bytes that a checkpoint would hold."""
        packed = Packed(other.trainer.state_dict())
        unpacker = Unpacker(packed.manifest)
        for name in chunk_names(packed.manifest):
            unpacker.put(name, packed.chunk(name))
        self.trainer.load_state_dict(unpacker.state())
        self.workers.progress = Progress.restored(
            json.loads(json.dumps(other.workers.progress.saved()))
        )

    def finish(self) -> Score:
        """Train to the end, and return the score."""
        while not self.done:
            self.step()
        return self.method.final_score(self.workers)
