"""The classifier that TASID fits, and a bank that holds one for every step."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from blockrl.algorithms.discrete.convolutions import convolutional_trunk

_LEAK = 0.01
# Keeps an entry that has seldom changed from swamping the rest when it does.
_LARGEST_INPUT = 10.0


class Rescale(nn.Module):
    """The first layer: x·weight + bias, entry by entry. It is set from data, not trained."""

    weight: Tensor
    bias: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("weight", torch.ones(shape))
        self.register_buffer("bias", torch.zeros(shape))

    def forward(self, inputs: Tensor) -> Tensor:
        """Return floats."""
        return _rescale(inputs, self.weight, self.bias)


class _ChannelsFirst(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.permute(0, 3, 1, 2)


def classifier(
    shape: tuple[int, ...], outputs: int, *, hidden: int, convolutions: bool
) -> nn.Sequential:
    """Return one of the paper's two networks: the CNN, which needs images, or the MLP."""
    if convolutions and len(shape) == 3:
        trunk, width = convolutional_trunk(*shape)
        return nn.Sequential(Rescale(shape), _ChannelsFirst(), *trunk, nn.Linear(width, outputs))
    return nn.Sequential(
        Rescale(shape),
        nn.Flatten(),
        nn.Linear(math.prod(shape), hidden),
        nn.LeakyReLU(_LEAK),
        nn.Linear(hidden, hidden),
        nn.LeakyReLU(_LEAK),
        nn.Linear(hidden, outputs),
    )


class Bank(nn.Module):
    """Many networks of one shape, with their weights stacked so that a tensor can pick one."""

    def __init__(self, network: nn.Sequential, count: int) -> None:
        super().__init__()
        # In a tuple, the layers give their shapes and stay out of the state.
        self._layers = tuple(network)
        for name, value in network.state_dict().items():
            self.register_buffer(_buffer_name(name), value.expand(count, *value.shape).clone())

    def store(self, index: int, network: nn.Sequential) -> None:
        """Copy a network's weights into the bank."""
        for name, value in network.state_dict().items():
            self.get_buffer(_buffer_name(name))[index] = value

    def fetch(self, index: int, network: nn.Sequential) -> None:
        """Copy weights from the bank into a network."""
        for name, value in network.state_dict().items():
            value.copy_(self.get_buffer(_buffer_name(name))[index])

    def forward(self, inputs: Tensor, indices: Tensor) -> Tensor:
        """Pass each row of `inputs` through the network that its index names."""
        if is_traced():
            return self._run(inputs, indices)
        if bool((indices == indices[0]).all()):
            return self._run(inputs, int(indices[0]))
        groups = [torch.nonzero(indices == index)[:, 0] for index in indices.unique()]
        outputs = [self._run(inputs[rows], int(indices[rows[0]])) for rows in groups]
        return torch.cat(outputs)[torch.cat(groups).argsort()]

    def _run(self, values: Tensor, index: int | Tensor) -> Tensor:
        """Use one network for all rows, or gather weights for each, which needs no branches."""
        for place, layer in enumerate(self._layers):
            if isinstance(layer, Rescale | nn.Linear | nn.Conv2d):
                weight = getattr(self, _buffer_name(f"{place}.weight"))[index]
                bias = getattr(self, _buffer_name(f"{place}.bias"))[index]
                apply = _apply if isinstance(index, int) else _apply_by_row
                values = apply(layer, values, weight, bias)
            else:
                values = layer(values)
        return values


def is_traced() -> bool:
    """Return whether a graph is being recorded, in which no branch may depend on a value."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def _buffer_name(name: str) -> str:
    return f"layer_{name.replace('.', '_')}"


def _rescale(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.addcmul(bias, inputs.float(), weight).clamp_(-_LARGEST_INPUT, _LARGEST_INPUT)


def _apply(layer: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if isinstance(layer, Rescale):
        return _rescale(inputs, weight, bias)
    if isinstance(layer, nn.Linear):
        return functional.linear(inputs, weight, bias)
    return functional.conv2d(inputs, weight, bias, layer.stride)


def _apply_by_row(layer: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if isinstance(layer, Rescale):
        return _rescale(inputs, weight, bias)
    if isinstance(layer, nn.Linear):
        return (weight @ inputs[:, :, None])[:, :, 0] + bias
    patches = functional.unfold(inputs, layer.kernel_size, stride=layer.stride)
    rows = (inputs.shape[2] - layer.kernel_size[0]) // layer.stride[0] + 1
    return (weight.flatten(2) @ patches + bias[:, :, None]).unflatten(2, (rows, -1))
