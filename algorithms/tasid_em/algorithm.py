"""TASID-EM as an RLlib algorithm."""

from blockrl.algorithms.core.rllib import MethodAlgorithm, MethodConfig


class TASIDEMConfig(MethodConfig):
    """RLlib's config for `tasid-em`. Its settings are those of `TASIDEMSettings`."""

    method_name = "tasid-em"


class TASIDEM(MethodAlgorithm):
    """TASID-EM, on RLlib's runners and learners."""

    config_class = TASIDEMConfig
