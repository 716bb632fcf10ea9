"""Take a learner's gradient steps: eagerly, or as a replay of one that was recorded."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from types import CellType, FunctionType, MethodType
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from blockrl.algorithms.core.updates import compiler
from blockrl.algorithms.core.updates.background import stop_if_cancelled
from blockrl.algorithms.core.updates.graphs import Graph, Step
from blockrl.algorithms.core.updates.loops import tight_loop
from blockrl.algorithms.core.updates.objective import Batch, Gradients, Objective, Stages, Terms
from blockrl.algorithms.core.updates.program import NotCompilableError, Program
from blockrl.algorithms.core.updates.stacks import repeat_stacked
from blockrl.algorithms.core.updates.tape import Tape, record
from blockrl.envs.common.tally import TALLY, updates_of

WORTH_COMPILING = 2000
"""Under `compile: auto`, a loss is compiled from the round in which it reaches so many steps."""
_STACKED_BYTES = 2 << 20
"""On a GPU, a larger update fills the card well enough alone, and is not stacked."""
_EMPTY = CellType()

Replay = Callable[[int, list[Tensor], Tensor], None]
"""Takes so many steps, on these batches, and adds the loss's terms to a sum."""


class Host(Protocol):
    """What an updater needs of its `Trainer`, which describes each."""

    settings: Any
    device: torch.device
    noise: torch.Generator
    ranks: int
    updates: int

    def name_of(self, optimizer: Optimizer) -> str: ...  # noqa: D102

    def average(self, tensors: Sequence[Tensor]) -> None: ...  # noqa: D102

    @property
    def parts(self) -> Sequence[object]: ...  # noqa: D102


@dataclass
class _Update:
    """One loss's update. The first call is a warm-up, and two more are recorded."""

    objective: Objective
    conditions: object
    """It is recorded again once these change."""
    compiling: bool = False
    recording: bool = False
    calls: int = 0
    tape: Tape | None = None
    replay: Replay | None = None
    terms: list[str] = field(default_factory=list)
    weights: list[Tensor] = field(default_factory=list)


