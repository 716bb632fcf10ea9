"""PPO's learner."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.core.trainer import Trainer
from blockrl.algorithms.discrete.descent import Descent, small_products
from blockrl.algorithms.discrete.moments import Moments
from blockrl.algorithms.discrete.perceptrons import Array, as_array
from blockrl.algorithms.discrete.policy import describe_target
from blockrl.algorithms.ppo.losses import (
    Coefficients,
    Targets,
    distillation_slope,
    generalised_advantages,
    ppo_losses,
    table_slope,
)
from blockrl.algorithms.ppo.networks import ActorCritic, ImageActorCritic
from blockrl.algorithms.ppo.novelty import Novelty
from blockrl.algorithms.ppo.policy import PPOPolicy
from blockrl.algorithms.ppo.settings import PPOSettings
from blockrl.envs.discrete.contract import DiscreteTaskSpec, Indices


class PPOTrainer(Trainer[PPOSettings, DiscreteTaskSpec]):
    """Learns from one batch of whole episodes at a time, and keeps none of them."""

    policy: PPOPolicy

    def __init__(
        self, settings: PPOSettings, task_spec: DiscreteTaskSpec, device: torch.device
    ) -> None:
        super().__init__(settings, task_spec, device)
        target = describe_target(task_spec, settings.image_size)
        spec = task_spec.observation
        scaled = spec.kind == "categories" or (spec.kind, spec.dtype) == ("image", "uint8")
        target |= {"standardise": True} if settings.standardise and not scaled else {}
        self.policy = PPOPolicy(target | {"hidden": settings.hidden})
        kind = ActorCritic if self.policy.trunk is None else ImageActorCritic
        self.networks = kind(self.policy, settings, device)
        shape = self.policy.preprocessor.shape
        self.novelty = Novelty(shape, settings, device) if settings.bonus else None
        self.moments = Moments(shape) if self.policy.standardises else None
        self._coefficients = Coefficients(settings.clip, settings.value_weight, settings.entropy)

    def update(self, batch: Arrays) -> Metrics:
        """Learn from episodes that the current policy played, and return the losses."""
        with small_products():
            return {f"loss/{name}": float(loss) for name, loss in self.learn(batch).items()}

    def learn(self, batch: Arrays) -> dict[str, Tensor]:
        """Carry out `update`, without waiting for the device."""
        episodes, steps = np.nonzero(np.arange(self.policy.horizon) < batch["lengths"][:, None])
        rewards, losses = self._tensor(batch["rewards"][episodes, steps]), {}
        if self.novelty is not None:
            arrivals = self._tensor(batch["observations"][episodes, steps + 1])
            errors = self._distil(self.novelty, arrivals)
            rewards, losses["novelty"] = rewards + self.settings.bonus * errors, errors.mean()

        rewards = rewards + self._bootstrap(batch)
        rows = self.networks.rows(self._tensor(batch["observations"][episodes, steps]))
        outputs = self.networks.predict(rows)
        chosen = functional.one_hot(
            self._tensor(batch["actions"][episodes, steps]), self.policy.actions
        ).T
        old_probabilities = (outputs[0].softmax(dim=0) * chosen).sum(dim=0)
        values = outputs[1, 0]
        advantages = self._advantages(rewards, values, steps, episodes)
        standardised = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)
        table = torch.vstack([chosen, old_probabilities, standardised, advantages + values])
        losses |= self._improve(rows, as_array(table))
        # Only now: new moments make a new policy, and π_old must be the one that acted.
        if self.moments:
            self.moments.add(batch["observations"][episodes, steps])
            self._standardise(self.moments)
        return losses

    def state_dict(self) -> dict[str, Any]:
        """Return the weights, the optimisers and the moments."""
        return {name: part.state_dict() for name, part in self._saved().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take over a saved state."""
        if self.moments and "moments" not in state:  # An RLlib checkpoint of format 1.
            self.moments, self.policy.standardises = None, False
            self.policy.description["standardise"] = False
            del self.policy.mean, self.policy.gain
        for name, part in self._saved().items():
            part.load_state_dict(state[name])
        if self.moments:
            self._standardise(self.moments)

    def _saved(self) -> dict[str, Any]:
        parts = {"networks": self.networks.adam, "novelty": self.novelty, "moments": self.moments}
        return {name: part for name, part in parts.items() if part}

    def _standardise(self, moments: Moments) -> None:
        if moments.count:
            mean, deviation = moments.mean_and_deviation(self.task_spec.observation.kind)
            self.policy.mean.copy_(torch.from_numpy(mean))
            self.policy.gain.copy_(torch.from_numpy(1 / deviation))

    def _distil(self, novelty: Novelty, observations: Tensor) -> Tensor:
        """Return the observations' novelty, and then train the predictor on them once."""
        rows, embedding = novelty.observe(observations)
        errors = novelty.errors(rows, embedding)
        descent = Descent(self, novelty.adam, novelty.shape, rows, embedding, distillation_slope)
        descent.take_steps(self._minibatches(len(rows)), self.settings.minibatch)
        return errors

    def _bootstrap(self, batch: Arrays) -> Tensor:
        """Return γ·V(x′) for each step on which the target truncated an episode, and else 0.

        The task would have gone on from there. It does end at the horizon.
        """
        lengths = batch["lengths"]
        values = torch.zeros(int(lengths.sum()), device=self.device)
        if len(cut := np.flatnonzero(~batch["terminated"] & (lengths < self.policy.horizon))):
            rows = self.networks.rows(self._tensor(batch["observations"][cut, lengths[cut]]))
            values[self._tensor(lengths.cumsum()[cut] - 1)] = self.networks.predict(rows)[1, 0]
        return self.settings.gamma * values

    def _advantages(self, rewards: Tensor, values: Tensor, steps: Array, episodes: Array) -> Tensor:
        """Return Â for flat rows, given each one's step and episode."""
        shape = (2, int(steps.max()) + 1, int(episodes.max()) + 1)
        padded, places = values.new_zeros(shape), (self._tensor(steps), self._tensor(episodes))
        padded[0][places], padded[1][places] = rewards, values
        gamma, decay = self.settings.gamma, self.settings.gae_lambda
        return generalised_advantages(padded[0], padded[1], gamma, decay)[places]

    def _improve(self, rows: Array, table: Array) -> dict[str, Tensor]:
        """Run the epochs, and return the losses on one minibatch afterwards."""
        networks, settings = self.networks, self.settings
        epochs = [self._minibatches(len(rows)) for _ in range(settings.epochs)]
        batches = [batch for epoch in epochs for batch in epoch]
        if isinstance(networks, ImageActorCritic):
            for part in map(self._own, batches):
                outputs = networks.forward(rows[part])
                networks.backward(table_slope(outputs, table[:, part], *self._coefficients))
                self.average([networks.adam.gradient])
                networks.adam.step()
                self.updates += 1
        else:
            learned = networks.adam, networks.shape, rows, table, table_slope, self._coefficients
            Descent(self, *learned).take_steps(batches, settings.minibatch)
        part = self._own(epochs[-1][0])
        outputs, sample = networks.predict(rows[part]), torch.as_tensor(table[:, part])
        return ppo_losses(outputs[0], outputs[1, 0], Targets.of(sample), self._coefficients)

    def _minibatches(self, count: int) -> list[Indices]:
        """Return the rows of each minibatch in one shuffled pass."""
        order, size = self.rng.permutation(count), self.settings.minibatch
        return [order[start : start + size] for start in range(0, count, size)]

    def _own(self, batch: Indices) -> Array:
        return as_array(self._tensor(self.share(batch)))

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.device)
