"""What the losses over discrete actions share."""

import torch
from torch import Tensor


def log_of_taken(log_policy: Tensor, actions: Tensor) -> Tensor:
    """Return log π(a | x), given it for all actions, [batch, actions]."""
    # Under `vmap`, `gather` and `cross_entropy` would tie compiled code to one size of stack.
    taken = actions[:, None] == torch.arange(log_policy.shape[1], device=actions.device)
    return log_policy.where(taken, 0).sum(dim=1)
