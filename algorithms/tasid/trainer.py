"""TASID's learner: it fits each step's model in turn, and may replay earlier transitions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from blockrl.algorithms.core.cost import Footprint
from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.core.settings import Stop
from blockrl.algorithms.core.trainer import Trainer
from blockrl.algorithms.core.updates.objective import POLICY, Batch, Objective, Terms
from blockrl.algorithms.discrete.collector import join
from blockrl.algorithms.discrete.moments import Moments
from blockrl.algorithms.discrete.policy import describe_target
from blockrl.algorithms.tasid.losses import assignment_entropy, contrastive_loss, inverse_loss
from blockrl.algorithms.tasid.policy import TASIDPolicy
from blockrl.algorithms.tasid.replay import evenly, first_alike
from blockrl.algorithms.tasid.settings import TASIDSettings
from blockrl.envs.discrete.contract import DiscreteTaskSpec, Indices
from blockrl.envs.discrete.planning import robust_policy

FEWEST_TRANSITIONS = 4
"""With fewer, there is nothing to both train on and hold out."""
_HELD_OUT_AT_ONCE = 512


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
        self._replay: Arrays = {}

    def fit_inverse_model(
        self, round_: int, step: int, transitions: Sequence[Arrays], most: int | None
    ) -> Metrics:
        """Fit f_h by maximum likelihood, starting from f_{h−1}, on at `most` so many rows."""
        data = join(transitions, "pairs", "actions", "states")
        data = evenly(data, most) if most else data
        bank, index = self.policy.inverse_models, round_ * self.policy.horizon + step
        model = self.policy.new_classifier(self.policy.actions, observations=2).to(self.device)
        if step:
            bank.fetch(index - 1, model)
        self._moments.add(*np.split(data["pairs"], 2, axis=-1))
        self._set_scale(model, observations=2)

        def forward(batch: Batch) -> Batch:
            return {"logits": model(batch["pairs"])}

        def loss(batch: Batch, outputs: Batch) -> tuple[Tensor, Terms]:
            error = inverse_loss(outputs["logits"], batch["actions"])
            return error, {"loss/inverse": error}

        fresh, first = len(data["actions"]), step
        split = self._split(fresh)
        if self.settings.replay_transitions:
            first = first_alike(self.task_spec.simulator.successors, step)
            data, split = self._with_replay(data, split[1], anew=first == step)
        tensors = {name: self._on_device(data[name]) for name in ("pairs", "actions")}
        best, epochs = self._fit(POLICY, model, forward, loss, tensors, split, fresh)
        for shared in range(index - step + first, index + 1):
            bank.store(shared, model)
        self.policy.last_fitted[round_] = step
        return {"loss/inverse": best, "fit/epochs": epochs}

    def fit_clusters(self, transitions: Sequence[Arrays]) -> Metrics:
        """Fit Homer's bottleneck on first observations, and keep the best of several tries."""
        pairs, actions = join(transitions, "pairs", "actions").values()
        before, after = np.split(pairs, 2, axis=-1)
        self._moments.add(before, after)
        arrays = {"obs": before, "new_obs": after, "actions": actions}
        data = {name: self._on_device(array) for name, array in arrays.items()}
        split = self._split(len(actions))
        tries = [self._try_clusters(data, split) for _ in range(self.settings.cluster_restarts)]
        best, clusters = min(tries, key=lambda found: found[0])
        self.policy.clusters = clusters
        return {"loss/contrastive": best}

    def follow(self, rounds: list[int]) -> None:
        """Set the round whose supposed start and models each cluster follows."""
        self.policy.round_of_cluster.copy_(torch.tensor(rounds))

    def footprint(self, stop: Stop) -> Footprint:
        """Return what a run needs: the models, the replay, and one step's pairs of observations."""
        settings, pair = self.settings, 2 * self.policy.preprocessor.nbytes
        fresh = settings.n_d * len(self.policy.starts)
        kept = min(settings.replay_transitions, fresh * self.policy.horizon) * pair
        state = super().footprint(stop).checkpoint + kept
        held = state + fresh * pair + 2 * kept
        return Footprint(held, held, state)

    def state_dict(self) -> dict[str, Any]:
        """Return the policy, the inputs' moments and any replay. No optimiser outlives its fit."""
        state = {"policy": dict(self.policy.state_dict()), "moments": self._moments.state_dict()}
        return state | ({"replay": self._replay} if self._replay else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take over a saved state."""
        self.policy.load_state_dict(state["policy"])
        self._moments.load_state_dict(state["moments"])
        self._replay = dict(state.get("replay", {}))

    def _with_replay(
        self, data: Arrays, held_out: Tensor, *, anew: bool
    ) -> tuple[Arrays, tuple[Indices, Tensor]]:
        """Return these transitions and earlier ones, and a split that keeps each on its side."""
        data = data | {"held_out": np.isin(np.arange(len(data["actions"])), held_out.cpu())}
        if self._replay and not anew:
            data = join([data, self._replay], *data)
        self._replay = evenly(data, self.settings.replay_transitions)
        trained, held = np.flatnonzero(~data["held_out"]), np.flatnonzero(data["held_out"])
        return data, (trained, self._on_device(held))

    def _try_clusters(
        self, data: Batch, split: tuple[Indices, Tensor]
    ) -> tuple[float, nn.Sequential]:
        shape = len(self.policy.starts), self.policy.actions
        clusters = self.policy.new_classifier(shape[0])
        realness = self.policy.new_classifier(shape[0] * shape[1])
        both = nn.ModuleList([clusters, realness]).to(self.device)
        self._set_scale(clusters, observations=1)
        self._set_scale(realness, observations=1)

        def forward(batch: Batch) -> Batch:
            judged = realness(batch["new_obs"]).unflatten(1, shape)
            return {"clusters": clusters(batch["obs"]), "realness": judged}

        def loss(batch: Batch, outputs: Batch) -> tuple[Tensor, Terms]:
            bonus = self.settings.cluster_entropy * assignment_entropy(outputs["clusters"])
            error = contrastive_loss(outputs["clusters"], outputs["realness"], batch["actions"])
            return error - bonus, {"loss/contrastive": error}

        return self._fit("clusters", both, forward, loss, data, split)[0], clusters

    def _fit(
        self,
        name: str,
        model: nn.Module,
        forward: Callable[[Batch], Batch],
        loss: Callable[[Batch, Batch], tuple[Tensor, Terms]],
        data: Batch,
        split: tuple[Indices, Tensor],
        epoch_rows: int | None = None,
    ) -> tuple[float, int]:
        """Leave `model` at its best epoch, and return its held-out loss and the epochs run.

        An epoch draws `epoch_rows` of the training rows, or all.
        """
        settings, (rows, held_out) = self.settings, split
        optimizer = self.adam((model.parameters(), settings.lr), name=name)
        optimizer.param_groups[0]["weight_decay"] = settings.weight_decay
        fits = self.policy.horizon * len(self.policy.starts) if name == POLICY else 1
        batches = -(-len(rows[:epoch_rows]) // settings.batch_size)
        least = min(settings.epochs, settings.patience) * batches
        objective = Objective(
            optimizer, forward, loss, clip=settings.grad_clip, planned=fits * least
        )
        best, kept = _mean_loss(objective, data, held_out), _weights(model)
        epochs = last_gain = 0
        while epochs < settings.epochs and epochs - last_gain < settings.patience:
            order = self.rng.permutation(rows)[:epoch_rows]
            self.descend(objective, data, [order], settings.batch_size)
            epochs += 1
            current = _mean_loss(objective, data, held_out)
            if not np.isfinite(current):
                return current, epochs
            if current < best - settings.min_gain:
                last_gain = epochs
            if current < best:
                best, kept = current, _weights(model)
        model.load_state_dict(kept)
        return best, epochs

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
def _mean_loss(objective: Objective, data: Batch, rows: Tensor) -> float:
    total = torch.zeros((), device=rows.device)
    for part in rows.tensor_split(-(-len(rows) // _HELD_OUT_AT_ONCE)):
        batch = {name: column[part] for name, column in data.items()}
        total += len(part) * objective.loss(batch, objective.forward(batch))[0]
    return float(total) / len(rows)
