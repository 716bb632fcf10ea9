"""The policy of every goal method: an encoder, and an actor on [z, z_g]."""

import inspect
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from blockrl.algorithms.core.policy import Graph, Memory, Policy
from blockrl.algorithms.core.threads import one_thread
from blockrl.algorithms.goal.export import LOST, graph_of
from blockrl.algorithms.goal.networks.actor_critic import Actor
from blockrl.algorithms.goal.networks.context import Context
from blockrl.algorithms.goal.networks.encoders import Encoder
from blockrl.algorithms.goal.networks.registry import find_encoder
from blockrl.algorithms.goal.settings.shared import GoalSettings
from blockrl.envs.common.adapter import refuse_whole_result
from blockrl.envs.common.errors import InputError
from blockrl.envs.goal.contract import Frames, GoalTaskSpec
from blockrl.envs.goal.layout import ObservationLayout
from blockrl.envs.goal.scaling import image_sides, scale_actions

Exploration = Callable[[int, Tensor, Tensor], Tensor]
"""Is given a step's index, its latents and the sampled actions. Returns the actions to take."""
_SAME_ASPECT = 0.05


def describe(
    settings: GoalSettings, task_spec: GoalTaskSpec, encoder: dict[str, Any]
) -> dict[str, Any]:
    """Return a policy's description, given what `build_encoder` needs."""
    return {
        **encoder,
        "hidden": list(settings.hidden),
        "relative_goal": settings.relative_goal,
        "layout": task_spec.layout.model_dump(mode="json"),
        "action_low": list(task_spec.action_low),
        "action_high": list(task_spec.action_high),
    }


def build_encoder(description: Mapping[str, Any], layout: ObservationLayout) -> Encoder:
    """Return the `encoder` that a description names, with those of its sizes that it takes."""
    encoder: Callable[..., Encoder] = find_encoder(description["encoder"])
    taken = inspect.signature(encoder).parameters.keys() & description & {"channels", "objects"}
    return encoder(layout, description["latent_size"], **{key: description[key] for key in taken})


