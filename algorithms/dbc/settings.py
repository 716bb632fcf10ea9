"""DBC's settings and presets."""

from blockrl.algorithms.core.settings import Preset, PresetName
from blockrl.algorithms.goal.settings.presets import PerTask, reach_or
from blockrl.algorithms.goal.settings.rewarded import RewardedSettings, rewarded_preset
from blockrl.algorithms.goal.settings.shared import Weight
from blockrl.envs.common.settings import EnvSettings

_PAPER = {
    "lr": PerTask(reach=1e-4, door=1e-4, push=1e-4, pickup=1e-3),
    "bisimulation_weight": PerTask(reach=0.5, door=1.0, push=0.25, pickup=1.0),
}
_CPU = {
    "bisimulation_weight": _PAPER["bisimulation_weight"],
    "sac_updates": reach_or(800, 1500),
}


class DBCSettings(RewardedSettings):
    """DBC: latent distances follow a bisimulation metric. It is given the true distance."""

    bisimulation_weight: Weight = 0.5
    """c: the weight of the bisimulation loss."""

    @classmethod
    def preset(cls, name: PresetName, env: EnvSettings) -> Preset:
        """Return the preset's values for this environment."""
        return rewarded_preset(name, env, _PAPER, _CPU)
