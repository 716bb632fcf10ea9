"""An ensemble that predicts the next state."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from blockrl.algorithms.goal.control.planning import Ensemble
from blockrl.algorithms.state_goal.policy import Standardiser
from blockrl.envs.state_goal.layout import StateLayout

POSITION = 3
"""At most so many of a goal's first numbers are taken for the object's position."""


class Scales(nn.Module):
    """What is measured of the stored play, and not trained.

    Attributes:
        change: Each number's usual change in a step.
        offset: A state times this is the way from the effector to the object, or 0 without one.
        contact: How far apart those two are when the object moves.
        lead: How far ahead of the effector it then is: 0 if it is carried, and more if pushed.
    """

    def __init__(self, layout: StateLayout) -> None:
        super().__init__()
        self.change = nn.Buffer(torch.zeros(layout.state_size))
        self.offset = nn.Buffer(torch.zeros(layout.state_size, min(layout.goal_size, POSITION)))
        self.contact = nn.Buffer(torch.ones(()))
        self.lead = nn.Buffer(torch.zeros(()))


class Dynamics(Ensemble):
    """Predicts the change in every number of a state."""

    def __init__(
        self, layout: StateLayout, action_size: int, hidden: Sequence[int], members: int
    ) -> None:
        inputs = layout.state_size + min(layout.goal_size, POSITION) + action_size
        super().__init__((inputs, *hidden, layout.state_size), members)

    def forward(
        self, states: Tensor, actions: Tensor, standardise: Standardiser, scales: Scales
    ) -> Tensor:
        """Return each member's next states, [members, batch, numbers], given its present ones."""
        offsets = 2 * torch.tanh(states @ scales.offset / (1.5 * scales.contact))
        hidden = torch.cat([standardise(states), offsets, actions.expand(self.members, -1, -1)], -1)
        return torch.addcmul(states, self.outputs(hidden), scales.change)
