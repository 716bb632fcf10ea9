"""Choose a sweep's stacks and shares of a GPU, and refuse what cannot fit. Nothing is timed."""

import math
import shutil
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from blockrl.algorithms.core.settings import GPU_STACK, MEMORY_REMEDY
from blockrl.envs.common.errors import InputError
from blockrl.platform.checks.costs import CUDA_BYTES, PROCESS_BYTES, Costs, in_words
from blockrl.platform.cluster.allocation import Bundle, total
from blockrl.platform.spec.resolve import Spec
from blockrl.platform.spec.sections import Sweeping
from blockrl.platform.sweep.plan import stacks

_NARROWEST, _CPU_STACK = 4, 16
"""A narrower stack gains little, and on a CPU a wider one gains no more."""
_MOST_A_CARD = 16
_USABLE = 0.9
_ASSUMED_CARD = 16 * 10**9


@dataclass(frozen=True)
class Machines:
    """What a sweep has at hand."""

    nodes: list[Bundle]
    card_bytes: int | None = None
    """The memory of the smallest GPU, if that is known."""
    grows: bool = False
    """An autoscaler may add others."""


@dataclass(frozen=True)
class Size:
    """Of one trial's process."""

    stack: int
    gpu: float
    """The share of a card that it gets, if the cluster has any and its spec does not say."""
    memory: int
    gpu_memory: int


class Sizer:
    """Sizes each trial so that all cores have work, and no memory runs out.

    Args:
        tasks: That of each trial to be run.
        sweeping: The sweep's section.
        machines: What is at hand.
        costs: Gives the estimates.
    """

    def __init__(
        self, tasks: Iterable[str], sweeping: Sweeping, machines: Machines, costs: Costs
    ) -> None:
        self._counts, self._sweeping = Counter(tasks), sweeping
        self._machines, self._costs = machines, costs
        offered = total(machines.nodes)
        self._cores, self._cards = max(offered.get("CPU", 0), 1), offered.get("GPU", 0)
        working = (node for node in machines.nodes if node.get("CPU"))
        self._memories = [
            node.get("memory", math.inf) + node.get("object_store_memory", 0) for node in working
        ]

    def size(self, spec: Spec, task: str, had_gpu: bool | None = None) -> Size:
        """Return a trial's size, or raise `InputError` if it can never fit.

        One that has started stays on the kind of device that it had.
        """
        asked, needs = spec.resources.gpus_per_learner, self._costs.footprint(spec.problem)
        final = not (self._machines.grows or spec.resources.wait_for_nodes)
        width = self._width(spec, task) if final else 1
        # Small networks gain from a GPU only if they are more than the cores can stack.
        gains = spec.problem.algo.gains_from_gpu or width > _CPU_STACK
        wants = gains if had_gpu is None else had_gpu
        on_gpu = bool(wants and (self._cards or not final) if asked is None else asked)
        card = _USABLE * (self._machines.card_bytes or _ASSUMED_CARD)
        host = max(self._memories, default=math.inf) if final else math.inf

        stack = self._sweeping.stack if stacks(spec) else 1
        if stack == "auto":
            room = (asked or 1) * card - CUDA_BYTES if on_gpu else _USABLE * host - PROCESS_BYTES
            fitting = room / max(needs.on_gpu if on_gpu else needs.held, 1)
            stack = max(int(min(width, GPU_STACK if on_gpu else _CPU_STACK, fitting)), 1)
        memory = PROCESS_BYTES + stack * needs.held * (not on_gpu)
        gpu_memory = (CUDA_BYTES + stack * needs.on_gpu) * on_gpu

        what = f"A stack of {stack} trials" if stack > 1 else "A trial"
        what += f" of {spec.problem.algo.name} on {spec.problem.env.name} needs about"
        if memory > host:
            have = f"of memory, and the largest node has {in_words(host)}"
            raise InputError(f"{what} {in_words(memory)} {have}. {MEMORY_REMEDY}")
        if self._machines.card_bytes and gpu_memory > (asked or 1) * self._machines.card_bytes:
            share = f"{asked:g} of " if asked and asked < 1 else ""
            raise InputError(
                f"{what} {in_words(gpu_memory)} of a GPU's memory, and gets {share}a card of "
                f"{in_words(self._machines.card_bytes)}. {MEMORY_REMEDY} Or change "
                "resources.gpus_per_learner."
            )
        # Ray fills one card before the next, so a share is no smaller than it need be.
        at_once = min(self._cores, math.ceil(self._counts.total() / stack))
        sharers = math.ceil(at_once / self._cards) if self._cards and final else _MOST_A_CARD
        sharers = max(min(sharers, _MOST_A_CARD, int(card // max(gpu_memory, 1))), 1)
        return Size(stack, math.floor(1e4 / sharers) / 1e4 * on_gpu, memory, gpu_memory)

    def most_at_once(self, sizes: Iterable[Size]) -> int | None:
        """Return how many processes may run together, if memory or the spec limits that."""
        largest = max((size.memory for size in sizes), default=1)
        fitting = sum(min(memory / largest, 1e9) // 1 for memory in self._memories)
        scarce = not self._machines.grows and 0 < fitting < self._cores
        limits = [self._sweeping.max_concurrent, int(fitting) if scarce else None]
        return min(filter(None, limits), default=None)

    def _width(self, spec: Spec, task: str) -> int:
        """Return how many of a task's trials fall to each process that can run at once."""
        sweeping, share = self._sweeping, spec.resources.gpus_per_learner
        singly = sweeping.scheduler == "asha" or sweeping.search == "optuna"
        if singly or sweeping.max_concurrent or sweeping.stack != "auto" or not stacks(spec):
            return 1
        slots = min(self._cores, max(self._cards // share, 1)) if share else self._cores
        width = math.ceil(self._counts[task] / slots)
        return width if width >= _NARROWEST else 1


def disk_bytes(spec: Spec, costs: Costs) -> int:
    """Return what a run's checkpoints come to."""
    return spec.checkpoint.keep * costs.footprint(spec.problem).checkpoint


def require_disk(specs: Iterable[Spec], folder: Path, costs: Costs) -> None:
    """Raise `InputError` unless the checkpoints of these new runs fit in a folder."""
    need, free = sum(disk_bytes(spec, costs) for spec in specs), shutil.disk_usage(folder).free
    if need > free:
        raise InputError(
            f"The trials' checkpoints need about {in_words(need)}, and {folder} has "
            f"{in_words(free)} free. Choose another --out, fewer trials or checkpoint.keep=1."
        )
