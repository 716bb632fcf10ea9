"""Model-predictive control through a dynamics model that is learned from play, with no reward."""

from blockrl.algorithms.core.registry.rllib_classes import rllib_names

__getattr__ = rllib_names(__name__)
