"""One gradient loss, and the stages of a step on it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.optim import Optimizer

Batch = dict[str, Tensor]
"""Tensors by name: what a loss is computed on, or what the networks make of that."""
Terms = dict[str, Tensor]
"""Scalars by their column in `progress.csv`."""
Gradients = dict[Tensor, Tensor]
"""By the weights that they are of."""

POLICY = "default_policy"
"""The name of the loss that trains what acts. It is RLlib's for a lone module."""


@dataclass(frozen=True)
class Objective:
    """A loss in the parts that RLlib knows: a batch, `forward_train`, and the loss of the two."""

    optimizer: Optimizer
    forward: Callable[[Batch], Batch]
    loss: Callable[[Batch, Batch], tuple[Tensor, Terms]]
    """Is given the batch and what `forward` returned."""
    draw: Callable[[], Batch] = dict
    """Returns a batch, or what a given one lacks."""
    after: Callable[[], None] = lambda: None
    """Follows each step, as the update of a target network does."""
    clip: float | None = None
    """The largest norm of a gradient."""
    dtype: torch.dtype = torch.float32
    """Of the products."""
    planned: int = 0
    """Steps that the run is known to take on such losses, if each has a new optimiser."""
    compilable: bool = True
    gains: bool = True
    """Whether compiling makes it faster on a CPU. If not, `compile: auto` leaves it eager."""

    @classmethod
    def of(
        cls, optimizer: Optimizer, loss: Callable[[], tuple[Tensor, Terms]], **others: Any
    ) -> Self:
        """Return the objective of one function that draws a batch, and returns a loss and terms."""

        def forward(_: Batch) -> Batch:
            total, terms = loss()
            return {"loss": total, **terms}

        def split(_: Batch, outputs: Batch) -> tuple[Tensor, Terms]:
            return outputs["loss"], {name: outputs[name] for name in outputs if name != "loss"}

        return cls(optimizer, forward, split, **others)


class Stages:
    """A gradient step, stage by stage. Under RLlib, each stage goes through the `Learner`."""

    hosts: tuple[object, ...] = ()
    """Further objects whose attributes a step may read."""

    def begin(self, objective: Objective) -> list[Optimizer]:
        """Get ready for steps on a loss, and return the optimisers that will take them."""
        return [objective.optimizer]

    def loss(self, objective: Objective, batch: Batch) -> tuple[Tensor, Terms]:
        """Return the loss and its terms."""
        return objective.loss(batch, objective.forward(batch))

    def gradients(self, objective: Objective, loss: Tensor) -> Gradients:
        """Return the gradients."""
        return gradients_of(loss, weights_of(objective.optimizer))

    def apply(self, objective: Objective, gradients: Gradients) -> None:
        """Take the step."""
        descend([objective.optimizer], clipped(gradients, objective.clip))


def weights_of(*optimizers: Optimizer) -> list[Tensor]:
    """Return all that they train."""
    return [w for each in optimizers for group in each.param_groups for w in group["params"]]


def gradients_of(loss: Tensor, weights: list[Tensor]) -> Gradients:
    """Return the gradients of those weights that the loss depends on."""
    weights = [weight for weight in weights if weight.requires_grad]
    found = zip(weights, torch.autograd.grad(loss, weights, allow_unused=True), strict=True)
    return {weight: gradient for weight, gradient in found if gradient is not None}


def clipped(gradients: Gradients, most: float | None) -> Gradients:
    """Return gradients whose joint norm is at most `most`."""
    if most is None:
        return gradients
    norm = torch.nn.utils.get_total_norm(gradients.values(), foreach=False)
    scale = (most / (norm + 1e-6)).clamp(max=1)
    return {weight: scale * gradient for weight, gradient in gradients.items()}


def descend(optimizers: list[Optimizer], gradients: Gradients) -> None:
    """Step the optimisers."""
    for weight in weights_of(*optimizers):
        gradient = gradients.get(weight)
        if gradient is not None and gradient.stride() != weight.stride():
            # A fused optimiser walks both in the order of their memory.
            gradient = torch.empty_like(weight).copy_(gradient)
        weight.grad = gradient
    for optimizer in optimizers:
        optimizer.step()
