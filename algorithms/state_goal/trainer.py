"""A learner with a replay buffer of vectors."""

from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor

from blockrl.algorithms.core.cost import Footprint
from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.core.settings import Stop
from blockrl.algorithms.core.trainer import Trainer
from blockrl.algorithms.goal.replay.buffer import EpisodeBuffer, Layout
from blockrl.algorithms.state_goal.policy import StatePolicy
from blockrl.algorithms.state_goal.settings import StateSettings
from blockrl.envs.goal.contract import GoalTaskSpec

S = TypeVar("S", bound=StateSettings)


class StateTrainer(Trainer[S, GoalTaskSpec]):
    """Its buffer's `frames` are the `vectors` of the collector's batches, `width` numbers each."""

    policy: StatePolicy

    def __init__(
        self, settings: S, task_spec: GoalTaskSpec, device: torch.device, width: int
    ) -> None:
        super().__init__(settings, task_spec, device)
        layout = Layout(1, task_spec.horizon, max(settings.replay_steps, task_spec.horizon))
        actions = len(task_spec.action_low)
        self.buffer = EpisodeBuffer(layout, actions, device, (width,), torch.float32)

    def store(self, *lists: Sequence[Arrays]) -> None:
        """Add batches of episodes, and standardise by all that is in replay."""
        for batch in (batch for listed in lists for batch in listed):
            episodes = zip(batch["vectors"], batch["actions"], batch["lengths"], strict=True)
            for vectors, actions, length in episodes:
                frames, actions = vectors[None, : length + 1], actions[None, :length]
                self.buffer.add(0, {"frames": frames, "goals": frames[:, -1], "actions": actions})
        self.buffer.index()
        self.policy.standardise.fit(self.states(self.buffer.steps))

    def states(self, slots: Tensor) -> Tensor:
        """Return the states in these slots."""
        return self.buffer.frames[slots, : self.policy.layout.state_size]

    def fit(self, updates: int) -> Metrics:
        """Take so many gradient steps, and return the means of the loss's terms."""
        raise NotImplementedError

    def footprint(self, stop: Stop) -> Footprint:
        """Return what a whole run needs."""
        rest, whole = super().footprint(stop).checkpoint, self.buffer.frames.nbytes
        filled = int(whole * min(1, (stop.env_steps or whole) / self.settings.replay_steps))
        return Footprint(rest + 3 * filled, rest + whole + 2 * filled, rest + filled)
