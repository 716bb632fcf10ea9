"""PPO's learner."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from blockrl.algorithms.core.cost import Footprint
from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.core.settings import Stop
from blockrl.algorithms.core.trainer import Trainer
from blockrl.algorithms.core.updates.objective import POLICY, Batch, Objective, Terms
from blockrl.algorithms.discrete.collector import join
from blockrl.algorithms.discrete.losses import log_of_taken
from blockrl.algorithms.discrete.moments import Moments
from blockrl.algorithms.discrete.policy import describe_target
from blockrl.algorithms.ppo.losses import generalised_advantages, ppo_losses
from blockrl.algorithms.ppo.networks import ActorCritic
from blockrl.algorithms.ppo.novelty import Novelty
from blockrl.algorithms.ppo.policy import PPOPolicy
from blockrl.algorithms.ppo.settings import PPOSettings
from blockrl.envs.discrete.contract import DiscreteTaskSpec, Indices

_LEARNED_FROM = ("observations", "actions", "rewards", "lengths", "terminated")
_ROWS_AT_ONCE = 512


class PPOTrainer(Trainer[PPOSettings, DiscreteTaskSpec]):
    """Learns from one batch of whole episodes at a time, and keeps none of them."""

    policy: PPOPolicy
    returns: Moments | None = None
    """Of discounted returns, where no simulator says how large rewards are."""
    unsaved = ("policy",)
    """It is the actor of `networks`."""

    def __init__(
        self, settings: PPOSettings, task_spec: DiscreteTaskSpec, device: torch.device
    ) -> None:
        super().__init__(settings, task_spec, device)
        target = describe_target(task_spec, settings.image_size)
        spec, lr, clip = task_spec.observation, settings.lr, settings.grad_clip
        scaled = spec.kind == "categories" or (spec.kind, spec.dtype) == ("image", "uint8")
        target |= {"standardise": True} if settings.standardise and not scaled else {}
        self.policy = PPOPolicy(target | {"hidden": settings.hidden})
        self.networks = ActorCritic(self.policy).to(device)
        self.optimizer = self.adam((self.networks.parameters(), lr), name=POLICY)
        self._improving = Objective(self.optimizer, self.networks, self._loss, clip=clip)
        shape = self.policy.preprocessor.shape
        self.moments = Moments(shape) if self.policy.standardises else None
        if settings.standardise and task_spec.simulator.is_blank:
            self.returns = Moments(())
        self.novelty = novelty = (
            Novelty(shape, settings.hidden).to(device) if settings.bonus else None
        )
        if novelty is not None:
            self.rnd_optimizer = self.adam((novelty.parameters(), lr), name="rnd")
            self._distilling = Objective(self.rnd_optimizer, novelty, novelty.loss, clip=clip)

    def update(self, played: Sequence[Arrays], chosen: Indices | None = None) -> Metrics:
        """Learn from episodes that the current policy played, or from the `chosen` of those."""
        rows = slice(None) if chosen is None else chosen
        batch = {name: column[rows] for name, column in join(played, *_LEARNED_FROM).items()}
        return {name: float(loss) for name, loss in self.learn(batch).items()}

    def learn(self, batch: Arrays) -> Terms:
        """Carry out `update`, without waiting for the device. Return the losses' means."""
        episodes, steps = np.nonzero(np.arange(self.policy.horizon) < batch["lengths"][:, None])
        rewards, losses = self._tensor(batch["rewards"][episodes, steps]), {}
        if self.novelty is not None:
            with torch.no_grad():
                arrivals = self.novelty.observe(
                    self._tensor(batch["observations"][episodes, steps + 1])
                )
                errors = self.novelty(arrivals)["errors"]
            self._descend(self._distilling, arrivals, epochs=1)
            rewards, losses["loss/novelty"] = rewards + self.settings.bonus * errors, errors.mean()

        if self.returns:
            returns = self._advantages(rewards, 0 * rewards, steps, episodes, decay=1.0)
            self.returns.add(returns.cpu().numpy())
            rewards = rewards / (self.returns.root_mean_square() or 1.0)

        seen = batch["observations"][episodes, steps]
        data = {
            "obs": self._tensor(seen),
            "actions": self._tensor(batch["actions"][episodes, steps]),
        }
        logits, values = self._predict(data["obs"])
        rewards = rewards + self._bootstrap(batch)
        advantages = self._advantages(rewards, values, steps, episodes, self.settings.gae_lambda)
        data |= {
            "action_logp": log_of_taken(logits.log_softmax(dim=1), data["actions"]),
            "advantages": (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8),
            "value_targets": advantages + values,
        }
        losses |= self._descend(self._improving, data, self.settings.epochs)
        # Only now: new moments make a new policy, and π_old must be the one that acted.
        if self.moments:
            self.moments.add(seen)
            self._standardise(self.moments)
        return losses

    def footprint(self, stop: Stop) -> Footprint:
        """Return what a run needs: the state, a batch, its rows, and its rows for RND."""
        state, steps = super().footprint(stop).checkpoint, self.policy.horizon + 1
        held = state + 3 * self.settings.batch_episodes * steps * self.policy.preprocessor.nbytes
        return Footprint(held, held, state)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take over a saved state."""
        super().load_state_dict(state)
        if self.moments:
            self._standardise(self.moments)

    def _loss(self, batch: Batch, outputs: Batch) -> tuple[Tensor, Terms]:
        losses = ppo_losses(batch, outputs, self.settings)
        return losses["total"], {f"loss/{name}": loss for name, loss in losses.items()}

    def _descend(self, objective: Objective, data: Batch, epochs: int) -> Terms:
        orders = [self.rng.permutation(len(data["obs"])) for _ in range(epochs)]
        return self.descend(objective, data, orders, self.settings.minibatch)

    @torch.no_grad()
    def _predict(self, observations: Tensor) -> tuple[Tensor, ...]:
        """Return the logits and V(x)."""
        parts = [
            self.networks({"obs": rows}).values() for rows in observations.split(_ROWS_AT_ONCE)
        ]
        return tuple(map(torch.cat, zip(*parts, strict=True)))

    def _standardise(self, moments: Moments) -> None:
        if moments.count:
            mean, deviation = moments.mean_and_deviation(self.task_spec.observation.kind)
            self.policy.mean.copy_(torch.from_numpy(mean))
            self.policy.gain.copy_(torch.from_numpy(1 / deviation))

    def _bootstrap(self, batch: Arrays) -> Tensor:
        """Return γ·V(x′) for each step on which the target truncated an episode, and else 0.

        The task would have gone on from there. It does end at a simulator's horizon.
        """
        lengths = batch["lengths"]
        values = torch.zeros(int(lengths.sum()), device=self.device)
        goes_on = (lengths < self.policy.horizon) | self.task_spec.simulator.is_blank
        if len(cut := np.flatnonzero(~batch["terminated"] & goes_on)):
            last = self._tensor(batch["observations"][cut, lengths[cut]])
            values[self._tensor(lengths.cumsum()[cut] - 1)] = self._predict(last)[1]
        return self.settings.gamma * values

    def _advantages(
        self, rewards: Tensor, values: Tensor, steps: Indices, episodes: Indices, decay: float
    ) -> Tensor:
        """Return Â for flat rows, given each one's step and episode."""
        shape = (2, int(steps.max()) + 1, int(episodes.max()) + 1)
        padded, places = values.new_zeros(shape), (self._tensor(steps), self._tensor(episodes))
        padded[0][places], padded[1][places] = rewards, values
        return generalised_advantages(padded[0], padded[1], self.settings.gamma, decay)[places]

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.device)
