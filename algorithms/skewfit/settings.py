"""Skew-Fit's presets: PA-SF's, less all that aligns the domains."""

from blockrl.algorithms.core.settings import Preset, PresetName
from blockrl.algorithms.goal.settings.presets import PerTask, goal_preset, reach_or
from blockrl.algorithms.pasf.settings import PRESETS, PASFSettings
from blockrl.envs.common.settings import EnvSettings

_UNALIGNED = {"alpha_mmd": 0.0, "alpha_diff": 0.0, "aligned_share": 0.0, "domain_decoder": False}
_PAPER = {
    "beta": PerTask(reach=20.0, door=20.0, push=40.0, pickup=15.0),
    "latent_size": PerTask(reach=8, door=25, push=15, pickup=20),
    "sac_updates": reach_or(1200, 2000),
    "goals_from": reach_or("prior", "buffer"),
    "replay_frames": 50_000,
}
# A larger batch spends the compute that PA-SF gives to its aligned frames.
_CPU = {"vae_batch": 10}


class SkewFitSettings(PASFSettings):
    """Skew-Fit: PA-SF with no aligned rollouts, no domain index and no extra losses."""

    @classmethod
    def preset(cls, name: PresetName, env: EnvSettings) -> Preset:
        """Return the preset's values for this environment."""
        goals = {"goals_from": _PAPER["goals_from"]}
        own = {"smoke": goals, "cpu": {**goals, **_CPU}, "paper": _PAPER}[name]
        return goal_preset(name, env, {name: {**PRESETS[name], **_UNALIGNED, **own}})
