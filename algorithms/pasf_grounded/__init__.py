"""PA-SF grounded: latents that measure the hand by its actions, and objects by their pixels."""

from blockrl.algorithms.core.registry.rllib_classes import rllib_names

__getattr__ = rllib_names(__name__)
