"""An iteration on one robot, which plays on while the learner works."""

import math
import time
from collections.abc import Callable, Iterable

from blockrl.algorithms.core.background import Background
from blockrl.algorithms.core.collector import RolloutRequest
from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.core.policy import Arrays, Snapshot
from blockrl.algorithms.goal.parts import Goals
from blockrl.algorithms.goal.sampling import GoalWorkers, steps_left, warmup_steps
from blockrl.algorithms.goal.trainer import GoalTrainer
from blockrl.algorithms.pasf_grounded.collector import GroundedCollector
from blockrl.envs.goal.contract import Frames

_AHEAD = 4
"""The most epochs' worth that is played during one epoch's learning."""


def iterate(workers: GoalWorkers, learn_epoch: Callable[[int], Metrics]) -> Metrics:
    """Learn for an epoch from what is stored, and meanwhile play with the last epoch's policy.

    A robot that is faster than the learner gets ahead. The epochs that are then owed follow its
    last episode, so the learner's work is the same at any speed.
    """
    settings, progress, horizon = workers.settings, workers.progress, workers.task_spec.horizon
    policy, epoch = workers.snapshot(), progress.notes.get("epochs", 0)
    warmup = progress.notes.setdefault("warmup", warmup_steps(workers))
    missing = math.ceil((warmup - progress.env_steps) / horizon)
    _store(workers, _play(workers, policy, [None] * missing, random=True))
    if workers.failure:
        return {}

    least = math.ceil(settings.epoch_steps / horizon)
    most = math.ceil(min(_AHEAD * least, steps_left(workers) / horizon))
    goals: list[Frames | None] = [None] * most
    if epoch and most:
        # Every other episode goes for the task's own goal, which may be one of the user's.
        proposed = workers.learn(Goals.propose_goals, [0] * len(goals[::2]))
        goals[::2] = goals[::2] if proposed is None else proposed
    with Background(lambda: learn_epoch(epoch)) as learning:
        wanted = (goal for done, goal in enumerate(goals) if done < least or not learning.done())
        batches = _play(workers, policy, wanted, random=not epoch)
        played = time.perf_counter()
        metrics = learning.result()
    idle = time.perf_counter() - played if steps_left(workers) else 0.0
    _store(workers, batches)
    progress.notes["epochs"] = epoch + 1
    progress.owing = epoch < math.ceil((progress.env_steps - warmup) / (least * horizon))
    return metrics | {"time/robot_idle_s": idle}


def _play(
    workers: GoalWorkers, policy: Snapshot, goals: Iterable[Frames | None], *, random: bool
) -> list[Arrays]:
    """Return the episodes that end. An error waits in `workers` until they have been saved."""
    batches = []
    try:
        for goal in goals:
            request = RolloutRequest(GroundedCollector.play_once, goal, random)
            batches += workers.sample([request], policy)[0]["batches"]
    except Exception as error:
        workers.failure = error
    return batches


def _store(workers: GoalWorkers, batches: list[Arrays]) -> None:
    if batches:
        workers.learn(GoalTrainer.store, batches)
