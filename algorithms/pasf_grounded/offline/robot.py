"""An iteration on one robot, which plays on while the learner works."""

import itertools
import math
import time
from collections.abc import Callable, Iterable

from blockrl.algorithms.core.collector import RolloutRequest
from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.core.policy import Arrays, Snapshot
from blockrl.algorithms.core.updates.background import Background
from blockrl.algorithms.goal.replay.plan import plan_round
from blockrl.algorithms.goal.rollout.sampling import GoalWorkers
from blockrl.algorithms.goal.trainer import Goals, GoalTrainer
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
    usual, left = plan_round(settings, workers.task_spec, warmup=True).steps, _steps_left(workers)
    # A robot's steps are dear, so a small budget is not all spent on random play.
    warmup = progress.notes.setdefault("warmup", usual if usual < left else left / 2)
    aimless = itertools.takewhile(lambda _: progress.env_steps < warmup, itertools.repeat(None))
    _store(workers, _play(workers, policy, aimless, random=True))
    if workers.failure:
        return {}

    episodes, before = math.ceil(settings.epoch_steps / horizon), progress.env_steps
    goals: list[Frames | None] = [None] * 2 * _AHEAD * episodes
    if epoch and _steps_left(workers):
        # Every other episode goes for the task's own goal, which may be one of the user's.
        proposed = workers.learn(Goals.propose_goals, [0] * len(goals[::2]))
        goals[::2] = goals[::2] if proposed is None else proposed
    with Background(lambda: learn_epoch(epoch)) as learning:

        def plays_on(_: object) -> bool:
            most = episodes * horizon * (1 if learning.done() else _AHEAD)
            return progress.env_steps - before < most and _steps_left(workers) > 0

        wanted = itertools.takewhile(plays_on, itertools.cycle(goals))
        batches = _play(workers, policy, wanted, random=not epoch)
        played = time.perf_counter()
        metrics = learning.result()
    idle = time.perf_counter() - played if _steps_left(workers) else 0.0
    _store(workers, batches)
    progress.notes["epochs"] = epoch + 1
    progress.updates_pending = epoch < math.ceil(
        (progress.env_steps - warmup) / (episodes * horizon)
    )
    return metrics | {"time/robot_idle_s": idle}


def _steps_left(workers: GoalWorkers) -> float:
    stop, progress = workers.stop, workers.progress
    by_episodes = ((stop.episodes or math.inf) - progress.episodes) * workers.task_spec.horizon
    return max(min((stop.env_steps or math.inf) - progress.env_steps, by_episodes), 0)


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
