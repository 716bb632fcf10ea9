"""Record the operations of an update as it runs: loss, backward pass, optimiser and all.

Torch's own tracers take a second where this takes milliseconds. So an update can be recorded anew
in every round, and its compiled code is never stale.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten

_SUBSTITUTES = {
    aten.lift_fresh.default: aten.clone.default,
    # The same operations, with schemas that admit what they share and change.
    aten._unsafe_view.default: aten.view.default,
    aten.unsafe_split.Tensor: aten.split.Tensor,
    aten.native_batch_norm.default: aten._native_batch_norm_legit.default,
}
_SHAPE_ONLY = (aten.empty_like, aten.new_empty, aten.rand_like, aten.randn_like, aten.randint_like)


@dataclass(frozen=True)
class Slot:
    """Stands for a tensor, or a generator, among an operation's arguments."""

    index: int


@dataclass(frozen=True)
class Op:
    """One call of an operator."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: Any
    """A slot, a sequence of them, or None."""

    def arguments(self) -> Iterable[tuple[Any, Any]]:
        """Yield each given argument's schema and value."""
        for at, argument in enumerate(self.function._schema.arguments):
            if at < len(self.args) or argument.name in self.kwargs:
                yield argument, self.args[at] if at < len(self.args) else self.kwargs[argument.name]

    def reads(self) -> list[Slot]:
        """Return the slots among its arguments."""
        return slots_in((self.args, self.kwargs))

    def changes(self) -> list[Slot]:
        """Return those that it writes to."""
        given = self.arguments()
        return slots_in([value for a, value in given if a.alias_info and a.alias_info.is_write])


def slots_in(values: Any) -> list[Slot]:
    """Return the slots in nested lists and dicts."""
    found: list[Slot] = []
    map_aggregate(values, lambda value: found.append(value) if isinstance(value, Slot) else None)
    return found


@dataclass
class Tape:
    """What one call did."""

    ops: list[Op] = field(default_factory=list)
    values: list[Any] = field(default_factory=list)
    """What each slot held."""
    given: list[Slot] = field(default_factory=list)
    """The call's arguments."""
    kept: list[Slot] = field(default_factory=list)
    """What was there before the call: weights, an optimiser's state, a replay buffer."""
    literals: set[Slot] = field(default_factory=set)
    """Those of `kept` that `torch.tensor` made from numbers."""
    results: list[Slot] = field(default_factory=list)
    fault: str | None = None
    """Why the operations alone do not repeat the call."""

    def repeats(self, other: "Tape") -> bool:
        """Return whether both calls did the same to the same tensors."""

        def same(slot: Slot) -> bool:
            first, second = self.values[slot.index], other.values[slot.index]
            literal = slot in self.literals
            return torch.equal(first, second) if literal else _identity(first) == _identity(second)

        return (self.ops, self.kept) == (other.ops, other.kept) and all(map(same, self.kept))

    def generators(self) -> list[torch.Generator]:
        """Return those that the call was given by name, and drew from."""
        return [value for value in self.values if isinstance(value, torch.Generator)]

    def devices(self) -> set[str]:
        """Return the types of device that the call used."""
        return {value.device.type for value in self.values}

    def replayer(self) -> Callable[[Sequence[Tensor]], Tensor]:
        """Return the call as bare operations, from its arguments to its first result."""
        forward = as_graph(self.ops, [*self.given, *self.kept], self.results).forward
        kept = [self.values[slot.index] for slot in self.kept]
        return lambda given: forward(*given, *kept)[0]


def record(
    call: Callable[..., Sequence[Tensor]], given: Sequence[Tensor]
) -> tuple[Sequence[Tensor], Tape]:
    """Return what `call(*given)` returns, and its tape."""
    recorder = _Recorder()
    recorder.tape.given = [recorder.new_slot(tensor) for tensor in given]
    with recorder:
        results = call(*given)
    recorder.tape.results = [recorder.slot_of(result) for result in results]
    return results, recorder.tape


def as_graph(ops: Iterable[Op], inputs: Sequence[Slot], outputs: Sequence[Slot]) -> fx.GraphModule:
    """Return a function from the inputs to the outputs."""
    graph = fx.Graph()
    nodes = {slot: graph.placeholder(f"x{slot.index}") for slot in inputs}
    for op in ops:
        args, kwargs = map_aggregate(
            (op.args, op.kwargs), lambda value: nodes[value] if isinstance(value, Slot) else value
        )
        node = graph.call_function(op.function, args, kwargs)
        if isinstance(op.results, Slot):
            nodes.setdefault(op.results, node)
        else:
            for at, slot in enumerate(op.results or ()):
                if slot and slot not in nodes:
                    nodes[slot] = graph.call_function(operator.getitem, (node, at))
    graph.output(tuple(nodes[slot] for slot in outputs))
    return fx.GraphModule({}, graph)


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.tape = Tape()
        self._slots: dict[int, Slot] = {}
        self._kept: dict[object, Slot] = {}

    def new_slot(self, value: Any) -> Any:
        if not isinstance(value, Tensor | torch.Generator):
            return value
        if id(value) not in self._slots:
            self._slots[id(value)] = Slot(len(self.tape.values))
            self.tape.values.append(value)
        return self._slots[id(value)]

    def slot_of(self, value: Any) -> Any:
        if id(value) in self._slots or not isinstance(value, Tensor | torch.Generator):
            return self.new_slot(value)
        # A weight and the entry for it in a `state_dict` are two objects, and one tensor.
        if (identity := _identity(value)) not in self._kept:
            self._kept[identity] = self.new_slot(value)
            self.tape.kept.append(self._kept[identity])
        return self._kept[identity]

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result, tape = function(*args, **(kwargs := kwargs or {})), self.tape
        if function.namespace == "profiler":
            return result
        if _reads_back(function, args):
            tape.fault = tape.fault or f"it reads a tensor's values, in {function}"
        if function.overloadpacket in _SHAPE_ONLY:  # Or noise would seem to depend on the weights.
            blank = torch.empty_like(args[0])
            options = {"dtype": blank.dtype, "device": blank.device}
            sizes = tuple(blank.shape), blank.stride()
            tape.ops.append(Op(aten.empty_strided.default, sizes, options, self.new_slot(blank)))
            args = (blank, *args[1:])
        if function is aten.lift_fresh.default:
            args = (result.clone(),)
            tape.literals.add(self.slot_of(args[0]))
        args, kwargs = map_aggregate((args, kwargs), self.slot_of)
        results = map_aggregate(result, self.new_slot)
        tape.ops.append(Op(_SUBSTITUTES.get(function, function), args, dict(kwargs), results))
        return result


def _reads_back(function: Any, args: Any) -> bool:
    if function is aten.index.Tensor:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return bool(
        {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*function.tags}
    )


def _identity(value: Any) -> object:
    if isinstance(value, torch.Generator):
        return value._cdata  # type: ignore[attr-defined]
    return value.data_ptr(), value.shape, value.stride(), value.dtype
