"""Cut a recorded update in two: the draw of its batch, and all the rest, which is compiled.

Random numbers must come from the run's own generators, and a replay buffer's index grows from round
to round. So the draw stays eager. What remains has the same operations in every round.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx.node import map_aggregate

from blockrl.algorithms.core.updates.tape import Op, Slot, Tape, as_graph, aten, slots_in

_LOOKUPS = (aten.index, aten.index_select, aten.searchsorted, aten.gather)
_OPERANDS = {
    **dict.fromkeys([aten.add, aten.sub, aten.rsub, aten.mul, aten.div], ("other",)),
    **dict.fromkeys([aten.add_, aten.sub_, aten.mul_, aten.div_], ("other",)),
    **dict.fromkeys([aten.ge, aten.le], ("other",)),
    **dict.fromkeys([aten.lerp, aten.lerp_], ("weight",)),
    aten.clamp: ("min", "max"),
    aten._fused_adam_: ("lr",),
}
"""Numbers in these places become inputs, so other rates and coefficients share compiled code."""


class NotCompilableError(Exception):
    """An update can only run eagerly. The message says why."""


class Input(NamedTuple):
    """A tensor, less its values."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device


@dataclass(frozen=True)
class Body:
    """What is compiled. Its inputs are slots 0, 1, …, and the last is the vector of its numbers."""

    ops: tuple[Op, ...]
    """Their functions are given by name."""
    inputs: tuple[Input, ...]
    results: tuple[Slot, ...]
    stacked: bool
    """Every input and result has a further first axis, with a row for each trial."""


class Program:
    """An update, ready to be repeated without its Python.

    Attributes:
        body: Takes the call's arguments, then what `draw` returns, then `state`.
        state: The tensors that outlive an update.
        changed: The places of those that it writes to.
    """

    def __init__(self, tape: Tape, stackable: bool) -> None:
        self._memory = [_memory_of(value) for value in tape.values]
        drawing = self._drawing(tape)
        drawn = [op for at, op in enumerate(tape.ops) if at in drawing]
        rest = [op for at, op in enumerate(tape.ops) if at not in drawing]
        rest, needed = _with_views(rest, tape.ops, tape.results)
        drawn, sources = _with_views(drawn, tape.ops, [])
        made = [slot for slot in needed if slot not in (*tape.given, *tape.kept)]
        kept = [slot for slot in needed if slot in tape.kept]

        written = {self._memory[slot.index] for op in rest for slot in op.changes()}
        memories = [self._memory[slot.index] for slot in (*tape.given, *made, *kept)]
        if any(memories.count(memory) > 1 for memory in written):
            raise NotCompilableError("it writes to tensors that overlap")
        self.changed = [at for at, slot in enumerate(kept) if self._memory[slot.index] in written]

        sources = [slot for slot in sources if slot not in tape.given]
        if {*sources} - {*tape.kept}:
            raise NotCompilableError("its batch cannot be drawn apart from the rest")
        self._sources = [tape.values[slot.index] for slot in sources]
        self._draw = as_graph(drawn, [*tape.given, *sources], made).forward if drawn else None
        stacked = stackable and not drawn
        stacked &= all(op.function is not aten.convolution.default for op in rest)
        self.body, numbers = _body(rest, [*tape.given, *made, *kept], tape, stacked)
        self.state: list[Tensor] = [*(tape.values[slot.index].detach() for slot in kept), numbers]

    @torch.no_grad()
    def draw(self, given: Sequence[Tensor]) -> Sequence[Tensor]:
        """Return the random numbers of an update, and what it looks up by them."""
        return self._draw(*given, *self._sources) if self._draw else ()

    def _drawing(self, tape: Tape) -> set[int]:
        """Return the places of random draws and of look-ups in data, and of all that those need."""
        reads = [self._memories(op.reads()) for op in tape.ops]
        writes = [
            self._memories(op.changes()) | self._memories(slots_in(op.results)) - read
            for op, read in zip(tape.ops, reads, strict=True)
        ]
        weights = [s for s in tape.kept if getattr(tape.values[s.index], "requires_grad", False)]
        learned, data, drawing = self._memories(weights), self._memories(tape.kept), set()
        for at, op in enumerate(tape.ops):
            random = torch.Tag.nondeterministic_seeded in op.function.tags
            if reads[at] & learned:
                learned |= writes[at]
                if random:
                    raise NotCompilableError(f"its {op.function} depends on the weights")
            elif random or (op.function.overloadpacket in _LOOKUPS and reads[at] & data):
                drawing.add(at)
        while True:
            needed = set().union(*(reads[at] for at in drawing))
            if not (more := {at for at, made in enumerate(writes) if made & needed} - drawing):
                break
            drawing |= more
        used: set[object] = set()
        for at, op in enumerate(tape.ops):
            if at not in drawing:
                used |= set() if op.function.is_view else reads[at] | writes[at]
            elif writes[at] & used:
                raise NotCompilableError(f"its {op.function} changes a batch that is in use")
        return drawing

    def _memories(self, slots: Iterable[Slot]) -> set[object]:
        return {self._memory[slot.index] for slot in slots}


