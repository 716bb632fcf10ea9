"""DBC for RLlib and Tune."""

from blockrl.algorithms.core.rllib import MethodAlgorithm, MethodConfig


class DBCConfig(MethodConfig):
    """The configuration of DBC."""

    method_name = "dbc"


class DBC(MethodAlgorithm):
    """DBC as an RLlib algorithm."""

    config_class = DBCConfig
