"""The passes of ReLU networks, which skip every activation and slope that is 0."""

import torch
from torch import Tensor

from blockrl.algorithms.kernels.library import GROUP, Step, bind, padded

Layers = list[tuple[Tensor, Tensor | None]]
"""Each layer's weight, [networks, outputs, inputs], and any bias, [networks, 1, outputs]."""


class SparsePasses:
    """The steps that take networks of one shape over the same inputs, and back.

    Args:
        layers: Their weights, read anew in each pass.
        inputs: Part of a `matrix`, from its first column. The caller fills it.
        grads: Where `backward` writes the gradients. Only the second half of the rows counts.
        steered: The inputs in whose slopes the first half ends. With None it has no backward pass.

    Attributes:
        outputs: [networks, rows, outputs], after `forward`.
        slopes: Theirs, in the rows that have a backward pass. The caller fills them.
        ends: The `steered` inputs' slopes in each network, after `backward`.
    """

    def __init__(
        self,
        layers: Layers,
        inputs: Tensor,
        grads: Layers | None = None,
        steered: slice | None = None,
    ) -> None:
        (networks, outputs, _), rows = layers[-1][0].shape, len(inputs)
        self._layers, self._half, self._steered = layers, rows // 2, steered
        self.outputs = torch.zeros(networks, rows, outputs)
        self.slopes = torch.zeros(networks, rows if steered else self._half, outputs)
        self.ends = torch.zeros(networks, self._half, inputs[:, steered or slice(0)].shape[1])
        self.forward: list[Step] = []
        self.backward: list[Step] = []
        # One network is done with these before the next begins.
        self._hidden_slopes = [matrix(len(self.slopes[0]), w.shape[1]) for w, _ in layers[:-1]]
        self._zeros = matrix(1, max(max(weight.shape[1:]) for weight, _ in layers))
        seen: list[Tensor] = []
        for network in range(networks):
            if grads or not seen:
                seen = [inputs, *(matrix(rows, weight.shape[1]) for weight, _ in layers[:-1])]
            self._plan_forward(network, seen)
            if grads:
                self._plan_backward(network, seen, grads)

    def _plan_forward(self, network: int, seen: list[Tensor]) -> None:
        steps = self.forward
        for index, (weights, biases) in enumerate(self._layers):
            weight, inputs = weights[network], seen[index]
            bias = self._zeros if biases is None else _packed(biases[network], steps)
            if index + 1 == len(seen):
                steps.append(_dots(inputs, _packed(weight, steps), self.outputs[network], bias))
            else:
                outputs = seen[index + 1]
                steps.append(
                    _product(inputs, _packed(weight.T, steps), outputs, bias, gate=outputs)
                )

    def _plan_backward(self, network: int, seen: list[Tensor], grads: Layers) -> None:
        """A layer's slopes are `slopes`, plus scales·commonᵀ if they have been `split`."""
        steps, half, zeros = self.backward, self._half, self._zeros
        slopes, ones = _packed(self.slopes[network], steps), torch.ones(1, half)
        split: tuple[Tensor, Tensor] | None = None

        def product(a: Tensor, b: Tensor, *start: Tensor) -> Tensor:
            result = matrix(len(a), b.shape[1])
            steps.append(_product(a, b, result, *(start or [zeros])))
            return result

        for index, (grad, bias_grad) in reversed(list(enumerate(grads))):
            weight, own, inputs = (
                self._layers[index][0][network],
                slopes[-half:],
                seen[index][-half:],
            )
            start = (product(split[0][-half:].T, inputs), split[1].T) if split else ()
            steps.append(copying(product(own.T, inputs, *start), grad[network]))
            if bias_grad is not None:
                start = (split[1], product(ones, split[0][-half:])) if split else ()
                steps.append(copying(product(ones, own, *start), bias_grad[network]))
            if not index:
                break
            below, gate = self._hidden_slopes[index - 1], seen[index][-len(slopes) :]
            weight = _packed(weight, steps)
            if index == len(grads) - 1 > 1 and len(weight) == 1:
                split = slopes, matrix(1, below.shape[1])
                operands = gate, gate.stride(0), slopes, slopes.stride(0), weight, split[1], below
                steps.append(bind("split_slopes", *below.shape, *operands))
            else:
                bias, scales = (product(split[1], weight), split[0]) if split else (zeros, None)
                steps.append(_product(slopes, weight, below, bias, scales, gate))
                split = None
            slopes = below
        if self._steered:
            columns = _packed(weight[:, self._steered].T, steps)
            steps.append(_dots(slopes[:half], columns, self.ends[network], zeros))


def matrix(rows: int, width: int) -> Tensor:
    """Return zeros whose rows are an odd number of cache lines apart, so that columns spread."""
    return torch.zeros(rows, padded(width) | GROUP)[:, :width]


def copying(source: Tensor, target: Tensor) -> Step:
    """Return the step that copies any matrix to one whose rows are contiguous."""
    return bind("copy_matrix", *source.shape, source, *source.stride(), target, target.stride(0))


def _packed(source: Tensor, steps: list[Step]) -> Tensor:
    """Return a padded copy, and add the step that renews it."""
    copy = matrix(*source.shape)
    steps.append(copying(source, copy))
    return copy


def _product(
    a: Tensor,
    b: Tensor,
    c: Tensor,
    bias: Tensor,
    scales: Tensor | None = None,
    gate: Tensor | None = None,
) -> Step:
    operands = a, a.stride(0), a.stride(1), b, b.stride(0), c, c.stride(0)
    scale_row = 0 if scales is None else scales.stride(0)
    return bind("sparse_product", *a.shape, b.shape[1], *operands, bias, scales, scale_row, gate)


def _dots(a: Tensor, b: Tensor, c: Tensor, bias: Tensor) -> Step:
    return bind("dot_products", *a.shape, len(b), a, a.stride(0), b, b.stride(0), c, bias)