def _memory_of(value: Any) -> object:
    has_bytes = isinstance(value, Tensor) and value.untyped_storage().nbytes()
    return value.untyped_storage().data_ptr() if has_bytes else object()


def _with_views(own: list[Op], every: list[Op], results: list[Slot]) -> tuple[list[Op], list[Slot]]:
    """Return operations with just the views that they use, and the slots that they are given."""
    chosen, needed, ops = {id(op) for op in own}, dict.fromkeys(results), []
    for op in reversed(every):
        made = [slot for slot in slots_in(op.results) if slot not in op.reads()]
        if any(slot in needed for slot in made) if op.function.is_view else id(op) in chosen:
            ops.append(op)
            for slot in made:
                needed.pop(slot, None)
            needed |= dict.fromkeys(op.reads())
    return ops[::-1], sorted(needed, key=lambda slot: slot.index)


def _body(ops: list[Op], inputs: list[Slot], tape: Tape, stacked: bool) -> tuple[Body, Tensor]:
    """Return the body with its slots renumbered, and the numbers that were taken out of it."""
    vector, numbers, listed = Slot(-1), list[float](), list[Op]()
    for op in ops:
        names, first = _OPERANDS.get(op.function.overloadpacket, ()), op.reads()[:1]
        given, function = list(op.arguments()), op.function
        values = {argument.name: value for argument, value in given}
        lifted = [name for name in names if isinstance(values.get(name), int | float)]
        if lifted and tape.values[first[0].index].dtype == torch.float32:
            function = function.overloadpacket  # It then chooses the overload for tensors.
            for name in lifted:
                slot = Slot(-2 - len(numbers))
                listed.append(Op(aten.select.int, (vector, 0, len(numbers)), {}, slot))
                numbers.append(values[name])
                values[name] = slot
        args = tuple(values.pop(argument.name) for argument, _ in given[: len(op.args)])
        listed.append(Op(function, args, values, op.results))

    new = {slot: Slot(at) for at, slot in enumerate([*inputs, vector])}

    def renumbered(values: Any) -> Any:
        return map_aggregate(
            values, lambda x: new.setdefault(x, Slot(len(new))) if isinstance(x, Slot) else x
        )

    named = [
        replace(op, function=str(op.function), args=args, kwargs=dict(kwargs), results=results)
        for op in listed
        for args, kwargs, results in [renumbered((op.args, op.kwargs, op.results))]
    ]
    tensors = [tape.values[slot.index] for slot in inputs]
    tensors.append(torch.tensor(numbers, dtype=torch.float64).to(tensors[-1].device, torch.float32))
    specs = tuple(Input(tuple(x.shape), x.stride(), x.dtype, x.device) for x in tensors)
    return Body(tuple(named), specs, tuple(renumbered(tape.results)), stacked), tensors[-1]
