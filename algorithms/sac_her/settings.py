"""SAC+HER's settings and presets."""

from typing import Any

from pydantic import Field

from blockrl.algorithms.core.settings import Preset, PresetName, Stop
from blockrl.algorithms.goal.settings.shared import Rate, Share
from blockrl.algorithms.state_goal.settings import StateSettings, smoke_preset

_ZOO = {"hidden": (512, 512, 512), "batch_size": 2048, "eval_every": 25}
"""RL Baselines3 Zoo's for FetchPush and FetchPickAndPlace, where they differ from the defaults."""


class SACHERSettings(StateSettings):
    """SAC with hindsight replay, on states. It learns from the environment's own reward."""

    rewarded = True

    future_goals: Share = 0.8
    """The part of a batch whose goal is one achieved later in its episode. 0 is plain SAC."""
    tau: Rate = 0.05
    """How far the target critics move towards the critics in an update."""
    initial_temperature: float = Field(1.0, gt=0)
    """SAC's entropy weight at the start. It is then tuned towards an entropy of −|A|."""

    @classmethod
    def preset(cls, name: PresetName, env: Any) -> Preset:
        """Return the preset's values for this environment."""
        if name == "smoke":
            return smoke_preset(env.horizon)
        if name == "paper":
            return Preset(_ZOO, Stop(env_steps=1_000_000))
        return Preset({"eval_every": 10}, Stop(env_steps=100_000))
