"""A policy as an RLlib module."""

import pytest

from blockrl.algorithms.ppo import PPOConfig


def test_exploring_is_refused_rather_than_answered_greedily():
    module = PPOConfig().get_default_rl_module_spec().build()

    with pytest.raises(NotImplementedError, match="Call forward_inference"):
        module.forward_exploration({})
