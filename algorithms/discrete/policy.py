"""The base of every policy for discrete targets: batched, with its memory in the open."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from blockrl.algorithms.core.policy import Graph, Policy
from blockrl.algorithms.core.policy import Memory as Memory
from blockrl.algorithms.core.threads import one_thread
from blockrl.envs.discrete.contract import DiscreteTaskSpec, Indices
from blockrl.envs.discrete.observations import ObservationSpec, Preprocessor

Choose = Callable[[Tensor, Memory], Indices]
"""Picks actions, given a policy's scores and its memory with this step's changes."""


def describe_target(task_spec: DiscreteTaskSpec, image_size: int) -> dict[str, Any]:
    """Return the part of a description that `DiscretePolicy` reads."""
    return {
        "observation": task_spec.observation.to_json(),
        "image_size": image_size,
        "horizon": task_spec.simulator.horizon,
        "actions": task_spec.simulator.actions,
        "first_action": task_spec.first_action,
    }


class DiscretePolicy(Policy):
    """A subclass writes `forward`, and `blank_memory` if it remembers anything."""

    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__(description)
        spec = ObservationSpec.from_json(description["observation"])
        self.preprocessor = Preprocessor(spec, description["image_size"])
        self.horizon: int = description["horizon"]
        self.actions: int = description["actions"]
        self._memory: Memory | None = None

    def blank_memory(self, count: int) -> Memory:
        """Return zeros for so many new episodes.

        Two entries, both int64 [count], are kept up to date for a policy that has them: `step`,
        the steps taken so far, and `action`, the last action that the target was asked for.
        """
        return {}

    @abstractmethod
    def forward(self, observations: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        """Take in one observation an episode. A pure function, which ONNX can trace.

        Args:
            observations: [batch, *preprocessor.shape] in `preprocessor.dtype`.
            memory: As the last step left it. Its `step` stays below the horizon.

        Returns:
            A score for each action, [batch, actions], whose argmax is the policy's choice; and
            the entries of the memory that change.
        """

    def step(
        self, observations: Tensor, memory: Memory, choose: Choose | None = None
    ) -> tuple[Tensor, Memory]:
        """Return actions, counted from 0, and the next memory. Without `choose`, the best actions.

        Rollouts, `act`, ONNX and RLlib's module all call this.
        """
        scores, changes = self.forward(observations, memory)
        memory = memory | changes
        if choose is None:
            actions = scores.argmax(dim=1)
        else:
            actions = torch.from_numpy(choose(scores.cpu(), memory)).to(scores.device)
        if "step" in memory:
            memory["step"] = (memory["step"] + 1).clamp(max=self.horizon - 1)
        if "action" in memory:
            memory["action"] = actions
        return actions, memory

    @contextmanager
    def exploring(self, rng: np.random.Generator) -> Iterator[Choose]:
        """Give the choice that explores. Unless a method has its own, that samples the softmax."""
        # The argmax under Gumbel noise is such a sample.
        yield lambda scores, _: (scores.numpy() + rng.gumbel(size=scores.shape)).argmax(axis=1)

    def reset(self) -> None:
        """Begin a new episode."""
        self._memory = None

    @torch.no_grad()
    @one_thread()
    def act(self, observation: Any) -> int:
        """Return the action for one of the environment's own observations."""
        actions, self._memory = self.respond([observation], self._memory or self.blank_memory(1))
        return int(actions[0])

    def respond(
        self, observations: Sequence[Any], memory: Memory, rng: np.random.Generator | None = None
    ) -> tuple[Tensor, Memory]:
        """Return the environment's actions, and the next memory. With `rng`, explore."""
        # A copy, since an environment may draw its next observation into the same array.
        shrunk = self.preprocessor(
            np.array(list(map(self.preprocessor.spec.checked, observations)))
        )
        like = next(chain(self.parameters(), self.buffers()), torch.empty(0))
        with self.exploring(rng) if rng else nullcontext() as choose:
            actions, memory = self.step(torch.from_numpy(shrunk).to(like.device), memory, choose)
        return actions + self.description["first_action"], memory

    def graph(self) -> Graph:
        """Return one step: (observation, memory…) → (action, next_memory…)."""
        spec, memory = self.preprocessor.spec, self.blank_memory(2)
        observations = torch.from_numpy(np.zeros((2, *spec.shape), dtype=spec.dtype))
        if spec.kind == "categories":
            observations += torch.tensor(spec.lows).reshape(spec.shape)
        # An input may not share its name with an output.
        memory = {"last_action" if name == "action" else name: v for name, v in memory.items()}
        outputs = ("action", *(f"next_{name}" for name in memory))
        return Graph(_Step(self), {"observation": observations, **memory}, outputs)


class _Step(nn.Module):
    def __init__(self, policy: DiscretePolicy) -> None:
        super().__init__()
        self.policy = policy
        self.names = tuple(policy.blank_memory(1))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        policy, memory = self.policy, dict(zip(self.names, inputs[1:], strict=True))
        actions, memory = policy.step(preprocess(policy.preprocessor, inputs[0]), memory)
        # Torch 2.8 renames an input that is also an output.
        copies = (memory[name].clone() for name in self.names)
        return actions + policy.description["first_action"], *copies


def preprocess(preprocessor: Preprocessor, observations: Tensor) -> Tensor:
    """Return `preprocessor(observations)`, in operations that ONNX has."""
    if preprocessor.spec.kind == "image":
        return _shrink_images(preprocessor, observations.float().reshape(-1, *preprocessor.layout))
    flat = observations.reshape(-1, math.prod(preprocessor.spec.shape))
    if preprocessor.spec.kind == "vector":
        return flat.float()
    places = flat + torch.tensor(preprocessor.offsets.tolist())
    return (places[:, :, None] == torch.arange(preprocessor.shape[0])).float().sum(dim=1)


def _shrink_images(preprocessor: Preprocessor, images: Tensor) -> Tensor:
    leading, height, width, trailing = preprocessor.layout
    (down, across), (rows, columns, _) = preprocessor.block, preprocessor.shape
    padded = functional.pad(images, (0, 0, 0, columns * across - width, 0, rows * down - height))
    blocks = padded.reshape(-1, leading, rows, down, columns, across, trailing)
    sums = blocks.sum(dim=(3, 5)).permute(0, 2, 3, 1, 4).reshape(-1, *preprocessor.shape)
    area = down * across
    if preprocessor.dtype == np.uint8:
        # The extra half keeps the quotient clear of whole numbers, however it is rounded.
        return ((sums + area // 2 + 0.5) / area).floor().to(torch.uint8)
    return sums / area
