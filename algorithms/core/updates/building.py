"""The compiler's process: from a pickled `Body` on stdin to the package that the argument names."""

import math
import pickle
import sys
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.optim.adam import adam

from blockrl.algorithms.core.updates.program import Body
from blockrl.algorithms.core.updates.tape import Slot, as_graph

_EXAMPLE_STACK = 7
_OPTIONS = {"compile_threads": 1}


class Step(torch.nn.Module):
    """The body as a function that changes its inputs only at its end. A stack is its `vmap`."""

    def __init__(self, body: Body) -> None:
        super().__init__()
        ops = [replace(op, function=_function(op.function)) for op in body.ops]
        graph = as_graph(ops, [Slot(at) for at in range(len(body.inputs))], body.results)
        self.examples = tuple(
            torch.empty_strided(shape, strides, dtype=dtype, device=device)
            for shape, strides, dtype, device in body.inputs
        )
        pure = torch.func.functionalize(lambda *inputs: graph(*inputs))
        traced = make_fx(pure, {torch.ops.aten.pow.Scalar: _power}, "fake")(*self.examples)
        traced.graph.eliminate_dead_code()
        traced.recompile()
        self._step = torch.vmap(traced.forward) if body.stacked else traced.forward
        if body.stacked:
            self.examples = tuple(x.new_empty((_EXAMPLE_STACK, *x.shape)) for x in self.examples)

    def forward(self, *inputs: Tensor) -> Any:
        """Take the step."""
        return self._step(*inputs)


def build(body: Body, package: str) -> None:
    """Compile the body into that file. One build serves stacks of any size."""
    step, sizes = Step(body), None
    if body.stacked:
        trials = torch.export.Dim("trials", min=1)
        sizes = (tuple({0: trials} for _ in body.inputs),)
    program = torch.export.export(step, step.examples, dynamic_shapes=sizes)
    torch._inductor.aoti_compile_and_package(
        program, package_path=package, inductor_configs=dict(_OPTIONS)
    )


def _function(name: str) -> Callable[..., Any]:
    if name.startswith("aten._fused_adam_"):
        return _adam
    if name == "aten._foreach_add_.Scalar":  # It counts Adam's steps, and has no rule for `vmap`.
        return _add_to_each
    function: Callable[..., Any] = attrgetter(name)(torch.ops)
    return function


def _adam(*tensors: list[Tensor], **options: Any) -> None:
    """Torch's fused Adam is opaque to the compiler, so take its plain one, which reads no value."""
    weights, gradients, means, squares, largest, steps = tensors
    # The step has been counted already, and the plain one counts it too.
    before = [step - 1 for step in steps]
    options |= {"foreach": False, "differentiable": True}
    adam(weights, gradients, means, squares, largest, before, **options)


def _power(base: float, exponent: Tensor) -> Any:
    """The compiler would compute a power, such as Adam's βᵗ, anew for every weight."""
    return (math.log(base) * exponent).exp() if base > 0 else NotImplemented


def _add_to_each(tensors: list[Tensor], number: float) -> None:
    for tensor in tensors:
        tensor.add_(number)


if __name__ == "__main__":
    try:
        build(pickle.load(sys.stdin.buffer), sys.argv[1])
    except Exception as error:
        print(f"{type(error).__name__}: {error}".strip().partition("\n")[0])
        raise
