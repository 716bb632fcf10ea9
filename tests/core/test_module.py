"""A policy as an RLlib module."""

import pytest

from blockrl.algorithms.core.rllib.module import PolicyModule


def test_exploring_is_refused_rather_than_answered_greedily():
    module = PolicyModule(model_config={"method_name": "ppo"})

    with pytest.raises(NotImplementedError, match="Call forward_inference"):
        module.forward_exploration({})
