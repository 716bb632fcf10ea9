"""PPO with random network distillation: `ppo` with a novelty bonus."""

from blockrl.algorithms.core.registry.rllib_classes import rllib_names

__getattr__ = rllib_names(__name__)
