"""RLlib's modules: the policy, and the networks of each further loss."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any, Self

import numpy as np
import torch
import tree
from pyarrow import fs
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule

from blockrl.algorithms.core import hooks
from blockrl.algorithms.core.policy import Policy, Snapshot
from blockrl.algorithms.core.registry.methods import find_algorithm
from blockrl.algorithms.core.updates.objective import Batch, Objective, weights_of


class LossModule(TorchRLModule):
    """Holds the weights that one loss trains. `forward_train` feeds that loss."""

    def setup(self) -> None:
        """Start empty. A learner hands over its networks."""
        self.optimizer: torch.optim.Optimizer | None = None
        """The method's own, which the learner registers unless it is told otherwise."""
        self.objective: Objective | None = None
        self.trained = torch.nn.ParameterList()

    def hold(self, optimizer: torch.optim.Optimizer | None) -> None:
        """Take the weights that an optimiser trains."""
        self.optimizer = optimizer
        self.trained = torch.nn.ParameterList(weights_of(optimizer) if optimizer else [])

    def train(self, mode: bool = True) -> Self:
        """Leave the networks as they are. They know a gradient step by torch's grad mode."""
        self.training = mode
        return self

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Return nothing: the learner's own state has these weights."""
        return {}

    def set_state(self, state: dict[str, Any]) -> None:
        """Take nothing."""

    def _forward_train(self, batch: Batch, **kwargs: Any) -> Batch:
        if self.objective is None:
            raise RuntimeError("Only a learner's module has a forward_train, once it has trained.")
        return self.objective.forward(batch)


class PolicyModule(LossModule):
    """Maps a batch of the environment's own `obs` to its `actions`.

    A policy with a memory also returns `state_out`, which is the next step's `state_in`. Without a
    `state_in`, the batch is of first steps.
    """

    def setup(self) -> None:
        """Start empty: a policy's shape may change as it trains."""
        super().setup()
        self.policy: Policy | None = None

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Return the policy's description and weights."""
        return vars(self.policy.snapshot()) if self.policy else {}

    def set_state(self, state: dict[str, Any]) -> None:
        """Take over a description and weights."""
        if state:
            stored = self.model_config["method_name"], state["description"], state["weights"]
            name, *parts = hooks.migrate_policy(*stored)
            self.policy = (
                find_algorithm(name).method().policy.restore(Snapshot(*parts), self.policy)
            )

    def get_initial_state(self) -> dict[str, Any]:
        """Return the memory of one new episode."""
        blank = self.policy.blank_memory(1) if self.policy else {}
        return {name: values[0] for name, values in blank.items()}

    def save_to_path(
        self, path: Any = None, *, state: Any = None, filesystem: Any = None, **options: Any
    ) -> str:
        """Write RLlib's files, and beside them those that `load_policy` reads with no pickle."""
        state = state or self.get_state()
        if path and not filesystem:
            filesystem, path = fs.FileSystem.from_uri(str(path))
        saved: str = super().save_to_path(path, state=state, filesystem=filesystem, **options)
        for name, data in Snapshot(**state).files(self.model_config["method_name"]).items():
            target = PurePath(saved, name).as_posix()
            with (filesystem or fs.LocalFileSystem()).open_output_stream(target) as file:
                file.write(data)
        return saved

    def _forward_inference(self, batch: Mapping[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._respond(batch, None)

    def _forward_exploration(self, batch: Mapping[str, Any], **kwargs: Any) -> dict[str, Any]:
        # Seeded from torch, as the noise of RLlib's own modules is.
        return self._respond(batch, np.random.default_rng(int(torch.randint(2**62, ()))))

    @torch.no_grad()
    def _respond(self, batch: Mapping[str, Any], rng: np.random.Generator | None) -> dict[str, Any]:
        if self.policy is None:
            raise RuntimeError("This module has no weights. Get one from Algorithm.get_module().")
        arrays = tree.map_structure(_as_array, batch[Columns.OBS])
        count = len(tree.flatten(arrays)[0])
        rows = [tree.map_structure(lambda x, at=at: x[at], arrays) for at in range(count)]
        given = {name: torch.as_tensor(x) for name, x in batch.get(Columns.STATE_IN, {}).items()}
        actions, memory = self.policy.respond(rows, given or self.policy.blank_memory(count), rng)
        return {Columns.ACTIONS: actions} | ({Columns.STATE_OUT: memory} if memory else {})


def _as_array(values: Any) -> Any:
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)
