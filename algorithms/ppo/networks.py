"""The actor and the critic."""

from torch import nn

from blockrl.algorithms.core.updates.objective import Batch
from blockrl.algorithms.ppo.policy import PPOPolicy, layers_of, through


class ActorCritic(nn.Module):
    """Two separate networks. For images they share the policy's convolutional trunk."""

    def __init__(self, policy: PPOPolicy) -> None:
        super().__init__()
        self.actor = policy
        self.critic = layers_of((*policy.sizes[:-1], 1))

    def forward(self, batch: Batch) -> Batch:
        """Return the logits and V(x) for the batch's `obs`, under RLlib's names."""
        features = self.actor.features(batch["obs"])
        return {
            "action_dist_inputs": through(self.actor.layers, features),
            "vf_preds": through(self.critic, features)[:, 0],
        }
