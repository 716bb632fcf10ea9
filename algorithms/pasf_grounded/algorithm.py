"""Grounded PA-SF for RLlib and Tune."""

from blockrl.algorithms.core.rllib import MethodAlgorithm, MethodConfig


class PASFGroundedConfig(MethodConfig):
    """The configuration of grounded PA-SF."""

    method_name = "pasf-grounded"


class PASFGrounded(MethodAlgorithm):
    """Grounded PA-SF as an RLlib algorithm."""

    config_class = PASFGroundedConfig