class Updater:
    """Repeats the steps that `stages` define.

    Attributes:
        compiled: For each loss that was to be compiled, True, or why it runs eagerly.
        graphs: The losses that are replayed as CUDA graphs.
        has_graphs: Whether the device can. If set on a CPU, that rehearses a GPU's steps.
    """

    def __init__(self, trainer: Host) -> None:
        self._trainer = trainer
        self.stages = Stages()
        self.has_compiler = compiler.has_compiler()
        self.compiled: dict[str, bool | str] = {}
        self.graphs: set[str] = set()
        self.has_graphs = trainer.device.type == "cuda"
        self._updates: dict[str, _Update] = {}

    @property
    def graphed(self) -> bool:
        """Whether updates are to be CUDA graphs. Several ranks must meet within each update."""
        return self.has_graphs and self._trainer.settings.cuda_graphs and self._trainer.ranks == 1

    def forget(self) -> None:
        """Drop all recordings, as a resumed run would have none."""
        self._updates.clear()

    def step(self, objective: Objective, batch: Batch) -> None:
        """Take one step, eagerly."""
        self.stages.begin(objective)
        self._call(_Update(objective, None), batch, whole=True)
        self._trainer.updates += 1

    def run(self, objective: Objective, count: int, batches: Batch) -> Terms:
        """Take so many steps, and return the sums of the loss's terms.

        Args:
            objective: While this stays the same object, its recording is kept.
            count: How many.
            batches: Each is [count, rows, …]. With none, the objective draws its own.
        """
        if not count:
            return {}
        trainer, update, done = self._trainer, self._update(objective, count, batches), 0
        given = zip(*batches.values(), strict=True) if batches else repeat(())
        total, unit = None, updates_of(trainer.name_of(objective.optimizer))
        with tight_loop():
            while done < count and not update.replay:
                stop_if_cancelled()
                values = self._step(update, dict(zip(batches, next(given), strict=True)))
                total, done = values if total is None else total + values, done + 1
                TALLY.add(unit)
        if total is None:
            total = torch.zeros(len(update.terms), device=trainer.device)
        if update.replay and done < count:
            update.replay(count - done, [x[done:] for x in batches.values()], total)
        trainer.updates += count
        return dict(zip(update.terms, total, strict=True))

    def _update(self, objective: Objective, count: int, batches: Batch) -> _Update:
        optimizers, name = self.stages.begin(objective), self._trainer.name_of(objective.optimizer)
        wanted = self._wants_compiling(objective, optimizers, count)
        rates = [group["lr"] for each in optimizers for group in each.param_groups]
        shapes = [batch.shape[1:] for batch in batches.values()]
        conditions = wanted, repr(rates), shapes, list(_numbers_in(self.stages.hosts))
        known = self._updates.get(name)
        if not known or known.objective is not objective or known.conditions != conditions:
            if wanted and not self.has_compiler:
                self.compiled[name], wanted = "there is no C++ compiler. Install g++", False
            recording = wanted or (self.graphed and objective.compilable)
            self._updates[name] = _Update(objective, conditions, wanted, recording)
        return self._updates[name]

    def _wants_compiling(
        self, objective: Objective, optimizers: Sequence[Optimizer], count: int
    ) -> bool:
        trainer, choice = self._trainer, self._trainer.settings.compile
        if not choice or not objective.compilable or compiler.is_disabled():
            return False
        if choice != "auto" or trainer.device.type != "cpu" or not objective.gains:
            return choice != "auto"
        # An optimiser's own count is in every checkpoint, and no budget enters into it.
        steps = (kept.get("step", 0) for each in optimizers for kept in each.state.values())
        taken = int(next(steps, 0))
        return max(objective.planned, taken + count) >= WORTH_COMPILING

    def _call(self, update: _Update, batch: Batch, *, whole: bool) -> list[Tensor]:
        """Return an update's terms. Unless it is `whole`, stop at the gradients, and add those."""
        objective, mixed = update.objective, update.objective.dtype != torch.float32
        # A cached cast would go stale when the update is replayed.
        device = self._trainer.device.type
        with (
            torch.autocast(device, objective.dtype, cache_enabled=False) if mixed else nullcontext()
        ):
            loss, terms = self.stages.loss(objective, batch | objective.draw())
        gradients = self.stages.gradients(objective, loss)
        terms = terms or {"loss/total": loss}
        update.terms, update.weights = list(terms), list(gradients)
        values = torch.stack([term.detach().float() for term in terms.values()])
        if whole:
            self._finish(objective, gradients)
        return [values] if whole else [values, *gradients.values()]

    def _finish(self, objective: Objective, gradients: Gradients) -> None:
        self._trainer.average(list(gradients.values()))
        self.stages.apply(objective, gradients)
        objective.after()

    def _step(self, update: _Update, batch: Batch) -> Tensor:
        """Take an eager step, and get a replay ready once two recordings of it agree."""
        update.calls += 1
        if not update.recording or update.calls == 1:
            return self._call(update, batch, whole=True)[0]
        trainer, objective = self._trainer, update.objective
        whole = trainer.ranks == 1  # Otherwise the ranks must meet before the optimiser's step.
        functions = objective.draw, objective.forward, objective.loss, objective.after
        watched = [trainer, *trainer.parts, *self.stages.hosts, *functions]
        before = list(_numbers_in(watched))
        (values, *gradients), tape = record(
            lambda *_: self._call(update, batch, whole=whole), list(batch.values())
        )
        if not whole:
            self._finish(objective, dict(zip(update.weights, gradients, strict=True)))
        if list(_numbers_in(watched)) != before or (update.tape and not tape.repeats(update.tape)):
            tape.fault = tape.fault or "its Python changes from one step to the next"
        if update.tape or tape.fault:
            update.recording, update.tape = False, None
            self._prepare(update, tape, stackable=whole and bool(batch) and trainer.settings.stacks)
        else:
            update.tape = tape
        return values

    def _prepare(self, update: _Update, tape: Tape, stackable: bool) -> None:
        name = self._trainer.name_of(update.objective.optimizer)
        if self.graphed:
            if len(tape.devices()) > 1:
                tape.fault = tape.fault or "it uses tensors or random numbers of the CPU's"
            inputs = (tape.values[slot.index] for slot in (*tape.given, *tape.kept))
            stackable &= sum(getattr(x, "nbytes", 0) for x in inputs) <= _STACKED_BYTES
        TALLY.announce(f"compiling the {updates_of(name)}" * update.compiling)
        try:
            update.replay = self._replay_of(update, tape, stackable, updates_of(name))
        except NotCompilableError as error:
            if stackable:
                return self._prepare(update, tape, stackable=False)
            self.compiled[name] = str(error)
        else:
            self.compiled |= {name: True} if update.compiling else {}
            self.graphs |= {name} if self.graphed else set()
        TALLY.announce("")

    def _replay_of(self, update: _Update, tape: Tape, stackable: bool, unit: str) -> Replay:
        """Return the fastest way to repeat a tape, or raise `NotCompilableError`."""
        if tape.fault:
            raise NotCompilableError(tape.fault)
        program = Program(tape, stackable) if update.compiling or stackable else None
        if not program or not (update.compiling or program.body.stacked):
            return partial(_as_graph, Graph(tape.replayer(), tape.generators()), unit)
        code = (compiler.compiled if update.compiling else compiler.traced)(program.body)
        objective, weights, graphed = update.objective, update.weights, self.graphed

        def stacked(count: int, batches: list[Tensor], total: Tensor) -> None:
            repeat_stacked(program, code, graphed, batches, total)
            TALLY.add(unit, count)

        def step(batch: Sequence[Tensor]) -> Tensor:
            values, *gradients = code([*batch, *program.draw(batch), *program.state])
            if gradients:
                self._finish(objective, dict(zip(weights, gradients, strict=True)))
            return values

        if program.body.stacked:
            return stacked
        if graphed:
            return partial(_as_graph, Graph(step, tape.generators()), unit)
        return partial(_in_a_loop, step, unit)


