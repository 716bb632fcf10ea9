"""The base of every policy for discrete targets: batched, with its memory in the open."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from blockrl.algorithms.core.policy import Graph, Policy
from blockrl.envs.discrete.contract import DiscreteFacts
from blockrl.envs.discrete.observations import ObservationSpec, Shrinker

Memory = dict[str, Tensor]
"""What a policy keeps of its episodes, a row an episode. All zeros before the first step."""


def describe_target(facts: DiscreteFacts, image_size: int) -> dict[str, Any]:
    """Return the part of a description that `DiscretePolicy` reads."""
    return {
        "observation": facts.observation.to_json(),
        "image_size": image_size,
        "horizon": facts.simulator.horizon,
        "actions": facts.simulator.actions,
        "first_action": facts.first_action,
    }


class DiscretePolicy(Policy):
    """A subclass writes `forward`, and `blank_memory` if it remembers anything."""

    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__(description)
        spec = ObservationSpec.from_json(description["observation"])
        self.shrinker = Shrinker(spec, description["image_size"])
        self.horizon: int = description["horizon"]
        self.actions: int = description["actions"]
        self._memory: Memory | None = None

    def blank_memory(self, count: int) -> Memory:
        """Return zeros for so many new episodes.

        Two entries, both int64 [count], are kept up to date for a policy that has them: `step`,
        the steps taken so far, and `action`, the last action that the target was asked for.
        """
        return {}

    def forward(self, observations: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        """Take in one observation an episode. A pure function, which ONNX can trace.

        Args:
            observations: [batch, *shrinker.shape] in `shrinker.dtype`.
            memory: As the last step left it. Its `step` stays below the horizon.

        Returns:
            A score for each action, [batch, actions], whose argmax is the policy's choice; and
            the entries of the memory that change.
        """
        raise NotImplementedError

    def remember(self, memory: Memory, changes: Memory, actions: Tensor) -> Memory:
        """Return the memory for the next step, once `actions` have been asked for."""
        memory = memory | changes
        if "step" in memory:
            memory["step"] = (memory["step"] + 1).clamp(max=self.horizon - 1)
        if "action" in memory:
            memory["action"] = actions
        return memory

    def decide(self, observations: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        """Return the best actions, counted from 0, and the memory for the next step."""
        scores, changes = self.forward(observations, memory)
        actions = scores.argmax(dim=1)
        return actions, self.remember(memory, changes, actions)

    def reset(self) -> None:
        """Begin a new episode."""
        self._memory = None

    @torch.no_grad()
    def act(self, observation: Any) -> int:
        """Return the action for one of the environment's own observations."""
        # A copy, since an environment may draw its next observation into the same array.
        shrunk = self.shrinker(self.shrinker.spec.checked(observation)[None]).copy()
        memory = self.blank_memory(1) if self._memory is None else self._memory
        actions, self._memory = self.decide(torch.from_numpy(shrunk), memory)
        return int(actions[0]) + int(self.description["first_action"])

    def graph(self) -> Graph:
        """Return one step: (observation, memory…) → (action, next_memory…)."""
        spec, memory = self.shrinker.spec, self.blank_memory(2)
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
        actions, memory = policy.decide(shrink(policy.shrinker, inputs[0]), memory)
        return actions + policy.description["first_action"], *(memory[n] for n in self.names)


def shrink(shrinker: Shrinker, observations: Tensor) -> Tensor:
    """Return `shrinker(observations)`, in operations that ONNX has."""
    if shrinker.spec.kind == "image":
        return _shrink_images(shrinker, observations.float().reshape(-1, *shrinker.layout))
    flat = observations.reshape(-1, math.prod(shrinker.spec.shape))
    if shrinker.spec.kind == "vector":
        return flat.float()
    places = flat + torch.tensor(shrinker.offsets.tolist())
    return (places[:, :, None] == torch.arange(shrinker.shape[0])).float().sum(dim=1)


def _shrink_images(shrinker: Shrinker, images: Tensor) -> Tensor:
    leading, height, width, trailing = shrinker.layout
    (down, across), (rows, columns, _) = shrinker.block, shrinker.shape
    padded = functional.pad(images, (0, 0, 0, columns * across - width, 0, rows * down - height))
    blocks = padded.reshape(-1, leading, rows, down, columns, across, trailing)
    sums = blocks.sum(dim=(3, 5)).permute(0, 2, 3, 1, 4).reshape(-1, *shrinker.shape)
    area = down * across
    if shrinker.dtype == np.uint8:
        # The extra half keeps the quotient clear of whole numbers, however it is rounded.
        return ((sums + area // 2 + 0.5) / area).floor().to(torch.uint8)
    return sums / area
