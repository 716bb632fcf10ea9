"""PPO's rollouts."""

import numpy as np
from torch import Tensor

from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.discrete.collector import DiscreteCollector
from blockrl.algorithms.discrete.policy import Memory
from blockrl.algorithms.ppo.policy import PPOPolicy
from blockrl.algorithms.ppo.settings import PPOSettings
from blockrl.envs.discrete.contract import Indices


class PPOCollector(DiscreteCollector[PPOSettings]):
    """Samples the policy's actions, in the target or in a randomised domain."""

    def explore(
        self, policy: PPOPolicy, rng: np.random.Generator, count: int, domain: int | None = None
    ) -> Arrays:
        """Play episodes. Those in the randomised domain that `domain` seeds are not counted."""

        def sample(logits: Tensor, memory: Memory) -> Indices:
            # The argmax under Gumbel noise is a draw from the softmax.
            return (logits.numpy() + rng.gumbel(size=logits.shape)).argmax(axis=1)

        if domain is None:
            return self.rollout(policy, rng, count, sample)
        task = self.task.randomised(np.random.default_rng(domain))
        return self.rollout(policy, rng, count, sample, task) | {"episodes": 0, "env_steps": 0}
