"""Stream recorded episodes through the buffer, an epoch's worth at a time."""

import itertools
import math
from typing import Any

import numpy as np

from blockrl.algorithms.core.collector import RolloutRequest
from blockrl.algorithms.core.cost import Cost, seconds_of
from blockrl.algorithms.core.settings import Stop
from blockrl.algorithms.core.streams import stream
from blockrl.algorithms.goal.evaluation.cost import CostModel
from blockrl.algorithms.goal.replay.windows import count_windows
from blockrl.algorithms.goal.rollout.sampling import GoalWorkers
from blockrl.algorithms.goal.trainer import GoalTrainer
from blockrl.algorithms.pasf_grounded.collector import GroundedCollector
from blockrl.algorithms.pasf_grounded.settings import LOGGED_EPOCHS

_A_REQUEST = 2500
"""Steps."""
_TIMED = 500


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
    workers.learn(GoalTrainer.store, *(result["batches"] for result in results))
    progress.notes["pieces"] = done + len(chosen)


class LoggedCost(CostModel):
    """Times reading in place of sampling. Scoring in an environment is left out."""

    def __init__(self, workers: GoalWorkers, stop: Stop) -> None:
        self._workers, settings = workers, workers.settings
        self.epochs = stop.iterations or LOGGED_EPOCHS
        self._step = seconds_of(lambda: read(workers, _TIMED)) / workers.progress.env_steps
        self.frames_now = workers.progress.env_steps
        total = int(np.diff(_pieces(workers)[:, 1:]).sum())
        self._held = min(total, int(settings.aligned_frames))
        self._read = total if total == self._held else (1 + self.epochs) * settings.epoch_steps

    def frames_after(self, epochs: int) -> int:
        """Return the steps in replay."""
        return self._held

    def cost(self, learning: float) -> Cost:
        """Return the run's cost, given the seconds that its updates will take."""
        held = self._held * math.prod(self._workers.task_spec.layout.frame_shape)
        weights = self._workers.learn(GoalTrainer.bytes_beside_frames)
        cutouts = held * 4 // 3
        return Cost(learning + self._read * self._step, held + cutouts, held + weights)


def _pieces(workers: GoalWorkers) -> Any:
    return workers.evaluate([RolloutRequest(GroundedCollector.list_pieces)])[0]["pieces"]
