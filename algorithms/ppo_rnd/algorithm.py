"""PPO with a novelty bonus as an RLlib algorithm."""

from blockrl.algorithms.core.rllib import MethodAlgorithm, MethodConfig


class PPORNDConfig(MethodConfig):
    """RLlib's config for `ppo-rnd`. Its settings are those of `PPORNDSettings`."""

    method_name = "ppo-rnd"


class PPORND(MethodAlgorithm):
    """PPO with a novelty bonus, on RLlib's runners and learners."""

    config_class = PPORNDConfig
