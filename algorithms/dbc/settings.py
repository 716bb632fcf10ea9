"""DBC's settings and presets."""

from blockrl.algorithms.core.settings import Preset, PresetName
from blockrl.algorithms.goal.rewarded_settings import RewardedSettings, rewarded_preset
from blockrl.algorithms.goal.settings import Weight
from blockrl.envs.settings import EnvSettings

_PAPER = {"lr": (1e-4, 1e-4, 1e-4, 1e-3), "bisimulation_weight": (0.5, 1.0, 0.25, 1.0)}
_CPU = {
    "bisimulation_weight": _PAPER["bisimulation_weight"],
    "sac_updates": (800, 1500, 1500, 1500),
}


class DBCSettings(RewardedSettings):
    """DBC: latent distances follow a bisimulation metric. It is given the true distance."""

    bisimulation_weight: Weight = 0.5
    """c: the weight of the bisimulation loss."""

    @classmethod
    def preset(cls, name: PresetName, env: EnvSettings) -> Preset:
        """Return the preset's values for this environment."""
        return rewarded_preset(name, env, _PAPER, _CPU)
