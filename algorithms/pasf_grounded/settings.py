"""Grounded PA-SF's settings and presets."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from blockrl.algorithms.core.settings import Preset, PresetName, Stop
from blockrl.algorithms.goal.settings.hindsight import HindsightSettings
from blockrl.algorithms.goal.settings.presets import goal_preset
from blockrl.algorithms.goal.settings.shared import (
    BatchSize,
    Count,
    Layers,
    PositiveCount,
    Rate,
    Share,
    Weight,
)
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
    "hidden": (128, 128),
    "relative_goal": True,
    "sac_updates": 1500,
    "sac_batch": 256,
    "sac_lr": 2e-3,
    "gamma": 0.9,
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
    "model_hidden": (8,),
    "model_updates": 2,
    "model_batch": 4,
    "unroll": 2,
    "plans": 8,
    "plan_steps": 3,
    "plan_rounds": 1,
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

    lost_above: float | None = Field(0.6, gt=0)
    """The policy holds still above this expected error, of 1 for a blind guess. Null: never."""

    controller: Literal["planner", "sac", "pusher"] = "planner"
    """What acts on the latents. SAC and the scripted pusher are baselines."""
    probing: Share = 0.25
    """The part of exploring in which the hand is steered to an object."""
    model_hidden: Layers = (64, 64)
    """The hidden layers of each network in the planner's model. `hidden` is SAC's."""
    members: int = Field(3, ge=1, le=16)
    """Those networks. Plans are scored on all, and exploring seeks where they disagree."""
    model_updates: Count = 300
    """The model's updates an epoch. Its first fit has three times as many."""
    model_batch: BatchSize = 64
    """Sequences in each."""
    unroll: int = Field(6, ge=1, le=32)
    """Steps for which the model is trained on its own predictions."""
    model_lr: Rate = 2e-3
    """Adam's rate for it."""
    contact_share: Share = 0.5
    """The part of its batch that is drawn from the steps in which an object moves."""
    plans: int = Field(64, ge=8, le=4096)
    """Action sequences that the planner tries in a round."""
    plan_steps: int = Field(12, ge=2, le=100)
    """The length of each. `gamma` discounts its costs."""
    plan_rounds: int = Field(2, ge=1, le=16)
    """Rounds of the cross-entropy method for each action."""
    hand_weight: Share = 0.03
    """Of the hand's distance to its own goal in a plan's cost, where an object's counts 1."""
    approach_weight: Share = 0.4
    """Of its distance to an object that has yet to be moved."""
    curiosity: Weight = 3.0
    """Of the networks' disagreement about the objects' movement, while exploring."""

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
