"""The actor and the critics, on vectors."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

LOG_STD_RANGE = (-20.0, 2.0)


def full_precision(tensor: Tensor) -> torch.autocast:
    """Return a context that suspends mixed precision on a tensor's device."""
    return torch.autocast("cuda" if tensor.is_cuda else "cpu", enabled=False)


def mlp(inputs: int, hidden: Sequence[int], outputs: int) -> nn.Sequential:
    """Return a ReLU network with a linear last layer."""
    layers: list[nn.Module] = []
    for before, after in pairwise((inputs, *hidden, outputs)):
        layers += [nn.Linear(before, after), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1])


class Actor(nn.Module):
    """A Gaussian squashed by tanh, so that actions lie in [−1, 1]."""

    def __init__(
        self,
        latent_size: int,
        hidden: Sequence[int],
        action_size: int,
        relative_goal: bool,
        context_size: int = 0,
    ) -> None:
        super().__init__()
        self.state_size = 2 * latent_size + context_size
        self.layers = mlp(self.state_size, hidden, 2 * action_size)
        self.latent_size = latent_size
        self.relative_goal = relative_goal

    def states(self, latents: Tensor, goals: Tensor, context: Tensor | None = None) -> Tensor:
        """Return what the actor and the critics see: [z, z_g] or [z, z_g − z], and any context."""
        parts = [latents, goals - latents if self.relative_goal else goals]
        return torch.cat(parts if context is None else [*parts, context], dim=-1)

    def forward(self, states: Tensor) -> Tensor:
        """Return the actions at the Gaussian's mean."""
        return torch.tanh(self._gaussian(states)[0])

    def sample(self, states: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return actions and their log densities, given standard normal noise [batch, axes]."""
        mean, log_std = self._gaussian(states)
        log_std = log_std.clamp(*LOG_STD_RANGE)
        raw = torch.addcmul(mean, log_std.exp(), noise)
        # log(1 − tanh² u) = 2·(log 2 − u − softplus(−2u)), which stays finite where tanh is ±1.
        squash = 2 * (raw + functional.softplus(-2 * raw))
        constant = noise.shape[-1] * (0.5 * math.log(2 * math.pi) + 2 * math.log(2))
        return torch.tanh(raw), (squash - log_std - 0.5 * noise.square()).sum(dim=-1) - constant

    def _gaussian(self, states: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = self.layers(states).float().chunk(2, dim=-1)
        return mean, log_std


class TwinCritic(nn.Module):
    """Two Q-networks, each layer of both as one batched product."""

    def __init__(self, input_size: int, hidden: Sequence[int]) -> None:
        super().__init__()
        # The first layer's bias is the weight of an input that is always 1, which saves a pass
        # over the widest activations. Each later layer has a weight, then a bias.
        self.tensors = nn.ParameterList([_twins(hidden[0], input_size + 1, input_size)])
        for before, after in pairwise((*hidden, 1)):
            self.tensors.extend([_twins(after, before, before), _twins(after, 1, before)])

    def forward(self, states: Tensor, actions: Tensor, *, frozen: bool = False) -> Tensor:
        """Return both values, [2, batch]. No gradient is computed for `frozen` weights."""
        first, *rest = (tensor.detach() if frozen else tensor for tensor in self.parameters())
        inputs = torch.cat([states, actions, states.new_ones(len(states), 1)], dim=-1)
        # Features come before the batch: the products with a narrow side are faster that way.
        hidden = torch.bmm(first, inputs.T.expand(2, -1, -1))
        for weight, bias in zip(rest[:-2:2], rest[1:-2:2], strict=True):
            hidden = torch.bmm(weight, hidden.relu_()).add_(bias)
        # Values of nearby actions differ by less than bfloat16 can tell.
        with full_precision(hidden):
            return torch.bmm(rest[-2], hidden.relu_().float()).add_(rest[-1]).squeeze(1)


def _twins(rows: int, columns: int, fan_in: int) -> Tensor:
    return torch.empty(2, rows, columns).uniform_(-(fan_in**-0.5), fan_in**-0.5)
