"""The base of every policy: a description in JSON, and weights."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor, nn

from blockrl.algorithms.core.state.format import DESCRIPTION, FORMAT, WEIGHTS

Arrays = dict[str, Any]
"""Plain numpy arrays and numbers, by name."""
Memory = dict[str, Tensor]
"""What a policy keeps of its episodes, a row an episode. All zeros before the first step."""


@dataclass(frozen=True)
class Snapshot:
    """All that acting needs: what runners are sent, and what `policy/` holds."""

    description: dict[str, Any]
    weights: Arrays

    def files(self, algo: str) -> dict[str, bytes]:
        """Return the stored form of a policy of this method, by file name."""
        stored = {"format": FORMAT, "algo": algo, "description": self.description}
        text = json.dumps(stored, indent=2, default=lambda value: value.tolist())
        return {WEIGHTS: safetensors.numpy.save(self.weights), DESCRIPTION: f"{text}\n".encode()}


@dataclass(frozen=True)
class Graph:
    """One step of a policy as a pure function, for ONNX. The first axis is the batch."""

    module: nn.Module
    inputs: dict[str, Tensor]
    """Examples, in the order of `module`'s arguments."""
    outputs: tuple[str, ...]


class Policy(nn.Module, ABC):
    """Acts on an environment's own observations, with no Ray.

    The description alone fixes the shape of every weight. It may come from a stranger's file,
    so it holds numbers and plain words, never anything to import or evaluate.
    """

    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__()
        self.description = description

    def reset(self) -> None:
        """Begin a new episode."""

    def blank_memory(self, count: int) -> Memory:
        """Return zeros for so many new episodes."""
        return {}

    def respond(
        self, observations: Sequence[Any], memory: Memory, rng: np.random.Generator | None = None
    ) -> tuple[Tensor, Memory]:
        """Return the environment's actions, and the next memory. With `rng`, explore."""
        raise NotImplementedError(f"{type(self).__name__} has no `respond`.")

    @abstractmethod
    def act(self, observation: Any) -> Any:
        """Return the action for one observation."""

    @abstractmethod
    def graph(self) -> Graph:
        """Return `act` as a pure function, with any memory as an explicit input and output."""

    def snapshot(self) -> Snapshot:
        """Return a copy of the policy in CPU arrays."""
        weights = {
            name: np.array(value.detach().cpu().numpy(), order="C")
            for name, value in self.state_dict().items()
        }
        return Snapshot(dict(self.description), weights)

    @classmethod
    def restore(cls, snapshot: Snapshot, reuse: Self | None = None) -> Self:
        """Return the snapshot's policy on the CPU, in `reuse` if that has its description."""
        if reuse is None or reuse.description != snapshot.description:
            with torch.random.fork_rng(devices=[]):
                reuse = cls(snapshot.description).eval().requires_grad_(False)
        reuse.load_state_dict({k: torch.tensor(v) for k, v in snapshot.weights.items()})
        return reuse
