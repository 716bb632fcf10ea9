"""The actor and the critic, with all their weights in one tensor."""

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from blockrl.algorithms.discrete.adam import FlatAdam
from blockrl.algorithms.discrete.perceptrons import (
    Array,
    Perceptrons,
    Shape,
    as_array,
    first_weights,
    share_weights,
    with_ones,
)
from blockrl.algorithms.ppo.policy import PPOPolicy
from blockrl.algorithms.ppo.settings import PPOSettings

_IMAGES_AT_ONCE = 512


class ActorCritic:
    """Two separate networks, run as one. The policy's parameters become views of the actor's.

    Outputs are [2, actions, batch]: the logits, and V(x) in the first row of the second. The
    critic's other rows only pad it to the actor's shape.
    """

    def __init__(self, policy: PPOPolicy, settings: PPOSettings, device: torch.device) -> None:
        self.policy = policy.to(device)
        self._trunk = [] if policy.trunk is None else list(policy.trunk.parameters())
        self.shape = Shape(2, policy.sizes)
        parts = [first_weights(self.shape).to(device)]
        if self._trunk:
            parts.append(parameters_to_vector(self._trunk).detach())
        self.adam = FlatAdam(torch.cat(parts), settings.learning_rate, settings.gradient_clip)

        weights, gradient, cut = self.adam.weights, self.adam.gradient, len(parts[0])
        self._heads = Perceptrons(self.shape, weights[:cut], gradient[:cut])
        self._trunk_gradient = gradient[cut:]
        vector_to_parameters(weights[cut:], self._trunk)
        share_weights(list(policy.layers), self._heads.layers)

    def rows(self, observations: Tensor) -> Array:
        """Return observations in the form that `predict` takes."""
        return with_ones(self.policy.features(observations))

    def predict(self, rows: Array) -> Tensor:
        """Return the outputs for any number of rows, with no gradient to follow."""
        return torch.as_tensor(self._heads.forward(rows))


class ImageActorCritic(ActorCritic):
    """The two networks share the policy's convolutional trunk, which autograd differentiates."""

    def rows(self, observations: Tensor) -> Array:
        """Return the images as they are, so that bytes stay bytes."""
        return as_array(observations)

    @torch.no_grad()
    def predict(self, rows: Array) -> Tensor:
        """Return the outputs for any number of rows, with no gradient to follow."""
        chunks = torch.as_tensor(rows).split(_IMAGES_AT_ONCE)
        return super().predict(with_ones(torch.cat([self.policy.features(c) for c in chunks])))

    def forward(self, rows: Array) -> Array:
        """Return the outputs for a minibatch."""
        self._features = self.policy.features(torch.as_tensor(rows))
        return self._heads.forward(with_ones(self._features))

    def backward(self, slope: Array) -> None:
        """Fill `adam.gradient`, given ∂L/∂outputs for the last `forward`."""
        below = torch.as_tensor(self._heads.input_slope(self._heads.backward(slope)))
        gradients = torch.autograd.grad(self._features, self._trunk, below)
        torch.cat([gradient.reshape(-1) for gradient in gradients], out=self._trunk_gradient)
