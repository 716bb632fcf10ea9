"""PA-SF for RLlib and Tune."""

from blockrl.algorithms.core.rllib import MethodAlgorithm, MethodConfig


class PASFConfig(MethodConfig):
    """The configuration of PA-SF."""

    method_name = "pasf"


class PASF(MethodAlgorithm):
    """PA-SF as an RLlib algorithm."""

    config_class = PASFConfig
