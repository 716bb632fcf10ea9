"""Steps of an optimiser and of target networks, with none of torch's checks between them."""

from collections.abc import Iterable

import torch
from torch import Tensor

from blockrl.algorithms.kernels.library import Step, bind


def adam_steps(optimizer: torch.optim.Adam) -> list[Step]:
    """Return what `optimizer.step` does, on its own state, at its present rates and `grad`s."""
    steps = []
    for group in optimizer.param_groups:
        options = [float(value) for value in (group["lr"], *group["betas"], group["eps"])]
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            state = optimizer.state[weight]
            if not state:
                state["step"] = torch.zeros(())
                state["exp_avg"], state["exp_avg_sq"] = (torch.zeros_like(weight) for _ in range(2))
            tensors = weight, weight.grad, state["exp_avg"], state["exp_avg_sq"]
            assert all(each.is_contiguous() and each.shape == weight.shape for each in tensors)
            steps.append(bind("adam", weight.numel(), *tensors, state["step"], *options))
    return steps


def approach_steps(followers: Iterable[Tensor], aims: Iterable[Tensor], share: float) -> list[Step]:
    """Return what moves each follower a share of the way to its aim."""
    return [
        bind("approach", follower.numel(), follower, aim, float(share))
        for follower, aim in zip(followers, aims, strict=True)
    ]
