"""PPO as an RLlib algorithm."""

from blockrl.algorithms.core.rllib import MethodAlgorithm, MethodConfig


class PPOConfig(MethodConfig):
    """RLlib's config for `ppo`. Its settings are those of `PPOSettings`."""

    method_name = "ppo"


class PPO(MethodAlgorithm):
    """PPO, on RLlib's runners and learners."""

    config_class = PPOConfig
