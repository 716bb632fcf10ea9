"""Soft actor-critic (Haarnoja et al., 2018) on vectors."""

import copy
import math
from typing import Any

import torch
from torch import Generator, Tensor, nn

from blockrl.algorithms.core.updates.objective import Batch, Terms
from blockrl.algorithms.goal.networks.actor_critic import Actor, TwinCritic


def euclidean(gaps: Tensor) -> Tensor:
    """Return each row's length."""
    lengths: Tensor = torch.linalg.vector_norm(gaps, dim=-1)
    return lengths


class SAC(nn.Module):
    """The actor, twin critics with their targets, and a learned temperature α."""

    def __init__(self, actor: Actor, action_size: int, settings: Any) -> None:
        super().__init__()
        self.actor = actor
        self.critic = TwinCritic(actor.state_size + action_size, settings.hidden)
        self.target = copy.deepcopy(self.critic).requires_grad_(False)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(settings.initial_temperature)))
        self._settings = settings

    def forward(self, batch: Batch, generator: Generator) -> Batch:
        """Return what `loss` needs of the networks.

        Args:
            batch: `latents`, `actions`, `next_latents`, `goals`, and any `context` and
                `next_context`, a row a step.
            generator: For the actor's samples.
        """
        actions, goals = batch["actions"], batch["goals"]
        states = self.actor.states(batch["latents"], goals, batch.get("context"))
        noise = torch.randn((2, *actions.shape), generator=generator, device=actions.device)
        with torch.no_grad():
            next_states = self.actor.states(batch["next_latents"], goals, batch.get("next_context"))
            next_actions, next_log_density = self.actor.sample(next_states, noise[0])
            next_q = self.target(next_states, next_actions)
        fresh, log_density = self.actor.sample(states.detach(), noise[1])
        return {
            "q": self.critic(states, actions),
            "fresh_q": self.critic(states.detach(), fresh, frozen=True),
            "log_density": log_density,
            "next_q": next_q,
            "next_log_density": next_log_density,
        }

    def loss(self, batch: Batch, outputs: Batch) -> tuple[Tensor, Terms]:
        """Return the sum of SAC's three losses, and each of them.

        The batch has `rewards` too, and, if there are terminal states, `continues`.

            critics:     Σ_k (Q_k(s, a) − r − γ·(min Q̄(s′, a′) − α·log π(a′|s′)))²
            actor:       α·log π(ã|s) − min Q(s, ã)
            temperature: −log α·(log π(ã|s) − |A|)

        Each reaches only its own weights, so one backward pass serves all. Only the critics'
        reaches the latents, and so an encoder that made them.
        """
        with torch.no_grad():
            temperature = self.log_temperature.exp()
            soft = outputs["next_q"].amin(0) - temperature * outputs["next_log_density"]
            wanted = batch["rewards"] + self._settings.gamma * batch.get("continues", 1) * soft
        critic = 2 * (outputs["q"] - wanted).square().mean()
        entropy = -outputs["log_density"].mean()
        actor = -temperature * entropy - torch.minimum(*outputs["fresh_q"]).mean()
        tuning = self.log_temperature * (entropy.detach() + batch["actions"].shape[-1])
        terms = {
            "loss/critic": critic,
            "loss/actor": actor,
            "sac/entropy": entropy,
            "sac/temperature": temperature,
        }
        return critic + actor + tuning, terms

    @torch.no_grad()
    def update_target(self) -> None:
        """Move the target critics a share τ towards the critics."""
        for target, critic in zip(self.target.parameters(), self.critic.parameters(), strict=True):
            target.lerp_(critic, self._settings.tau)
