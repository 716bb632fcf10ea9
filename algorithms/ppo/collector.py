"""PPO's rollouts."""

import numpy as np

from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.discrete.collector import DiscreteCollector
from blockrl.algorithms.ppo.policy import PPOPolicy
from blockrl.algorithms.ppo.settings import PPOSettings


class PPOCollector(DiscreteCollector[PPOSettings]):
    """Samples the policy's actions, in the target or in a randomised domain."""

    def explore(
        self, policy: PPOPolicy, rng: np.random.Generator, count: int, domain: int | None = None
    ) -> Arrays:
        """Play episodes. Those in the randomised domain that `domain` seeds are not counted."""
        task = None if domain is None else self.task.randomised(np.random.default_rng(domain))
        with policy.exploring(rng) as choose:
            episodes = self.rollout(policy, rng, count, choose, task)
        returns = {"returns": episodes["rewards"].sum(axis=1, dtype=np.float64)}
        return episodes | returns | ({"episodes": 0, "env_steps": 0} if task else {})
