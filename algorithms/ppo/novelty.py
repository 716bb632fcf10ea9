"""Random network distillation (Burda et al., 2019)."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from blockrl.algorithms.discrete.adam import FlatAdam
from blockrl.algorithms.discrete.perceptrons import (
    Array,
    Perceptrons,
    Shape,
    first_weights,
    with_ones,
)
from blockrl.algorithms.ppo.losses import distillation_errors
from blockrl.algorithms.ppo.settings import PPOSettings

_EMBEDDING = 16
_IMAGE_SIDE = 14
_CLIP = 5.0


class Novelty:
    """A predictor that imitates a fixed random network, and errs where it has seen little."""

    def __init__(self, shape: tuple[int, ...], settings: PPOSettings, device: torch.device) -> None:
        self._block = -(-max(shape[:2]) // _IMAGE_SIDE) if len(shape) > 1 else None
        features = self._flatten(torch.zeros(1, *shape)).shape[1]
        self.shape = Shape(1, (features, settings.hidden, settings.hidden, _EMBEDDING))
        self._fixed_weights = first_weights(self.shape).to(device)
        self._fixed = Perceptrons(self.shape, self._fixed_weights, self._fixed_weights.clone())
        weights = first_weights(self.shape).to(device)
        self.adam = FlatAdam(weights, settings.learning_rate, settings.gradient_clip)
        self._predictor = Perceptrons(self.shape, weights, self.adam.gradient)
        self._seen = 0
        self._mean, self._variance = torch.zeros(2, features, device=device)

    def observe(self, observations: Tensor) -> tuple[Array, Array]:
        """Count the observations in the running mean and variance.

        Returns:
            Their normalised rows, and the fixed network's embedding, [embedding, batch].
        """
        features = self._flatten(observations)
        self._seen += len(features)
        share, mean = len(features) / self._seen, features.mean(dim=0)
        shift, variance = mean - self._mean, (features - mean).square_().mean(dim=0)
        self._variance.lerp_(variance + (1 - share) * shift.square(), share)
        self._mean.lerp_(mean, share)
        normalised = (features - self._mean).mul_((self._variance + 1e-8).rsqrt())
        rows = with_ones(normalised.clamp_(-_CLIP, _CLIP))
        return rows, self._fixed.forward(rows)[0]

    def errors(self, rows: Array, embedding: Array) -> Tensor:
        """Return each row's novelty."""
        return torch.as_tensor(distillation_errors(self._predictor.forward(rows)[0], embedding))

    def state_dict(self) -> dict[str, Any]:
        """Return both networks and the running statistics."""
        return {
            "fixed": self._fixed_weights,
            "predictor": self.adam.state_dict(),
            "seen": self._seen,
            "mean": self._mean,
            "variance": self._variance,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take over a saved state, in place."""
        self._fixed_weights.copy_(state["fixed"])
        self.adam.load_state_dict(state["predictor"])
        self._seen = int(state["seen"])
        self._mean.copy_(state["mean"])
        self._variance.copy_(state["variance"])

    def _flatten(self, observations: Tensor) -> Tensor:
        if self._block is None:
            return observations
        pooled = [
            functional.avg_pool2d(images.permute(0, 3, 1, 2).float(), self._block, ceil_mode=True)
            for images in observations.split(512)
        ]
        return torch.cat(pooled).flatten(1)
