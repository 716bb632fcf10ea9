"""Skew-Fit with RAD for RLlib and Tune."""

from blockrl.algorithms.core.rllib import MethodAlgorithm, MethodConfig


class SkewFitRADConfig(MethodConfig):
    """The configuration of Skew-Fit with RAD."""

    method_name = "skewfit-rad"


class SkewFitRAD(MethodAlgorithm):
    """Skew-Fit with RAD as an RLlib algorithm."""

    config_class = SkewFitRADConfig
