"""PPO, the baseline that ignores the simulator, with optional randomised pretraining."""

from blockrl.algorithms.core.registry.rllib_classes import rllib_names

__getattr__ = rllib_names(__name__)