class GoalPolicy(Policy):
    """Moves towards the goal image. Its memory is a stack of latents, and `act` has no noise."""

    can_be_lost = False
    """Whether it can tell that it does not see."""

    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__(description)
        self.layout = ObservationLayout.model_validate(description["layout"])
        self.encoder = build_encoder(description, self.layout)
        self.context = Context(self.layout, description["latent_size"])
        self.actor = self._new_actor()
        self.reset()

    def reset(self) -> None:
        """Begin a new episode."""
        self._memory: Memory | None = None

    def encode(self, frames: Frames) -> Tensor:
        """Return the latents of frames in the layout."""
        latents: Tensor = self.encoder(torch.tensor(frames))
        return latents

    def adoptable(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the weights that it starts from, given those of another run's policy."""
        return weights

    def encode_goals(self, goals: Tensor) -> Tensor:
        """Return what `step` takes for these goal images."""
        latents: Tensor = self.encoder(goals)
        return latents

    @property
    def lost(self) -> bool:
        """Whether the last `act` held still because the policy could not see."""
        return bool((self._memory or {}).get(LOST, False))

    @property
    def remembered(self) -> int:
        """How many earlier latents it keeps."""
        return self.layout.frames - 1

    def exploration(self, rng: np.random.Generator, steps: int, count: int) -> Exploration | None:
        """Return what changes its actions in so many exploring episodes, if anything does."""
        return None

    def blank_memory(self, count: int) -> Memory:
        """Return zeros for so many new episodes. Most policies remember nothing."""
        if not (remembered := self.remembered):
            return {}
        earlier = self.context.gain.new_zeros(count, remembered, self.actor.latent_size)
        return {"earlier_latents": earlier, "started": earlier.new_zeros(count)}

    def step(
        self,
        frames: Tensor,
        proprio: Tensor,
        goals: Tensor,
        memory: Memory,
        noise: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Memory]:
        """Take in one frame an episode. Rollouts, `act`, ONNX and RLlib's module all call this.

        Args:
            frames: In the layout.
            proprio: Likewise.
            goals: From `encode_goals`.
            memory: As the last step left it.
            noise: Standard normal, [batch, axes]. Without it, the action is the mean.

        Returns:
            Actions in [−1, 1], the frames' latents, and the memory for the next step.
        """
        seen = self.encoder(frames)
        return self._actor_step(seen, seen, proprio, goals, memory, noise)

    def _actor_step(
        self,
        seen: Tensor,
        tracked: Tensor,
        proprio: Tensor,
        goals: Tensor,
        memory: Memory,
        noise: Tensor | None,
    ) -> tuple[Tensor, Tensor, Memory]:
        """Act on the `seen` latents at an episode's first step, and later on the `tracked` ones."""
        # An episode's first latents fill all of its stack.
        stack = seen[:, None].expand(-1, self.layout.frames, -1)
        if self.remembered:
            earlier, started = memory["earlier_latents"], memory["started"]
            later = torch.cat([tracked[:, None], earlier], dim=1)[:, : self.layout.frames]
            stack = torch.where(started[:, None, None] > 0, later, stack)
            kept = stack[:, : earlier.shape[1]]
            memory = {"earlier_latents": kept, "started": torch.ones_like(started)}
        states = self.actor.states(stack[:, 0], goals, self.context(stack, proprio))
        actions = self.actor(states) if noise is None else self.actor.sample(states, noise)[0]
        return actions, stack[:, 0], memory

    @torch.no_grad()
    @one_thread()
    def act(self, observation: Mapping[str, Any]) -> NDArray[np.float32]:
        """Return the action, in the environment's bounds. Images may have any size and form."""
        refuse_whole_result(observation)
        actions, memory = self.respond([observation], self._memory or self.blank_memory(1))
        self._check_aspects(observation)
        self._memory = memory
        return actions[0].numpy()

    def respond(
        self, observations: Sequence[Any], memory: Memory, rng: np.random.Generator | None = None
    ) -> tuple[Tensor, Memory]:
        """Return actions in the environment's bounds, and the next memory. With `rng`, explore."""
        layout, device = self.layout, self.context.gain.device
        frames, goals, proprio = (
            torch.tensor(np.array([read(each) for each in observations]), device=device)
            for read in (layout.read_frame, layout.read_goal, layout.read_proprio)
        )
        bounds = self.description["action_low"], self.description["action_high"]
        shape = len(frames), len(bounds[0])
        noise = torch.tensor(rng.standard_normal(shape, np.float32), device=device) if rng else None
        actions, _, memory = self.step(frames, proprio, self.encode_goals(goals), memory, noise)
        scaled = scale_actions(actions.cpu().numpy(), *bounds)
        return torch.from_numpy(layout.own_actions(scaled, proprio.cpu().numpy())), memory

    def graph(self) -> Graph:
        """Return `act` on batches of the environment's own arrays."""
        return graph_of(self)

    def check_fit(self, task_spec: GoalTaskSpec) -> None:
        """Raise `InputError` unless a task has this policy's observations and actions."""

        def shape(layout: ObservationLayout, low: Any, high: Any) -> str:
            return (
                f"{len(layout.cameras)} cameras of size {layout.size}, {layout.frames} frames, "
                f"{layout.proprio_size} numbers of proprio and actions from {low} to {high}"
            )

        own = shape(self.layout, self.description["action_low"], self.description["action_high"])
        if own != (
            given := shape(
                task_spec.layout, list(task_spec.action_low), list(task_spec.action_high)
            )
        ):
            raise InputError(
                f"The policy was trained on the spaces of {own}, and these settings give {given}. "
                "Change only what leaves the spaces as they are."
            )

    def _new_actor(self, kind: Callable[..., Actor] = Actor) -> Actor:
        sizes = self.description
        return kind(
            sizes["latent_size"],
            sizes["hidden"],
            len(sizes["action_low"]),
            sizes["relative_goal"],
            self.context.size,
        )

    def _check_aspects(self, observation: Mapping[str, Any]) -> None:
        for image in self.layout.images:
            height, width = image_sides(image.find(observation).shape)
            own_height, own_width = image_sides(image.shape)
            if abs(math.log(width * own_height / (height * own_width))) > _SAME_ASPECT:
                warnings.warn(
                    f"{image} is {width}×{height}, and is squeezed to the shape of the "
                    f"{own_width}×{own_height} images that the policy learned from. If the camera "
                    "sees more to the sides than it did then, crop it first.",
                    stacklevel=4,
                )
