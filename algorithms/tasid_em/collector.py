"""The rollouts that TASID-EM learns from."""

import numpy as np

from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.discrete.collector import DiscreteCollector
from blockrl.algorithms.tasid_em.policy import FilterPolicy
from blockrl.algorithms.tasid_em.settings import TASIDEMSettings


class FilterCollector(DiscreteCollector[TASIDEMSettings]):
    """Plays as the policy explores."""

    def explore(self, policy: FilterPolicy, rng: np.random.Generator, count: int) -> Arrays:
        """Play whole episodes. Rewards are left behind."""
        with policy.exploring(rng, self.settings.exploration) as choose:
            episodes = self.rollout(policy, rng, count, choose)
        del episodes["rewards"]
        return episodes