def _in_a_loop(step: Step, unit: str, count: int, batches: list[Tensor], total: Tensor) -> None:
    with tight_loop():
        for batch in zip(*batches, strict=True) if batches else repeat((), count):
            stop_if_cancelled()
            total += step(batch)
            TALLY.add(unit)


def _as_graph(graph: Graph, unit: str, count: int, batches: list[Tensor], total: Tensor) -> None:
    graph.load(batches, total)
    for _ in range(count):
        stop_if_cancelled()
        graph.replay()
        TALLY.add(unit)
    total.copy_(graph.total)


def _numbers_in(holders: Iterable[Any]) -> Iterator[object]:
    """Yield the Python numbers that objects and closures hold. A replay would not advance them."""
    waiting, seen = list(holders), set()
    while waiting:
        if id(holder := waiting.pop()) in seen:
            continue
        seen.add(id(holder))
        for value in _attributes_of(holder):
            if isinstance(value, int | float):
                yield repr(value)
            elif isinstance(value, np.random.Generator):
                yield value.bit_generator.state
            elif type(value) in (list, dict):
                items = value.values() if isinstance(value, dict) else value
                yield [item for item in items if isinstance(item, int | float)]
            elif isinstance(value, FunctionType | MethodType):
                waiting.append(value)


def _attributes_of(holder: Any) -> Iterable[Any]:
    if isinstance(holder, FunctionType):
        return [cell.cell_contents for cell in holder.__closure__ or () if cell != _EMPTY]
    return getattr(getattr(holder, "__self__", holder), "__dict__", {}).values()
