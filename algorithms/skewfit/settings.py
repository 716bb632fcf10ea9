"""Skew-Fit's presets: PA-SF's, less all that aligns the domains."""

from typing import Any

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


class SkewFitSettings(PASFSettings):
    """Skew-Fit: PA-SF with no aligned rollouts, no domain index and no extra losses."""

    @classmethod
    def preset(cls, name: PresetName, env: EnvSettings) -> Preset:
        """Return the preset's values for this environment."""
        base = super().preset(name, env)
        own: dict[str, Any] = by_task(env, _PAPER)
        if name != "paper":
            own = {"goals_from": own["goals_from"]}
        return Preset({**base.algo, **_UNALIGNED, **own}, base.stop)
