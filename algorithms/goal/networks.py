"""The actor and the critics, on vectors."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

_LOG_STD_RANGE = (-20.0, 2.0)


def mlp(inputs: int, hidden: Sequence[int], outputs: int) -> nn.Sequential:
    """Return a ReLU network with a linear last layer."""
    layers: list[nn.Module] = []
    for before, after in pairwise((inputs, *hidden, outputs)):
        layers += [nn.Linear(before, after), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1])


class Actor(nn.Module):
    """A Gaussian squashed by tanh, so that actions lie in [−1, 1]."""

    def __init__(self, state_size: int, hidden: Sequence[int], action_size: int) -> None:
        super().__init__()
        self.layers = mlp(state_size, hidden, 2 * action_size)

    def forward(self, states: Tensor) -> Tensor:
        """Return the actions at the Gaussian's mean."""
        return torch.tanh(self.layers(states).chunk(2, dim=-1)[0])

    def sample(self, states: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return actions and their log densities, given standard normal noise [batch, axes]."""
        mean, log_std = self.layers(states).float().chunk(2, dim=-1)
        log_std = log_std.clamp(*_LOG_STD_RANGE)
        raw = torch.addcmul(mean, log_std.exp(), noise)
        # log(1 − tanh² u) = 2·(log 2 − u − softplus(−2u)), which stays finite where tanh is ±1.
        squash = 2 * (raw + functional.softplus(-2 * raw))
        constant = noise.shape[-1] * (0.5 * math.log(2 * math.pi) + 2 * math.log(2))
        return torch.tanh(raw), (squash - log_std - 0.5 * noise.square()).sum(dim=-1) - constant


class TwinCritic(nn.Module):
    """Two Q-networks, each layer of both as one batched product."""

    def __init__(self, input_size: int, hidden: Sequence[int]) -> None:
        super().__init__()
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for before, after in pairwise((input_size, *hidden, 1)):
            bound = before**-0.5
            self.weights.append(torch.empty(2, after, before).uniform_(-bound, bound))
            self.biases.append(torch.empty(2, after, 1).uniform_(-bound, bound))

    def forward(self, states: Tensor, actions: Tensor, *, frozen: bool = False) -> Tensor:
        """Return both values, [2, batch]. No gradient is computed for `frozen` weights."""
        # Features come before the batch: the products with a narrow side are faster that way.
        hidden = torch.cat([states, actions], dim=-1).T.expand(2, -1, -1)
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if frozen:
                weight, bias = weight.detach(), bias.detach()
            hidden = torch.bmm(weight, hidden.relu_() if depth else hidden).add_(bias)
        return hidden.squeeze(1).float()
