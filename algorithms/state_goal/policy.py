"""A policy on an observation's joined vectors."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from blockrl.algorithms.core.policy import Graph, Memory, Policy
from blockrl.algorithms.core.threads import one_thread
from blockrl.algorithms.goal.export import Bounds
from blockrl.envs.common.adapter import refuse_whole_result
from blockrl.envs.common.errors import InputError
from blockrl.envs.goal.contract import GoalTaskSpec
from blockrl.envs.goal.scaling import scale_actions
from blockrl.envs.state_goal.layout import StateLayout

_CLIP = 5.0


def spaces_of(task_spec: GoalTaskSpec) -> dict[str, Any]:
    """Return the part of a description that the task fixes."""
    return {
        "layout": task_spec.layout.model_dump(mode="json"),
        "action_low": list(task_spec.action_low),
        "action_high": list(task_spec.action_high),
    }


def spread(values: Tensor, goal_size: int) -> Tensor:
    """Return each column's root mean square. A goal's axes share one, as distances mix them."""
    squares = values.double().square().mean(0)
    squares[-goal_size:] = squares[-goal_size:].mean()
    return squares.sqrt().float()


class Standardiser(nn.Module):
    """Brings states to a mean of 0 and a deviation of 1, and clips them."""

    def __init__(self, layout: StateLayout) -> None:
        super().__init__()
        self.goal_size = layout.goal_size
        self.mean = nn.Buffer(torch.zeros(layout.state_size))
        self.gain = nn.Buffer(torch.ones(layout.state_size))

    def fit(self, states: Tensor) -> None:
        """Take the moments of these, [steps, numbers]. One that never changes is left out."""
        self.mean.copy_(states.double().mean(0))
        deviation = spread(states - self.mean, self.goal_size)
        self.gain.copy_(torch.where(deviation > 1e-6 * (1 + self.mean.abs()), 1 / deviation, 0))

    def forward(self, values: Tensor) -> Tensor:
        """Standardise states, or goals, which are their last numbers."""
        size = values.shape[-1]
        return ((values - self.mean[-size:]) * self.gain[-size:]).clamp(-_CLIP, _CLIP)


class StatePolicy(Policy):
    """Moves the achieved goal towards the desired one. `act` has no noise."""

    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__(description)
        self.layout = StateLayout.model_validate(description["layout"])
        self.action_size = len(description["action_low"])
        self.standardise = Standardiser(self.layout)
        self.reset()

    @abstractmethod
    def step(
        self, states: Tensor, goals: Tensor, memory: Memory, noise: Tensor | None = None
    ) -> tuple[Tensor, Memory]:
        """Return actions in [−1, 1] and the next memory. Rollouts, `act` and ONNX all call this.

        Args:
            states: [batch, numbers], ending with the achieved goal.
            goals: The desired ones.
            memory: As the last step left it.
            noise: Standard normal, [batch, axes]. With it, the policy explores.
        """

    def split(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Return the states and the goals in joined vectors."""
        return vectors[..., : self.layout.state_size], vectors[..., self.layout.state_size :]

    def reset(self) -> None:
        """Begin a new episode."""
        self._memory: Memory | None = None

    @torch.no_grad()
    @one_thread()
    def act(self, observation: Mapping[str, Any]) -> NDArray[np.float32]:
        """Return the action, in the environment's bounds."""
        refuse_whole_result(observation)
        actions, self._memory = self.respond([observation], self._memory or self.blank_memory(1))
        return actions[0].numpy()

    def respond(
        self, observations: Sequence[Any], memory: Memory, rng: np.random.Generator | None = None
    ) -> tuple[Tensor, Memory]:
        """Return actions in the environment's bounds, and the next memory. With `rng`, explore."""
        device, shape = self.standardise.mean.device, (len(observations), self.action_size)
        vectors = np.array([self.layout.read_proprio(each) for each in observations])
        noise = torch.tensor(rng.standard_normal(shape, np.float32), device=device) if rng else None
        actions, memory = self.step(*self.split(torch.tensor(vectors).to(device)), memory, noise)
        bounds = self.description["action_low"], self.description["action_high"]
        scaled = scale_actions(actions.cpu().numpy(), *bounds)
        return torch.from_numpy(self.layout.own_actions(scaled, vectors)), memory

    def graph(self) -> Graph:
        """Return `act` on batches of the environment's own arrays, as float32."""
        inputs = {entry.name: torch.zeros(2, *entry.shape) for entry in self.layout.proprio}
        memory = self.blank_memory(2)
        return Graph(_Deployed(self), inputs | memory, ("action", *(f"next_{k}" for k in memory)))

    def check_fit(self, task_spec: GoalTaskSpec) -> None:
        """Raise `InputError` unless a task has this policy's observations and actions."""
        if any(self.description[key] != given for key, given in spaces_of(task_spec).items()):
            bounds = self.description["action_low"], self.description["action_high"]
            raise InputError(
                f"The policy was trained on the spaces {self.layout.space()} and actions within "
                f"{bounds}, and these settings give {task_spec.spaces()}. Change only what leaves "
                "the spaces as they are."
            )


class _Deployed(nn.Module):
    def __init__(self, policy: StatePolicy) -> None:
        super().__init__()
        self.policy, self.bounds = policy, Bounds(policy.description)

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        policy, count = self.policy, len(self.policy.layout.proprio)
        vectors = torch.cat([part.reshape(part.shape[0], -1) for part in inputs[:count]], dim=1)
        memory = dict(zip(policy.blank_memory(1), inputs[count:], strict=True))
        actions, memory = policy.step(*policy.split(vectors), memory)
        scaled: Tensor = self.bounds(actions)
        if at := policy.layout.positions:
            scaled = (vectors[:, at.columns] + scaled).clamp(*map(torch.tensor, (at.low, at.high)))
        return (scaled, *memory.values()) if memory else scaled
