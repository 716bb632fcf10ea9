"""The rollouts that TASID-EM learns from."""

import numpy as np
from torch import Tensor

from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.discrete.collector import DiscreteCollector
from blockrl.algorithms.discrete.policy import Memory
from blockrl.algorithms.tasid_em.policy import FilterPolicy
from blockrl.algorithms.tasid_em.settings import TASIDEMSettings
from blockrl.envs.discrete.contract import Indices


class FilterCollector(DiscreteCollector[TASIDEMSettings]):
    """Commits to one state, where the policy would hedge: that tests the belief."""

    def explore(self, policy: FilterPolicy, rng: np.random.Generator, count: int) -> Arrays:
        """Play ρ of the likeliest state, with some uniform actions. Rewards are left behind."""
        q = policy.q.numpy()

        def choose(scores: Tensor, memory: Memory) -> Indices:
            belief = memory["belief"].numpy()
            # Ties fall at random, so that blind episodes try every start.
            states = (belief * (1 + 1e-3 * rng.random(belief.shape))).argmax(axis=1)
            robust = q[memory["step"].numpy(), states].argmax(axis=1)
            uniform = rng.integers(policy.actions, size=len(states))
            return np.where(rng.random(len(states)) < self.settings.exploration, uniform, robust)

        with policy.exploring():
            episodes = self.rollout(policy, rng, count, choose)
        del episodes["rewards"]
        return episodes
