"""The policy of every goal method: an encoder, and an actor on [z, z_g]."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from blockrl.algorithms.core.policy import Graph, Policy
from blockrl.algorithms.goal.encoders import GaussianEncoder, NormedEncoder
from blockrl.algorithms.goal.keypoints import KeypointEncoder
from blockrl.algorithms.goal.networks import Actor
from blockrl.algorithms.goal.settings import GoalSettings
from blockrl.envs.errors import InputError
from blockrl.envs.goal.contract import FRAME_SIZE, Frames, GoalFacts
from blockrl.envs.goal.scaling import resize, resize_matrix, scale_actions

_IMAGES = ("observation", "desired_goal")


def describe(settings: GoalSettings, facts: GoalFacts, encoder: dict[str, Any]) -> dict[str, Any]:
    """Return a policy's description, given what `build_encoder` needs."""
    return {
        **encoder,
        "hidden": list(settings.hidden),
        "relative_goal": settings.relative_goal,
        "image_shape": list(facts.image_shape),
        "action_low": list(facts.action_low),
        "action_high": list(facts.action_high),
    }


def build_encoder(description: Mapping[str, Any]) -> nn.Module:
    """Return the `encoder` that a description names, of the sizes that it gives."""
    kind, latent_size = description["encoder"], description["latent_size"]
    if kind == "gaussian":
        return GaussianEncoder(latent_size)
    if kind == "keypoints":
        return KeypointEncoder(latent_size, description["channels"], description["objects"])
    return NormedEncoder(latent_size, description["channels"])


class GoalPolicy(Policy):
    """Moves towards the goal image. It has no memory, and `act` has no noise."""

    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__(description)
        self.encoder = build_encoder(description)
        self.actor = Actor(
            description["latent_size"],
            description["hidden"],
            len(description["action_low"]),
            description["relative_goal"],
        )

    def encode(self, frames: Frames) -> Tensor:
        """Return the latents of 48×48 frames."""
        latents: Tensor = self.encoder(torch.tensor(frames))
        return latents

    def forward(self, frames: Tensor, goals: Tensor) -> Tensor:
        """Return actions in [−1, 1], given 48×48 frames and goals."""
        actions: Tensor = self.actor(self.actor.states(self.encoder(frames), self.encoder(goals)))
        return actions

    @torch.no_grad()
    def act(self, observation: Mapping[str, Frames]) -> NDArray[np.float32]:
        """Return the action, in the environment's bounds, for its goal dictionary."""
        frames = [torch.tensor(resize(self._image(observation, key))[None]) for key in _IMAGES]
        bounds = self.description["action_low"], self.description["action_high"]
        return scale_actions(self(*frames)[0].numpy(), *bounds)

    def graph(self) -> Graph:
        """Return `act` on batches of the environment's own images, as bytes."""
        shape = (2, *self.description["image_shape"])
        images = {key: torch.zeros(shape, dtype=torch.uint8) for key in _IMAGES}
        return Graph(_Deployed(self), images, ("action",))

    def _image(self, observation: Any, key: str) -> Frames:
        shape = tuple(self.description["image_shape"])
        if not isinstance(observation, Mapping) or key not in observation:
            raise InputError(
                f"The observation has no {key!r}. Give the environment's own: a dictionary "
                "with the images 'observation' and 'desired_goal'."
            )
        image = np.ascontiguousarray(observation[key])
        if image.shape != shape or image.dtype != np.uint8:
            raise InputError(
                f"{key!r} is {image.dtype} of shape {image.shape}. This policy was trained on "
                f"uint8 images of shape {shape}: give it one of those."
            )
        return image


class _Deployed(nn.Module):
    """The policy between `resize` and `scale_actions`, all in torch."""

    def __init__(self, policy: GoalPolicy) -> None:
        super().__init__()
        self.policy = policy
        height, width, _ = policy.description["image_shape"]
        self.resizes = (height, width) != (FRAME_SIZE, FRAME_SIZE)
        self.rows = nn.Buffer(torch.tensor(resize_matrix(height)))
        self.columns = nn.Buffer(torch.tensor(resize_matrix(width)))
        self.low = nn.Buffer(torch.tensor(policy.description["action_low"]).float())
        self.high = nn.Buffer(torch.tensor(policy.description["action_high"]).float())

    def forward(self, observation: Tensor, desired_goal: Tensor) -> Tensor:
        actions = self.policy(self._resize(observation), self._resize(desired_goal))
        scaled: Tensor = (self.high + self.low) / 2 + (self.high - self.low) / 2 * actions
        return scaled.clamp(self.low, self.high)

    def _resize(self, images: Tensor) -> Tensor:
        if not self.resizes:
            return images
        planes = self.rows @ images.float().permute(0, 3, 1, 2) @ self.columns.T
        return (planes + 0.501).floor().permute(0, 2, 3, 1)
