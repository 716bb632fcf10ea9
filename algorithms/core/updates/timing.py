"""Time a run's updates as they will be once compiled, without waiting for the compiler."""

import functools
import time
from itertools import repeat

import torch
from torch.utils.flop_counter import FlopCounterMode

from blockrl.algorithms.core.cost import CLOCK, seconds_of
from blockrl.algorithms.core.updates.objective import Batch, Objective, Terms
from blockrl.algorithms.core.updates.updater import Host, Updater

_OVERHEAD, _EFFICIENCY = 0.1, 0.5
"""Compiled, an update keeps about this share of its eager time, and its products run at this share
of the machine's rate. `benchmarks/run.py compiled matmul` measures both."""
_SIDE = 512


class DiscountingUpdater(Updater):
    """Takes eager steps, and sets the estimates' clock back by what compiling would save."""

    def __init__(self, trainer: Host) -> None:
        super().__init__(trainer)
        self._flops: dict[str, int] = {}

    def run(self, objective: Objective, count: int, batches: Batch) -> Terms:
        """As `Updater.run`."""
        if not (count and objective.compilable and objective.gains):
            return super().run(objective, count, batches)
        name = self._trainer.name_of(objective.optimizer)
        started, product_s = time.perf_counter(), _seconds_a_flop() / _EFFICIENCY
        if name not in self._flops:
            with FlopCounterMode(display=False) as counter:
                super().run(objective, 1, {key: x[:1] for key, x in batches.items()})
            self._flops[name] = counter.get_total_flops()
        eager_from = time.perf_counter()
        terms = super().run(objective, count, batches)
        eager = time.perf_counter() - eager_from
        compiled = min(eager, _OVERHEAD * eager + count * self._flops[name] * product_s)
        CLOCK.spared += time.perf_counter() - started - compiled
        return terms


@functools.cache
def _seconds_a_flop() -> float:
    left, right = torch.ones(2, _SIDE, _SIDE)
    return min(map(seconds_of, repeat(lambda: left @ right, 5))) / (2 * _SIDE**3)
