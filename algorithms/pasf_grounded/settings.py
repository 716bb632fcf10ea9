"""Grounded PA-SF's settings and presets."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from blockrl.algorithms.core.settings import Preset, PresetName, Stop
from blockrl.algorithms.goal.settings.hindsight import HindsightSettings
from blockrl.algorithms.goal.settings.presets import goal_preset
from blockrl.algorithms.goal.settings.shared import BatchSize, Count, PositiveCount, Rate, Share
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.settings import EnvSettings
from blockrl.envs.datasets.settings import DataSettings
from blockrl.envs.tasks.sawyer.settings import ReachSettings

_LEARNING = {
    "warmup_hold": 3,
    "aligned_share": 1 / 3,
    "skew_power": -0.7,
    "resampled_goals": 0.4,
    "future_goals": 0.5,
    "lr": 8e-3,
    "hand_gain": 2.0,
    "hidden": (128, 128),
    "relative_goal": True,
    "sac_updates": 1500,
    "sac_batch": 256,
    "sac_lr": 2e-3,
    "gamma": 0.95,
    "tau": 0.02,
    "initial_temperature": 0.05,
    "precision": "auto",
}
LOGGED_EPOCHS = 12
_LOGGED = {
    "warmup_steps": 20_000,
    "epoch_steps": 20_000,
    "aligned_frames": 40_000,
    "replay_frames": 40_000,
}
_SMOKE = {
    "aligned_share": 1 / 3,
    "aligned_length": 16,
    "aligned_frames": 64,
    "channels": 4,
    "pairs": 4,
    "hand_updates": 2,
    "grounding_updates": 2,
    "encoder_updates": 2,
    "metric": "sums",
}


class PASFGroundedSettings(HindsightSettings):
    """PA-SF grounded: reach goal images on latents that measure the hand and the objects."""

    name: str = "pasf-grounded"
    """The method."""
    data: DataSettings | None = None
    """Recorded episodes to learn from. This is the spec's `data` section: set data.path."""
    pasted: Share = 0.85
    """The part of the encoder's inputs that gets a random background behind its foreground."""
    severity: float = Field(1.0, ge=0, le=10)
    """How often those inputs are repainted, cluttered, warped and badly photographed."""
    metric: Literal["auto", "sums", "time"] = "auto"
    """What the latents measure: sums of actions, closeness in time, or sums if they fit."""
    longest_gap: int = Field(3, ge=1, le=1000)
    """The most steps whose actions are summed."""
    objects: int = Field(2, ge=0, le=8)
    """The most objects to look for. Each gets two latents."""

    hand_weight: Share = 0.03
    """The hand's weight in the reward, once there is an object."""
    approach_weight: Share = 0.15
    """That of the hand's distance from an object that has yet to be moved."""
    probing: Share = 0.25
    """The part of exploring in which the hand is steered to an object. It is more at first."""
    contact_share: Share = 0.5
    """The part of a SAC batch that is drawn from the steps in which an object moves."""
    hand_gain: float | None = Field(None, gt=0, le=100)
    """With no object, a control law of this gain replaces SAC. Null also forgoes the pusher."""

    channels: int = Field(32, ge=2, le=256)
    """The width of the encoder's convolutions. Its teacher's are half as wide."""
    pairs: BatchSize = 24
    """Pairs of frames in an update of either."""
    hand_updates: PositiveCount = 1500
    """The teacher's updates on the warm-up's frames, before the search for objects."""
    grounding_updates: Count = 3000
    """The encoder's updates on those frames, afterwards."""
    encoder_updates: Count = 1400
    """Its updates in the first epoch. The seventh has half as many, and the thirteenth a third."""
    tuning_lr: Rate = 1e-3
    """The teacher's peak rate in an epoch. `lr` is its first, and the encoder's."""

    @classmethod
    def preset(cls, name: PresetName, env: EnvSettings) -> Preset:
        """Return the preset's values. No paper has this method: `paper` gives it PA-SF's steps."""
        cpu = _LEARNING | {"eval_every": 4}
        return goal_preset(name, env, {"smoke": _SMOKE, "cpu": cpu, "paper": _LEARNING})

    @classmethod
    def preset_given(cls, name: PresetName, env: EnvSettings, given: Mapping[str, Any]) -> Preset:
        """Return the preset's values. Those for logs owe nothing to an environment."""
        if not given.get("data"):
            return cls.preset(name, env)
        plain = cls.preset(name, ReachSettings.model_validate({}))
        if name == "smoke":
            return plain
        return Preset(plain.algo | _LOGGED, Stop(iterations=LOGGED_EPOCHS))

    def check(self, env: EnvSettings) -> None:
        """Raise `InputError` for settings that contradict each other."""
        super().check(env)
        if self.encoder not in (None, "spatial-softmax"):
            raise InputError(
                "algo.encoder: pasf-grounded reads objects and outlines from its own encoder. "
                f"Try {self.encoder} with pasf, or with a baseline."
            )
        if not self.aligned_share:
            raise InputError(
                "algo.aligned_share is 0, but pasf-grounded's encoder learns from aligned frames "
                "alone. Raise it."
            )
