"""DBC: deep bisimulation for control (Zhang et al., 2021), given a goal."""

from blockrl.algorithms.core.registry.rllib_classes import rllib_names

__getattr__ = rllib_names(__name__)
