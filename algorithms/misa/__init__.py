"""MISA: model-irrelevance state abstractions (Zhang et al., 2020), given a goal."""

from blockrl.algorithms.core.registry.rllib_classes import rllib_names

__getattr__ = rllib_names(__name__)
