"""TASID-EM: filter on the simulator's transitions, and learn only what its states look like."""

from blockrl.algorithms.core.registry.rllib_classes import rllib_names

__getattr__ = rllib_names(__name__)
