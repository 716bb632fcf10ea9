"""TASID's learner: it fits each model once, and keeps no data."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.core.trainer import Trainer
from blockrl.algorithms.discrete.adam import FlatAdam
from blockrl.algorithms.discrete.descent import Descent
from blockrl.algorithms.discrete.moments import Moments
from blockrl.algorithms.discrete.perceptrons import (
    Perceptrons,
    Shape,
    as_array,
    share_weights,
    with_ones,
)
from blockrl.algorithms.discrete.policy import describe_target
from blockrl.algorithms.tasid.losses import (
    assignment_entropy,
    contrastive_loss,
    inverse_loss,
    inverse_slope,
)
from blockrl.algorithms.tasid.networks import LEAK
from blockrl.algorithms.tasid.policy import TASIDPolicy
from blockrl.algorithms.tasid.settings import TASIDSettings
from blockrl.envs.discrete.contract import DiscreteTaskSpec, Indices
from blockrl.envs.discrete.planning import robust_policy

Loss = Callable[[Tensor], Tensor]
"""The mean loss on some rows of a data set."""
Epoch = Callable[[], None]
"""Trains on each row once, in a new order."""

FEWEST_TRANSITIONS = 4
"""With fewer, there is nothing to both train on and hold out."""
_HELD_OUT_AT_ONCE = 512
_MOST_FEATURES = 2048
"""For a `Descent`, which holds all its inputs as floats."""


class TASIDTrainer(Trainer[TASIDSettings, DiscreteTaskSpec]):
    """Plans on the simulator, then fits the clusters and the inverse models."""

    policy: TASIDPolicy

    def __init__(
        self, settings: TASIDSettings, task_spec: DiscreteTaskSpec, device: torch.device
    ) -> None:
        super().__init__(settings, task_spec, device)
        assert settings.eta is not None
        simulator = task_spec.simulator
        description = describe_target(task_spec, settings.image_size) | {
            "states": simulator.states,
            "starts": len(simulator.starts),
            "hidden": settings.hidden,
            "convolutions": settings.convolutions,
            "mean_successor": settings.mean_successor,
        }
        policy = TASIDPolicy(description)
        policy.successors.copy_(torch.tensor(simulator.successors))
        policy.robust_actions.copy_(torch.tensor(robust_policy(simulator, settings.eta)))
        policy.starts.copy_(torch.tensor(simulator.starts))
        self.policy = policy.to(device)
        self._moments = Moments(policy.preprocessor.shape)

    def fit_inverse_model(
        self, round_: int, step: int, pairs: NDArray[Any], actions: Indices
    ) -> Metrics:
        """Fit f_h by maximum likelihood, starting from f_{h−1}."""
        bank, index = self.policy.inverse_models, round_ * self.policy.horizon + step
        model = self.policy.new_classifier(self.policy.actions, observations=2).to(self.device)
        if step:
            bank.fetch(index - 1, model)
        self._moments.add(*np.split(pairs, 2, axis=-1))
        self._set_scale(model, observations=2)
        inputs, labels = self._on_device(pairs), self._on_device(actions)

        def loss(rows: Tensor) -> Tensor:
            return inverse_loss(model(inputs[rows]), labels[rows])

        train, held_out = self._split(len(actions))
        small = isinstance(model[1], nn.Flatten) and pairs[0].size <= _MOST_FEATURES
        epoch = self.by_hand(model, inputs, labels, train) if small else None
        best, epochs = self._fit(
            model, loss, epoch or self.by_autograd(model, loss, train), held_out
        )
        bank.store(index, model)
        self.policy.last_fitted[round_] = step
        return {"loss/inverse": best, "fit/epochs": epochs}

    def fit_clusters(self, pairs: NDArray[Any], actions: Indices) -> Metrics:
        """Fit Homer's bottleneck on first observations, and keep the best of several tries."""
        halves = np.split(pairs, 2, axis=-1)
        self._moments.add(*halves)
        data = [self._on_device(array) for array in (*halves, actions)]
        split = self._split(len(actions))
        tries = [self._try_clusters(data, split) for _ in range(self.settings.cluster_restarts)]
        best, clusters = min(tries, key=lambda found: found[0])
        self.policy.clusters = clusters
        return {"loss/contrastive": best}

    def follow(self, rounds: list[int]) -> None:
        """Set the round whose supposed start and models each cluster follows."""
        self.policy.round_of_cluster.copy_(torch.tensor(rounds))

    def by_autograd(self, model: nn.Module, loss: Loss, rows: Indices) -> Epoch:
        """Return a pass over `rows` for any model and loss."""
        fused = self.device.type in ("cpu", "cuda")
        optimizer = torch.optim.Adam(model.parameters(), self.settings.lr, fused=fused)

        def epoch() -> None:
            batches = self._batches(rows)
            for batch in self._on_device(np.concatenate(batches)).split(list(map(len, batches))):
                self.optimize(optimizer, loss(self.share(batch)), self.settings.grad_clip)

        return epoch

    def by_hand(self, mlp: nn.Sequential, inputs: Tensor, labels: Tensor, rows: Indices) -> Epoch:
        """Return the same for an inverse model that is an MLP, as a `Descent`."""
        settings, linears = self.settings, [layer for layer in mlp if isinstance(layer, nn.Linear)]
        shape = Shape(1, (linears[0].in_features, *(at.out_features for at in linears)), LEAK)
        weights = [torch.column_stack([at.weight, at.bias]).flatten() for at in linears]
        adam = FlatAdam(torch.cat(weights).detach(), settings.lr, settings.grad_clip)
        share_weights(linears, Perceptrons(shape, adam.weights, adam.gradient).layers)
        chosen = labels == torch.arange(self.policy.actions, device=self.device)[:, None]
        data = with_ones(mlp[0](inputs).flatten(1)), as_array(chosen.float())
        descent = Descent(self, adam, shape, *data, inverse_slope)
        return lambda: descent.take_steps(self._batches(rows), settings.batch_size)

    def state_dict(self) -> dict[str, Any]:
        """Return the policy and the inputs' moments. No optimiser outlives its fit."""
        return {"policy": dict(self.policy.state_dict()), "moments": self._moments.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take over a saved state."""
        self.policy.load_state_dict(state["policy"])
        self._moments.load_state_dict(state["moments"])

    def _try_clusters(
        self, data: list[Tensor], split: tuple[Indices, Tensor]
    ) -> tuple[float, nn.Sequential]:
        before, after, actions = data
        shape = len(self.policy.starts), self.policy.actions
        clusters = self.policy.new_classifier(shape[0])
        realness = self.policy.new_classifier(shape[0] * shape[1])
        both = nn.ModuleList([clusters, realness]).to(self.device)
        self._set_scale(clusters, observations=1)
        self._set_scale(realness, observations=1)

        def loss(rows: Tensor) -> Tensor:
            assigned, judged = clusters(before[rows]), realness(after[rows]).unflatten(1, shape)
            bonus = self.settings.cluster_entropy * assignment_entropy(assigned)
            return contrastive_loss(assigned, judged, actions[rows]) - bonus

        return self._fit(both, loss, self.by_autograd(both, loss, split[0]), split[1])[0], clusters

    def _fit(
        self, model: nn.Module, loss: Loss, epoch: Epoch, held_out: Tensor
    ) -> tuple[float, int]:
        """Leave `model` at its best epoch, and return its held-out loss and the epochs run."""
        settings = self.settings
        best, kept = _mean_loss(loss, held_out), _weights(model)
        epochs = last_gain = 0
        while epochs < settings.epochs and epochs - last_gain < settings.patience:
            epoch()
            epochs += 1
            current = _mean_loss(loss, held_out)
            if not np.isfinite(current):
                return current, epochs
            if current < best - settings.min_gain:
                last_gain = epochs
            if current < best:
                best, kept = current, _weights(model)
        model.load_state_dict(kept)
        return best, epochs

    def _batches(self, rows: Indices) -> list[Indices]:
        shuffled = rows[self.rng.permutation(len(rows))]
        return np.array_split(shuffled, -(-len(rows) // self.settings.batch_size))

    def _split(self, count: int) -> tuple[Indices, Tensor]:
        rows = self.rng.permutation(count)
        held_out = max(round(count * self.settings.held_out), FEWEST_TRANSITIONS // 2)
        return rows[held_out:], self._on_device(rows[:held_out])

    def _set_scale(self, network: nn.Sequential, observations: int) -> None:
        """Set the first layer, for so many observations joined on their last axis."""
        spec, layer = self.task_spec.observation, network[0]
        if self.settings.standardise:
            mean, deviation = self._moments.mean_and_deviation(spec.kind)
            for name, values in (("weight", 1 / deviation), ("bias", -mean / deviation)):
                layer.get_buffer(name).copy_(self._on_device(np.tile(values, observations)))
        elif spec.dtype == "uint8":
            layer.get_buffer("weight").fill_(1 / 255)

    def _on_device(self, array: NDArray[Any]) -> Tensor:
        return torch.tensor(array, device=self.device)


def _weights(model: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


@torch.no_grad()
def _mean_loss(loss: Loss, rows: Tensor) -> float:
    parts = rows.tensor_split(-(-len(rows) // _HELD_OUT_AT_ONCE))
    return float(sum(loss(part) * len(part) for part in parts)) / len(rows)
