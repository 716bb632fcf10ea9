"""PPO's actor."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from blockrl.algorithms.discrete.convolutions import convolutional_trunk
from blockrl.algorithms.discrete.policy import DiscretePolicy, Memory

_CLIP = 5.0


class PPOPolicy(DiscretePolicy):
    """Two ReLU layers, on top of a convolutional trunk for images. It remembers nothing.

    Its scores are logits. Training samples from them; `act` takes the largest.
    """

    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__(description)
        shape, hidden = self.preprocessor.shape, description["hidden"]
        self.trunk: nn.Sequential | None
        self.trunk, features = convolutional_trunk(*shape) if len(shape) > 1 else (None, shape[0])
        self.sizes = (features, hidden, hidden, self.actions)
        self.layers = layers_of(self.sizes)
        self.standardises = description.get("standardise", False)
        if self.standardises:  # Until a gain is set it sees nothing, and so plays at random.
            self.mean, self.gain = nn.Buffer(torch.zeros(shape)), nn.Buffer(torch.zeros(shape))

    def features(self, observations: Tensor) -> Tensor:
        """Return what the first layer sees, [batch, sizes[0]]."""
        if self.standardises:
            observations = ((observations - self.mean) * self.gain).clamp(-_CLIP, _CLIP)
        if self.trunk is None:
            return observations
        images = observations.permute(0, 3, 1, 2).float()
        in_bytes = self.preprocessor.spec.dtype == "uint8"
        features: Tensor = self.trunk(images / 127.5 - 1 if in_bytes else images)
        return features

    def forward(self, observations: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        """Return the logits."""
        return through(self.layers, self.features(observations)), {}


def layers_of(sizes: Sequence[int]) -> nn.ModuleList:
    """Return linear layers from each size to the next."""
    return nn.ModuleList(map(nn.Linear, sizes, sizes[1:]))


def through(layers: nn.ModuleList, inputs: Tensor) -> Tensor:
    """Return the output of layers that have a ReLU between them."""
    first, *rest = layers
    outputs: Tensor = first(inputs)
    for layer in rest:
        outputs = layer(outputs.relu_())
    return outputs
