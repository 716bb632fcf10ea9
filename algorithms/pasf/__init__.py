"""PA-SF: Skew-Fit with latents that are aligned across domains (Han et al., 2021)."""

from blockrl.algorithms.core.registry.rllib_classes import rllib_names

__getattr__ = rllib_names(__name__)
