"""The core on RLlib's new API stack: the only part of `algorithms` that imports Ray."""

from blockrl.algorithms.core.rllib.algorithm import MethodAlgorithm
from blockrl.algorithms.core.rllib.config import MethodConfig

__all__ = ["MethodAlgorithm", "MethodConfig"]
