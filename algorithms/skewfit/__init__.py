"""Skew-Fit (Pong et al., 2020), with a buffer for each domain."""

from blockrl.algorithms.core.registry.rllib_classes import rllib_names

__getattr__ = rllib_names(__name__)
