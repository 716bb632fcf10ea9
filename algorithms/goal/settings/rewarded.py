"""The settings that DBC and MISA share."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from blockrl.algorithms.core.settings import Preset, PresetName
from blockrl.algorithms.goal.settings.presets import goal_preset
from blockrl.algorithms.goal.settings.shared import GoalSettings, Width
from blockrl.envs.common.settings import EnvSettings

_PAPER = {
    "replay_frames": 50_000,
    "latent_size": 50,
    "hidden": (1024, 1024),
    "sac_updates": 900,
    "sac_batch": 128,
    "tau": 0.01,
    "initial_temperature": 0.1,
}
_CPU = {
    "latent_size": 16,
    "channels": 8,
    "model_width": 128,
    "sac_batch": 30,
    "initial_temperature": 0.01,
}
_SMOKE = {"latent_size": 4, "channels": 2, "model_width": 8}


class RewardedSettings(GoalSettings):
    """A method that learns its encoder with SAC, from the true distance."""

    latent_size: Width = 50
    """The length of a frame's code."""
    channels: int = Field(32, ge=1, le=256)
    """Channels in each of the encoder's four convolutions."""
    model_width: Width = 512
    """The hidden layer of the dynamics and of the other heads."""


def rewarded_preset(
    name: PresetName, env: EnvSettings, paper: Mapping[str, Any], cpu: Mapping[str, Any]
) -> Preset:
    """Return a preset, given a method's own values."""
    return goal_preset(
        name, env, {"smoke": _SMOKE, "cpu": {**_CPU, **cpu}, "paper": {**_PAPER, **paper}}
    )
