"""Stream recorded episodes through the buffer, an epoch's worth at a time."""

import itertools
from typing import Any

import numpy as np

from blockrl.algorithms.core.collector import RolloutRequest
from blockrl.algorithms.core.cost import Planned, Schedule
from blockrl.algorithms.core.settings import Stop
from blockrl.algorithms.core.streams import stream
from blockrl.algorithms.goal.replay.windows import count_windows
from blockrl.algorithms.goal.rollout.sampling import GoalWorkers
from blockrl.algorithms.goal.trainer import GoalTrainer
from blockrl.algorithms.pasf_grounded.collector import GroundedCollector
from blockrl.algorithms.pasf_grounded.settings import LOGGED_EPOCHS
from blockrl.envs.common.tally import TALLY

_A_REQUEST = 2500
"""Steps."""
_TIMED = 500
_READ = "steps read"


def read(workers: GoalWorkers, steps: int) -> None:
    """Store the next pieces, in an order of the run's own. Logs that fit are read only once."""
    settings, progress = workers.settings, workers.progress
    pieces = stream((workers.seed, "logs")).permutation(_pieces(workers))
    length, done = settings.aligned_length, progress.notes.get("pieces", 0)
    sizes = length * count_windows(pieces[:, 2] - pieces[:, 1], length)
    fits = sizes.sum() <= settings.aligned_frames
    turns = np.arange(done, len(pieces) if fits else done + len(pieces)) % len(pieces)
    totals = sizes[turns].cumsum() - sizes[turns]
    chosen = turns[totals < min(steps, settings.aligned_frames)]
    if not len(chosen):
        # No count of steps or episodes would ever end the run.
        progress.finished = not workers.stop.iterations and progress.iteration + 1 >= LOGGED_EPOCHS
        return
    chosen = chosen[np.lexsort(pieces[chosen].T[::-1])]
    groups = itertools.groupby(
        zip(pieces[chosen].tolist(), sizes[chosen].cumsum() // _A_REQUEST, strict=True),
        key=lambda pair: pair[1],
    )
    requests = [RolloutRequest(GroundedCollector.read, [at for at, _ in own]) for _, own in groups]
    results = workers.sample(requests, by_reference="batches")
    TALLY.add(_READ, sum(result["env_steps"] for result in results))
    workers.learn(GoalTrainer.store, *(result["batches"] for result in results))
    progress.notes["pieces"] = done + len(chosen)


def epochs_left(workers: GoalWorkers, stop: Stop) -> range:
    """Return the epochs that have yet to end."""
    return range(workers.progress.iteration, stop.iterations or LOGGED_EPOCHS)


def reading(workers: GoalWorkers, epochs: range) -> Schedule:
    """Return the steps that these epochs read. Scoring in an environment is left out."""
    settings, total = workers.settings, int(np.diff(_pieces(workers)[:, 1:]).sum())
    steps = settings.warmup_steps * (0 in epochs) + len(epochs) * settings.epoch_steps
    if total <= settings.aligned_frames:
        steps = max(total - workers.progress.env_steps, 0)
    return {_READ: Planned(steps, lambda count: read(workers, _TIMED * count))}


def _pieces(workers: GoalWorkers) -> Any:
    return workers.evaluate([RolloutRequest(GroundedCollector.list_pieces)])[0]["pieces"]
