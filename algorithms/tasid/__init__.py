"""TASID: transfer from an abstract simulator using inverse dynamics (Liu et al., 2022)."""

from blockrl.algorithms.core.registry.rllib_classes import rllib_names

__getattr__ = rllib_names(__name__)
