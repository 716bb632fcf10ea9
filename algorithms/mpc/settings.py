"""MPC's settings and presets."""

from typing import Any

from pydantic import Field

from blockrl.algorithms.core.settings import Preset, PresetName, Stop
from blockrl.algorithms.goal.settings.shared import Weight
from blockrl.algorithms.state_goal.settings import StateSettings, smoke_preset

_CPU = {
    **{"warmup_steps": 2400, "warmup_hold": 4, "burst_chance": 0.1, "epoch_steps": 1200},
    **{"replay_steps": 200_000, "updates_per_step": 1.0, "batch_size": 128},
    **{"hidden": (128, 128, 128), "lr": 2e-3, "gamma": 0.9},
}


class MPCSettings(StateSettings):
    """A dynamics model learned from play, and a planner, on states. It reads no reward."""

    members: int = Field(3, ge=1, le=16)
    """Networks in the model. Plans are scored on all, and exploring seeks where they disagree."""
    unroll: int = Field(3, ge=1, le=32)
    """Steps for which the model is trained on its own predictions."""
    plans: int = Field(64, ge=8, le=4096)
    """Action sequences that the planner tries in a round."""
    plan_steps: int = Field(10, ge=2, le=100)
    """The length of each."""
    plan_rounds: int = Field(2, ge=1, le=16)
    """Rounds of the cross-entropy method for each action."""
    approach_weight: Weight = 0.3
    """Of the effector's distance to the object in a plan's cost, where the goal's counts 1."""
    curiosity: Weight = 3.0
    """Of the networks' disagreement about the object's movement, while exploring."""

    @classmethod
    def preset(cls, name: PresetName, env: Any) -> Preset:
        """Return the preset's values for this environment."""
        if name == "smoke":
            return smoke_preset(env.horizon, plans=8, plan_steps=3, plan_rounds=1)
        return Preset(_CPU, Stop(env_steps=30_000 if name == "cpu" else 120_000))
