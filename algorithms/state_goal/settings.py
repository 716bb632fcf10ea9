"""The settings that both methods share."""

import math
from typing import Any, ClassVar

from pydantic import Field

from blockrl.algorithms.core.settings import AlgoSettings, Preset, Stop
from blockrl.algorithms.goal.settings.shared import BatchSize, Layers, PositiveCount, Rate, Share

_SMOKE_EPOCHS = 2


class StateSettings(AlgoSettings):
    """Sampling, one network's training, and scoring."""

    kind = "state_goal"
    rewarded: ClassVar[bool] = False
    """Whether it calls the environment's `compute_reward`."""

    warmup_steps: PositiveCount = 1000
    """Steps of random play before the first epoch."""
    warmup_hold: PositiveCount = 1
    """The most steps for which a random action is held. Longer covers more of the workspace."""
    burst_chance: Share = 0.0
    """The chance in each later step that such a random action interrupts the policy."""
    epoch_steps: PositiveCount = 400
    """Environment steps an epoch. An epoch is one iteration."""
    replay_steps: PositiveCount = 1_000_000
    """Steps that the replay buffer holds."""
    updates_per_step: float = Field(1.0, gt=0, le=1000)
    """Gradient steps for each environment step after the warm-up."""
    batch_size: BatchSize = 256
    """Steps an update."""
    hidden: Layers = (256, 256)
    """Each network's hidden layers."""
    lr: Rate = 1e-3
    """Adam's rate."""
    gamma: float = Field(0.95, ge=0, lt=1)
    """The discount."""

    eval_episodes: int = Field(100, ge=1, le=100_000)
    """Episodes behind the final score."""
    eval_every: PositiveCount = 5
    """Epochs between scores in `progress.csv`."""
    progress_episodes: int = Field(16, ge=1, le=100_000)
    """Episodes behind each of those."""

    @property
    def gains_from_gpu(self) -> bool:
        """Whether an update is large enough."""
        return self.batch_size * math.prod(self.hidden[:2]) > 256**3


def smoke_preset(horizon: int, **others: Any) -> Preset:
    """Return the least that shows a method to run."""
    steps = {"warmup_steps": 2 * horizon, "epoch_steps": 2 * horizon, "replay_steps": 8 * horizon}
    sizes = {"updates_per_step": 4 / horizon, "batch_size": 12, "hidden": (16, 16)}
    scores = {"eval_episodes": 2, "eval_every": _SMOKE_EPOCHS, "progress_episodes": 1}
    return Preset(steps | sizes | scores | others, Stop(iterations=_SMOKE_EPOCHS))
