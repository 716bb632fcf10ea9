"""Small networks on flat arrays, with a hand-written backward pass.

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
from torch import Tensor, nn

Array = Any
"""A numpy array on the CPU, and a tensor elsewhere."""


class Shape(NamedTuple):
    """Of some networks that run together."""

    networks: int
    sizes: tuple[int, ...]
    leak: float = 0.0
    """Their ReLUs' slope below 0."""


def as_array(tensor: Tensor) -> Array:
    """Return the tensor's memory in the form that is fastest to compute with."""
    return tensor.detach().numpy() if tensor.is_cpu else tensor.detach()


def library(array: Array) -> Any:
    """Return numpy or torch, whichever the array belongs to."""
    return np if isinstance(array, np.ndarray) else torch


def with_ones(features: Tensor) -> Array:
    """Return [batch, features + 1]: each row with the constant that carries the bias."""
    return as_array(torch.nn.functional.pad(features, (0, 1), value=1.0))


def first_weights(shape: Shape) -> Tensor:
    """Return flat weights for `Perceptrons`, distributed as `torch.nn.Linear` draws them."""
    layers = [
        torch.empty(shape.networks * outputs * (inputs + 1)).uniform_(-1, 1) / math.sqrt(inputs)
        for inputs, outputs in pairwise(shape.sizes)
    ]
    return torch.cat(layers)


def share_weights(linears: Sequence[nn.Module], layers: Sequence[Array]) -> None:
    """Make the parameters of torch's layers views of the first network's `Perceptrons.layers`."""
    for linear, layer in zip(linears, layers, strict=True):
        first = torch.as_tensor(layer)[0]
        linear.weight.data, linear.bias.data = first[:, :-1], first[:, -1]


class Perceptrons:
    """ReLU networks of one shape, run together as batched products.

    Where `weights` has a row a trial, every array here has that axis first.

    Attributes:
        layers: Views of `weights`, each [networks, outputs, inputs + 1] with the bias last.
    """

    def __init__(self, shape: Shape, weights: Tensor, gradient: Tensor) -> None:
        shapes = [(shape.networks, after, before + 1) for before, after in pairwise(shape.sizes)]
        self._leak = shape.leak
        self.layers = _views(weights, shapes)
        self._gradients = _views(gradient, shapes)
        self._transposed = [layer[..., :-1].mT for layer in self.layers]
        self._xp = library(self.layers[0])
        # New arrays of this size cost page faults. A batch brings three sizes: its own, the
        # minibatch's and the remainder's.
        self._workspace = lru_cache(maxsize=3)(partial(_workspace, weights, shape))
        self._inputs: Array = None

    def forward(self, inputs: Array) -> Array:
        """Return [networks, outputs, batch], given rows from `with_ones`."""
        xp, self._inputs, below = self._xp, inputs, inputs.mT
        for layer, hidden in zip(self.layers, self._workspace(inputs.shape[-2]), strict=False):
            sums = xp.matmul(layer, below, out=hidden.scratch)
            xp.maximum(sums, self._leak * sums if self._leak else hidden.zeros, out=hidden.units)
            below = hidden.with_ones
        return self.layers[-1] @ below

    def backward(self, slope: Array) -> Array:
        """Write ∂L/∂weights for the last `forward` into `gradient`, given ∂L/∂outputs.

        Returns:
            The slope below the first ReLU, for `input_slope`.
        """
        xp, workspace = self._xp, self._workspace(self._inputs.shape[-2])
        for index in range(len(workspace), 0, -1):
            hidden = workspace[index - 1]
            xp.matmul(slope, hidden.with_ones.mT, out=self._gradients[index])
            slope = xp.matmul(self._transposed[index], slope, out=hidden.scratch)
            active = hidden.units > hidden.zeros
            slope *= xp.maximum(active, hidden.leaks) if self._leak else active
        xp.matmul(slope, self._inputs, out=self._gradients[0])
        return slope

    def input_slope(self, slope: Array) -> Array:
        """Return ∂L/∂features, [batch, features], given what `backward` returned."""
        return (self._transposed[0] @ slope).sum(0).T


def _views(flat: Tensor, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    parts = flat.split([math.prod(shape) for shape in shapes], dim=-1)
    return [as_array(part.unflatten(-1, shape)) for part, shape in zip(parts, shapes, strict=True)]


class _Hidden(NamedTuple):
    """One hidden layer's arrays, each [networks, units, batch]."""

    with_ones: Array
    """The activations, with one more unit that is always 1."""
    units: Array
    scratch: Array
    zeros: Array
    """numpy compares with an array twice as fast as with a number."""
    leaks: Array


def _workspace(like: Tensor, shape: Shape, batch: int) -> list[_Hidden]:
    workspace, networks = [], (*like.shape[:-1], shape.networks)
    for units in shape.sizes[1:-1]:
        activations = as_array(like.new_ones(*networks, units + 1, batch))
        scratch, zeros = as_array(like.new_zeros(2, *networks, units, batch))
        leaks = zeros + shape.leak if shape.leak else None
        workspace.append(_Hidden(activations, activations[..., :-1, :], scratch, zeros, leaks))
    return workspace
