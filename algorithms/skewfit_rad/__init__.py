"""Skew-Fit with the image augmentations of RAD (Laskin et al., 2020)."""

from blockrl.algorithms.core.registry.rllib_classes import rllib_names

__getattr__ = rllib_names(__name__)
