"""Skew-Fit's presets: PA-SF's, less all that aligns the domains."""

from blockrl.algorithms.core.settings import Preset, PresetName
from blockrl.algorithms.goal.presets import by_task
from blockrl.algorithms.pasf.settings import PASFSettings
from blockrl.envs.settings import EnvSettings

_UNALIGNED = {"alpha_mmd": 0.0, "alpha_diff": 0.0, "aligned_share": 0.0, "domain_decoder": False}
_PAPER = {
    "beta": (20.0, 20.0, 40.0, 15.0),
    "latent_size": (8, 25, 15, 20),
    "sac_updates": (1200, 2000, 2000, 2000),
    "goals_from": ("prior", "buffer", "buffer", "buffer"),
    "replay_frames": (50_000, 50_000, 50_000, 50_000),
}
# A larger batch spends the compute that PA-SF gives to its aligned frames.
_CPU = {"vae_batch": 10}


class SkewFitSettings(PASFSettings):
    """Skew-Fit: PA-SF with no aligned rollouts, no domain index and no extra losses."""

    @classmethod
    def preset(cls, name: PresetName, env: EnvSettings) -> Preset:
        """Return the preset's values for this environment."""
        base = super().preset(name, env)
        paper = by_task(env, _PAPER)
        goals = {"goals_from": paper["goals_from"]}
        own = {"smoke": goals, "cpu": {**goals, **_CPU}, "paper": paper}[name]
        return Preset({**base.algo, **_UNALIGNED, **own}, base.stop)
