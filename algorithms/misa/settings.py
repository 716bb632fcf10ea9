"""MISA's settings and presets."""

from blockrl.algorithms.core.settings import Preset, PresetName
from blockrl.algorithms.goal.settings.presets import PerTask, reach_or
from blockrl.algorithms.goal.settings.rewarded import RewardedSettings, rewarded_preset
from blockrl.algorithms.goal.settings.shared import Weight
from blockrl.envs.common.settings import EnvSettings

_PAPER = {
    "lr": PerTask(reach=1e-5, door=1e-3, push=1e-3, pickup=1e-5),
    "reward_weight": PerTask(reach=0.5, door=1.0, push=2.0, pickup=0.5),
}
_CPU = {"reward_weight": _PAPER["reward_weight"], "sac_updates": reach_or(400, 750)}


class MISASettings(RewardedSettings):
    """MISA: a shared code hides the domain, private ones keep it. It is given the true distance."""

    reward_weight: Weight = 0.5
    """c_R: the weight of the reward's error."""
    entropy_weight: Weight = 1.0
    """c_H: the weight of the domain classifier's entropy, which the shared encoder raises."""
    sparsity_weight: Weight = 1e-5
    """The weight of the L1 norm of the shared encoder's weights."""

    @classmethod
    def preset(cls, name: PresetName, env: EnvSettings) -> Preset:
        """Return the preset's values for this environment."""
        return rewarded_preset(name, env, _PAPER, _CPU)
