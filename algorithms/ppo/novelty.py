"""Random network distillation (Burda et al., 2019)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from blockrl.algorithms.core.updates.objective import Batch, Terms
from blockrl.algorithms.ppo.losses import distillation_errors
from blockrl.algorithms.ppo.policy import layers_of, through

_EMBEDDING = 16
_IMAGE_SIDE = 14
_CLIP = 5.0


class Novelty(nn.Module):
    """A predictor that imitates a fixed random network, and errs where it has seen little."""

    def __init__(self, shape: tuple[int, ...], hidden: int) -> None:
        super().__init__()
        self._block = -(-max(shape[:2]) // _IMAGE_SIDE) if len(shape) > 1 else None
        features = self._flatten(torch.zeros(1, *shape)).shape[1]
        self.fixed = layers_of((features, hidden, hidden, _EMBEDDING)).requires_grad_(False)
        self.predictor = layers_of((features, hidden, hidden, _EMBEDDING))
        self.seen = nn.Buffer(torch.zeros((), dtype=torch.int64))
        self.mean, self.variance = (
            nn.Buffer(torch.zeros(features)),
            nn.Buffer(torch.zeros(features)),
        )

    def observe(self, observations: Tensor) -> Batch:
        """Count the observations in the running mean and variance.

        Returns:
            Their normalised rows, as `obs`, and the fixed network's `embedding` of those.
        """
        features = self._flatten(observations)
        share, mean = len(features) / self.seen.add_(len(features)), features.mean(dim=0)
        shift, variance = mean - self.mean, (features - mean).square_().mean(dim=0)
        self.variance.lerp_(variance + (1 - share) * shift.square(), share)
        self.mean.lerp_(mean, share)
        rows = (features - self.mean).mul_((self.variance + 1e-8).rsqrt()).clamp_(-_CLIP, _CLIP)
        return {"obs": rows, "embedding": through(self.fixed, rows)}

    def forward(self, batch: Batch) -> Batch:
        """Return each row's novelty, as `errors`."""
        predicted = through(self.predictor, batch["obs"])
        return {"errors": distillation_errors(predicted, batch["embedding"])}

    def loss(self, batch: Batch, outputs: Batch) -> tuple[Tensor, Terms]:
        """Return the mean novelty."""
        error = outputs["errors"].mean()
        return error, {"loss/distillation": error}

    def _flatten(self, observations: Tensor) -> Tensor:
        if self._block is None:
            return observations
        pooled = [
            functional.avg_pool2d(images.permute(0, 3, 1, 2).float(), self._block, ceil_mode=True)
            for images in observations.split(512)
        ]
        return torch.cat(pooled).flatten(1)
