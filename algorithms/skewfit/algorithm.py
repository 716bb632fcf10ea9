"""Skew-Fit for RLlib and Tune."""

from blockrl.algorithms.core.rllib import MethodAlgorithm, MethodConfig


class SkewFitConfig(MethodConfig):
    """The configuration of Skew-Fit."""

    method_name = "skewfit"


class SkewFit(MethodAlgorithm):
    """Skew-Fit as an RLlib algorithm."""

    config_class = SkewFitConfig
