"""Small networks and Adam on flat arrays, with a hand-written backward pass.

An update on 32 rows of a 56×56 network is a few microseconds of arithmetic, so its time goes
to dispatching calls. This code therefore makes few calls, and makes them to numpy on the CPU,
where they are cheapest. On any other device the same lines run on torch.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

Array = Any
"""A numpy array on the CPU, and a tensor elsewhere."""

_BETAS = (0.9, 0.999)
_EPSILON = 1e-8
_FLUSH_EVERY = 128


def as_array(tensor: Tensor) -> Array:
    """Return the tensor's memory in the form that is fastest to compute with."""
    return tensor.detach().numpy() if tensor.is_cpu else tensor.detach()


def library(array: Array) -> Any:
    """Return numpy or torch, whichever the array belongs to."""
    return np if isinstance(array, np.ndarray) else torch


def with_ones(features: Tensor) -> Array:
    """Return [batch, features + 1]: each row with the constant that carries the bias."""
    return as_array(torch.nn.functional.pad(features, (0, 1), value=1.0))


def first_weights(count: int, sizes: Sequence[int]) -> Tensor:
    """Return flat weights for `Perceptrons`, distributed as `torch.nn.Linear` draws them."""
    layers = [
        torch.empty(count * outputs * (inputs + 1)).uniform_(-1, 1) / math.sqrt(inputs)
        for inputs, outputs in pairwise(sizes)
    ]
    return torch.cat(layers)


class Perceptrons:
    """`count` ReLU networks of one shape, run together as batched products.

    Attributes:
        layers: Views of `weights`, each [count, outputs, inputs + 1] with the bias last.
    """

    def __init__(self, count: int, sizes: Sequence[int], weights: Tensor, gradient: Tensor) -> None:
        shapes = [(count, outputs, inputs + 1) for inputs, outputs in pairwise(sizes)]
        self.layers = _views(weights, shapes)
        self._gradients = _views(gradient, shapes)
        self._transposed = [layer[..., :-1].mT for layer in self.layers]
        self._xp = library(self.layers[0])
        # New arrays of this size cost page faults. A batch brings three sizes: its own, the
        # minibatch's and the remainder's.
        self._workspace = lru_cache(maxsize=3)(partial(_workspace, weights, shapes[:-1]))
        self._inputs: Array = None

    def forward(self, inputs: Array) -> Array:
        """Return [count, outputs, batch], given rows from `with_ones`."""
        xp, self._inputs, below = self._xp, inputs, inputs.T
        for layer, hidden in zip(self.layers, self._workspace(len(inputs)), strict=False):
            xp.maximum(xp.matmul(layer, below, out=hidden.scratch), hidden.zeros, out=hidden.units)
            below = hidden.with_ones
        return self.layers[-1] @ below

    def backward(self, slope: Array) -> Array:
        """Write ∂L/∂weights for the last `forward` into `gradient`, given ∂L/∂outputs.

        Returns:
            The slope below the first ReLU, for `input_slope`.
        """
        xp, workspace = self._xp, self._workspace(len(self._inputs))
        for index in range(len(workspace), 0, -1):
            hidden = workspace[index - 1]
            xp.matmul(slope, hidden.with_ones.mT, out=self._gradients[index])
            slope = xp.matmul(self._transposed[index], slope, out=hidden.scratch)
            slope *= hidden.units > hidden.zeros
        xp.matmul(slope, self._inputs, out=self._gradients[0])
        return slope

    def input_slope(self, slope: Array) -> Array:
        """Return ∂L/∂features, [batch, features], given what `backward` returned."""
        return (self._transposed[0] @ slope).sum(0).T


class FlatAdam:
    """Adam (Kingma and Ba, 2015) on one flat tensor, after clipping the gradient's norm."""

    def __init__(self, weights: Tensor, learning_rate: float, max_norm: float) -> None:
        self.weights = weights
        self.gradient = torch.zeros_like(weights)
        self._moments = weights.new_zeros(2, len(weights))
        self._arrays = [as_array(part) for part in (weights, self.gradient, *self._moments)]
        self._max_norm = as_array(weights.new_tensor(max_norm))
        self._learning_rate = learning_rate
        self._steps = 0

    def step(self) -> None:
        """Move `weights` against `gradient`, which this overwrites."""
        weights, gradient, mean, square = self._arrays
        xp, (first, second) = library(weights), _BETAS
        self._steps += 1
        gradient *= self._max_norm / xp.maximum(xp.sqrt(gradient @ gradient), self._max_norm)
        # The moments are kept as plain discounted sums, and scaled once, below.
        mean *= first
        mean += gradient
        gradient *= gradient
        square *= second
        square += gradient
        mean_scale = (1 - first) / (1 - first**self._steps)
        root_scale = math.sqrt((1 - second) / (1 - second**self._steps))
        change = xp.sqrt(square, out=gradient)
        change += _EPSILON / root_scale
        xp.divide(mean, change, out=change)
        change *= self._learning_rate * mean_scale / root_scale
        weights -= change
        if self._steps % _FLUSH_EVERY == 0:
            # A dead unit's moments decay into subnormal numbers, which are many times slower.
            self._moments.mul_(self._moments.abs() > 1e-30)

    def state_dict(self) -> dict[str, Any]:
        """Return the weights and the moments."""
        return {"weights": self.weights, "moments": self._moments, "steps": self._steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take over a saved state, in place."""
        self.weights.copy_(state["weights"])
        self._moments.copy_(state["moments"])
        self._steps = int(state["steps"])


def _views(flat: Tensor, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    parts = flat.split([math.prod(shape) for shape in shapes])
    return [as_array(part.view(shape)) for part, shape in zip(parts, shapes, strict=True)]


class _Hidden(NamedTuple):
    """One hidden layer's arrays, each [count, units, batch]."""

    with_ones: Array
    """The activations, with one more unit that is always 1."""
    units: Array
    scratch: Array
    zeros: Array
    """numpy compares with an array twice as fast as with a number."""


def _workspace(like: Tensor, shapes: Sequence[tuple[int, ...]], batch: int) -> list[_Hidden]:
    workspace = []
    for count, units, _ in shapes:
        activations = as_array(like.new_ones(count, units + 1, batch))
        scratch, zeros = as_array(like.new_zeros(2, count, units, batch))
        workspace.append(_Hidden(activations, activations[:, :-1], scratch, zeros))
    return workspace
