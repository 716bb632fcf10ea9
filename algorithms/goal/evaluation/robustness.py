"""A policy's score under each shift of the picture and of the scene."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from blockrl.algorithms.core.collector import RolloutRequest
from blockrl.algorithms.core.method import Score
from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.goal.evaluation.scoring import GoalEvaluator, scoring_seeds, success_rate
from blockrl.algorithms.goal.rollout.collector import GoalCollector, chunk_seeds
from blockrl.envs.goal.contract import SPLITS, Frames, GoalTask, Split
from blockrl.envs.shifts.catalogue import catalogue
from blockrl.envs.shifts.scene import intercepting
from blockrl.envs.shifts.task import ShiftedTask, renders_with_mujoco

_EPISODES = 16


@dataclass(frozen=True)
class ShiftScores:
    """Both dictionaries go by the shift's name."""

    split: Split
    episodes: int
    """In each of the split's domains."""
    scores: dict[str, Score]
    samples: dict[str, Frames]
    """The first frame of the first episode."""


def score_shifts(
    task: GoalTask,
    evaluator_of: Callable[[GoalTask], GoalEvaluator],
    episodes: int | None,
    progress: Callable[[float, str], None],
) -> ShiftScores:
    """Play the episodes that `evaluate` plays in the test domains, or else the least seen ones.

    Args:
        task: As it is.
        evaluator_of: Returns a evaluator with the policy, on a task.
        episodes: In each domain. With None, at most 16.
        progress: Is told the share that is done, and the shift under way.
    """
    split = next(split for split in reversed(SPLITS) if task.task_spec.domains[split])
    names, plain = task.task_spec.domains[split], evaluator_of(task)
    episodes = episodes or min(plain.settings.eval_episodes, _EPISODES)
    groups = chunk_seeds(scoring_seeds(plain, episodes))
    # No shift touches the physics, so doing nothing ends alike under all.
    still = plain.evaluate(
        [RolloutRequest(GoalCollector.do_nothing, domain=names[0], seeds=seeds) for seeds in groups]
    )
    do_nothing, solved = _mean(still, "distances"), np.tile(_joined(still, "successes"), len(names))
    requests = [
        RolloutRequest(GoalCollector.evaluate, domain=n, seeds=seeds, film=True)
        for n in names
        for seeds in groups
    ]
    scores, samples = {}, {}
    with intercepting():
        shifts = catalogue(renders_with_mujoco(task))
        for done, (name, shift) in enumerate(shifts.items()):
            progress(done / len(shifts), name)
            results = evaluator_of(ShiftedTask(task, shift)).evaluate(requests)
            distance, successes = _mean(results, "distances"), _joined(results, "successes")
            rate = success_rate(successes, solved)
            scores[name] = {
                "distance": distance,
                "do_nothing": do_nothing,
                "share": distance / do_nothing if distance is not None and do_nothing else None,
                **({} if np.isnan(successes).all() else {"success": rate}),
            }
            samples[name] = results[0]["film"][0]
    progress(1.0, "done")
    return ShiftScores(split, episodes, scores, samples)


def _joined(results: list[Arrays], key: str) -> np.ndarray:
    return np.concatenate([result[key] for result in results])


def _mean(results: list[Arrays], key: str) -> float | None:
    values = _joined(results, key)
    return None if np.isnan(values).all() else float(np.nan_to_num(values).mean())
