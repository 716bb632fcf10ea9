"""The roles in a goal method's learner. Each class is also the plainest part for its role."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

import torch
from torch import Generator, Tensor

from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.core.state import Stateful
from blockrl.algorithms.core.updates.objective import Terms
from blockrl.algorithms.goal.sac import euclidean
from blockrl.algorithms.goal.settings import GoalSettings
from blockrl.envs.goal.contract import Frames

if TYPE_CHECKING:
    from blockrl.algorithms.goal.trainer import GoalTrainer

S = TypeVar("S", bound=GoalSettings)

# Frames encoded at once: on a CPU, few enough that their activations stay in its cache.
_CPU_CHUNK, _GPU_CHUNK = 128, 2048


class EncoderBatch(NamedTuple):
    """What a representation's encoder has just been shown, a row a frame."""

    slots: Tensor
    """In the trainer's `buffer`."""
    frames: Tensor
    """After the augmentation."""
    latents: Tensor


LossTerm = Callable[["GoalTrainer", EncoderBatch], Tensor]
"""Returns a scalar, already weighted, which is added to the representation's loss."""


class Part(Stateful, Generic[S]):
    """One part of a `GoalTrainer`. The public attributes that a subclass sets are saved.

    It must draw from `noise`, or from `trainer.common_generator()` where all ranks must agree.
    """

    def __init__(self, trainer: "GoalTrainer") -> None:
        self.trainer, self.buffer, self.policy = trainer, trainer.buffer, trainer.policy
        self.settings: S = trainer.settings
        self.device, self.noise = trainer.device, trainer.noise
        super().__init__()

    def add(self, slots: Tensor, batch: Arrays) -> None:
        """Take note of new episodes of one domain, in slots [episodes, steps + 2]."""

    def update(self) -> None:
        """Recompute what follows from the buffer and the latents. They have just changed."""


class Augmentation(Part[S]):
    """Changes what the encoder is shown. This one changes nothing."""

    def show(self, slots: Tensor, generator: Generator) -> Tensor:
        """Return the frames in these slots, in 0…255."""
        return self.buffer.frames.index_select(0, slots)

    def renew(self) -> None:
        """Get ready for a round of gradient steps."""


class Representation(Part[S]):
    """Trains the policy's encoder, and keeps each stored frame's latent. This one only keeps."""

    default_encoder: ClassVar[str] = "normed"
    caches: ClassVar[bool] = True
    """False leaves `latents` empty, for a method that reads frames in every update."""

    def __init__(self, trainer: "GoalTrainer") -> None:
        super().__init__(trainer)
        shape = (self.buffer.slots * self.caches, self.policy.actor.latent_size)
        self.latents = torch.zeros(shape, device=self.device)

    @classmethod
    def describe_encoder(cls, settings: Any, action_size: int) -> dict[str, Any]:
        """Return the encoder's name, and its sizes: `latent_size` and any `channels`."""
        sizes = {"latent_size": 16} | settings.model_dump(include={"latent_size", "channels"})
        return {"encoder": settings.encoder or cls.default_encoder, **sizes}

    def add(self, slots: Tensor, batch: Arrays) -> None:
        """Encode new episodes."""
        if self.caches:
            self.encode(slots.flatten(), batch["domain"])

    @torch.no_grad()
    def encode(self, slots: Tensor, domain: int) -> None:
        """Fill `latents` for these slots."""
        for chunk in self.chunks(slots):
            self.latents[chunk] = self.policy.encoder(self.buffer.frames.index_select(0, chunk))

    def chunks(self, slots: Tensor) -> Iterator[Tensor]:
        """Yield as many slots at a time as suit the device."""
        return iter(slots.split(_CPU_CHUNK if self.device.type == "cpu" else _GPU_CHUNK))

    def log_density(self, slots: Tensor) -> Tensor:
        """Return how common the frames in these slots are, up to a constant."""
        return torch.zeros(len(slots), device=self.device)

    def reconstructions(self, count: int) -> Frames | None:
        """Return rows of stored frames and their reconstructions, if it makes any."""
        return None

    def with_loss_terms(
        self, loss: Tensor, terms: Terms, batch: EncoderBatch
    ) -> tuple[Tensor, Terms]:
        """Return a loss and its terms, with the method's further `losses` added."""
        more = {f"loss/{name}": term(self.trainer, batch) for name, term in self.trainer.losses}
        return sum(more.values(), loss), terms | more


class Goals(Part[S]):
    """Says what to explore towards, and what to learn to reach. This one keeps the task's goals."""

    skewed = False
    """Whether rare frames are favoured, for which the representation must give densities."""

    def propose_goals(self, domains: Sequence[int]) -> Frames | None:
        """Return a goal image to explore towards in each of `domains`, or None for the task's."""
        return None

    def draw_frames(self, domains: Tensor, generator: Generator) -> Tensor:
        """Return the slot of a frame in each of `domains`."""
        return self.buffer.draw_steps(domains, generator) + 1

    def draw_steps(self, domains: Tensor) -> tuple[Tensor, Tensor]:
        """Return the slot before a step in each of `domains`, and the latents of a goal for it."""
        slots = self.buffer.draw_steps(domains, self.noise)
        return slots, self.trainer.representation.latents[self.buffer.last[slots] + 1]


class Reward(Part[S]):
    """Scores a step against a goal. This one is r = −‖z′ − z_g‖."""

    privileged: ClassVar[bool] = False
    """If true, every episode plays for the task's goal, and its batch has the true `distances`."""

    def __call__(self, slots: Tensor, next_latents: Tensor, goals: Tensor) -> Tensor:
        """Return the rewards of the steps after `slots`."""
        return -euclidean(next_latents - goals)


class Controller(Part[S]):
    """Trains the policy's actor. A method's `training_step` calls a subclass's own methods."""
