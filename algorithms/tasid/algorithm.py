"""TASID for RLlib and Tune."""

from blockrl.algorithms.core.rllib import MethodAlgorithm, MethodConfig


class TASIDConfig(MethodConfig):
    """Configures `TASID`. Its training settings are those of `TASIDSettings`."""

    method_name = "tasid"


class TASID(MethodAlgorithm):
    """Learns one inverse model an iteration, and is done after the last."""

    config_class = TASIDConfig
