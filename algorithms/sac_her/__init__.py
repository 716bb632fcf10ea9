"""SAC with hindsight experience replay (Andrychowicz et al., 2017), on states."""

from blockrl.algorithms.core.registry.rllib_classes import rllib_names

__getattr__ = rllib_names(__name__)
