"""Updates in stages that each have one learning rate, since a recorded update cannot change it."""

from collections.abc import Callable

import torch

from blockrl.algorithms.core.method import Metrics


def in_stages(
    optimizer: torch.optim.Optimizer,
    updates: int,
    stage: int,
    rate: Callable[[float], float],
    fit: Callable[[int], Metrics],
) -> Metrics:
    """Return the means of the loss's terms over all stages.

    Args:
        optimizer: Whose rate is set.
        updates: In all.
        stage: Updates in each.
        rate: Is given the share of the updates that are done in a stage's middle.
        fit: Takes so many.
    """
    totals = Metrics()
    for done in range(0, updates, stage):
        count = min(stage, updates - done)
        optimizer.param_groups[0]["lr"] = rate((done + count / 2) / updates)
        for name, value in fit(count).items():
            totals[name] = totals.get(name, 0.0) + value * count / updates
    return totals
