"""MISA for RLlib and Tune."""

from blockrl.algorithms.core.rllib import MethodAlgorithm, MethodConfig


class MISAConfig(MethodConfig):
    """The configuration of MISA."""

    method_name = "misa"


class MISA(MethodAlgorithm):
    """MISA as an RLlib algorithm."""

    config_class = MISAConfig
