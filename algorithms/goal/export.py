"""A goal policy's `act` as one torch function, from the environment's own arrays to its actions."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from blockrl.algorithms.core.policy import Graph
from blockrl.envs.goal.layout import Entry
from blockrl.envs.goal.scaling import image_axes, image_sides, inner_bounds, resize_matrix

LOST = "lost"
"""What a step may return beside its memory: true where it held still, as it could not see."""


def graph_of(policy: Any) -> Graph:
    """Return a `GoalPolicy`'s graph. A policy with a memory takes it, and returns the next."""
    layout = policy.layout
    inputs = {
        entry.name: torch.from_numpy(np.zeros((2, *entry.shape), entry.dtype))
        for entry in (*layout.images, *layout.proprio)
    }
    memory = policy.blank_memory(2)
    outputs = ("action", *[LOST] * policy.can_be_lost, *(f"next_{key}" for key in memory))
    return Graph(_Deployed(policy), inputs | memory, outputs)


class Bounds(nn.Module):
    """`scale_actions`, to the bounds in a policy's description."""

    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__()
        bounds = inner_bounds(description["action_low"], description["action_high"])
        self.low, self.high = (nn.Buffer(torch.tensor(bound)) for bound in bounds)

    def forward(self, actions: Tensor) -> Tensor:
        """Map actions from [−1, 1]."""
        scaled: Tensor = (self.high + self.low) / 2 + (self.high - self.low) / 2 * actions
        return scaled.clamp(self.low, self.high)


class _Reader(nn.Module):
    """`as_rgb` and `resize`, for a batch."""

    def __init__(self, image: Entry, size: int) -> None:
        super().__init__()
        self.image = image
        height, width = image_sides(image.shape)
        self.resizes = (height, width) != (size, size)
        self.rows = nn.Buffer(torch.tensor(resize_matrix(height, size)))
        self.columns = nn.Buffer(torch.tensor(resize_matrix(width, size)))

    def forward(self, images: Tensor) -> Tensor:
        planes = images.float()
        if len(self.image.shape) == 2:
            planes = planes[:, None]
        elif image_axes(self.image.shape) == (0, 1):
            planes = planes.permute(0, 3, 1, 2)
        planes = planes[:, :3]
        if self.image.dtype != "uint8":
            planes = (planes * (255 / self.image.white) + 0.5).floor().clamp(0, 255)
        if self.resizes:
            planes = (self.rows @ planes @ self.columns.T + 0.501).floor()
        return planes.expand(-1, 3, -1, -1).permute(0, 2, 3, 1)


class _Deployed(nn.Module):
    def __init__(self, policy: Any) -> None:
        super().__init__()
        self.policy = policy
        layout = policy.layout
        self.readers = nn.ModuleList(_Reader(image, layout.size) for image in layout.images)
        self.bounds = Bounds(policy.description)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        policy, layout, given = self.policy, self.policy.layout, iter(inputs)
        images = iter([read(next(given)) for read in self.readers])
        views = [next(images) for _ in layout.cameras]
        goals = [
            next(images) if camera.goal else torch.zeros_like(view)
            for camera, view in zip(layout.cameras, views, strict=True)
        ]
        targets = policy.encode_goals(torch.cat(goals, dim=1))
        vectors = [next(given).reshape(targets.shape[0], -1) for _ in layout.proprio]
        proprio = torch.cat(vectors, dim=1) if vectors else targets[:, :0]
        memory = dict(zip(policy.blank_memory(1), given, strict=True))
        actions, _, later = policy.step(torch.cat(views, dim=1), proprio, targets, memory)
        scaled: Tensor = self.bounds(actions)
        if at := layout.positions:
            scaled = (proprio[:, at.columns] + scaled).clamp(*map(torch.tensor, (at.low, at.high)))
        return (scaled, *(later[key] for key in (LOST, *memory) if key in later))
