"""What RLlib costs, and what a second runner gains. These count wall time: keep two cores free."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from private_ray import start_ray
from timing import WALL, Row, Rows, Work, compare, repeated
from workloads import STEADY_PASF, problem

from blockrl.algorithms.core.collector import RolloutRequest
from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import Problem
from blockrl.algorithms.core.rllib.algorithm import algorithm_class
from blockrl.algorithms.goal.rollout.collector import GoalCollector

# Few updates and a small buffer, so that RLlib's fixed costs weigh more than in a real run.
_SHORT_EPOCH = {"warmup_steps": 300, "replay_frames": 600, "sac_updates": 100, "vae_batches": 20}
_JOBS, _EPISODES = 6, 16
_REPEATS = 5


def ray() -> Rows:
    """Compare iterations through RLlib, with no actors as in a sweep, with a plain loop."""
    return {"ray": _lower_of_both(actors=0)}


def actors() -> Rows:
    """Compare them with one remote runner and one remote learner, which work in turn."""
    return {"actors": _lower_of_both(actors=1)}


def runners() -> Rows:
    """Compare Reach frames that reach the driver from two runners and from one."""
    pasf = problem("pasf", "reach")
    with _algorithm(pasf, runners=2) as two, _algorithm(pasf, runners=1) as one:
        peers = {"one runner": _exploring(one.workers)}
        return {"runners": compare(_exploring(two.workers), peers, "frames", WALL, _REPEATS)}


def _lower_of_both(actors: int) -> Row:
    tasid = problem("tasid", "lock", "cpu", {"horizon": 40})
    pasf = problem("pasf", "reach", **STEADY_PASF, **_SHORT_EPOCH)
    rows = [_beside_plain_loop(tasid, actors, 4), _beside_plain_loop(pasf, actors, 1)]
    return min(rows, key=lambda row: row.ratio)


def _beside_plain_loop(task: Problem, actors: int, iterations: int) -> Row:
    """Both sides compute the same bits, so each turn is the same work for both."""
    print(f" {task.algo.name}")
    with _algorithm(task, runners=actors, learners=actors) as algorithm:
        peers = {"a plain loop": _iterating(PlainRun(task).step, iterations)}
        what = f"{task.algo.name} iterations"
        return compare(_iterating(algorithm.train, iterations), peers, what, WALL, _REPEATS)


def _iterating(step: Callable[[], Any], count: int) -> Work:
    def iterate() -> int:
        step()
        return 1

    return repeated(iterate, count)


def _exploring(workers: Any) -> Work:
    requests = [
        RolloutRequest(
            GoalCollector.explore, domain=index % 3, count=_EPISODES, goals=None, random=False
        )
        for index in range(_JOBS)
    ]
    return lambda: sum(result["env_steps"] for result in workers.sample(requests))


@contextmanager
def _algorithm(task: Problem, runners: int, learners: int = 0) -> Iterator[Any]:
    start_ray()
    config = algorithm_class(task.algo.name).config_class.from_problem(task)
    # Actors work in turns, so they reserve little, and all fit on two cores.
    config.env_runners(num_env_runners=runners, num_cpus_per_env_runner=0.25)
    config.learners(num_learners=learners, num_cpus_per_learner=0.25)
    algorithm = config.build_algo()
    try:
        yield algorithm
    finally:
        algorithm.stop()
