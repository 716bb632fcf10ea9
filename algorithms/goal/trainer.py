"""A goal method's learner, and the roles of its parts. Each role's class is its plainest part."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import torch
from torch import Generator, Tensor

from blockrl.algorithms.core.cost import Footprint
from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.core.settings import Stop
from blockrl.algorithms.core.state.stateful import Stateful
from blockrl.algorithms.core.trainer import Trainer
from blockrl.algorithms.core.updates.devices import native_bfloat16
from blockrl.algorithms.core.updates.objective import Objective, Terms
from blockrl.algorithms.goal.control.sac import euclidean
from blockrl.algorithms.goal.policy import GoalPolicy, describe
from blockrl.algorithms.goal.replay.buffer import EpisodeBuffer
from blockrl.algorithms.goal.replay.plan import buffer_layout, filled_slots
from blockrl.algorithms.goal.replay.windows import by_length
from blockrl.algorithms.goal.settings.shared import GoalSettings
from blockrl.envs.common.tally import TALLY
from blockrl.envs.goal.contract import Frames, GoalTaskSpec

S = TypeVar("S", bound=GoalSettings)

# Frames encoded at once: on a CPU, few enough that their activations stay in its cache.
_CPU_CHUNK, _GPU_CHUNK = 128, 2048
_ACTIVATIONS = 40
"""An allowance for the bytes that a network works with, for each byte of a frame."""
ENCODED = {False: "frames encoded", True: "frames encoded and weighed"}
"""The units of `refresh`, by whether it skews."""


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

    policy_class: ClassVar[type[GoalPolicy]] = GoalPolicy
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

    def scratch_bytes(self) -> int:
        """Return the size of any large arrays that it keeps and does not save."""
        return 0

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


class GoalTrainer(Trainer[Any, GoalTaskSpec]):
    """The one trainer of all goal methods."""

    policy: GoalPolicy
    unsaved = ("losses",)

    def __init__(
        self,
        settings: GoalSettings,
        task_spec: GoalTaskSpec,
        device: torch.device,
        parts: Any,
    ) -> None:
        """Make a part of each class that `parts`, a `GoalParts`, names."""
        super().__init__(settings, task_spec, device)
        layout, actions = task_spec.layout, len(task_spec.action_low)
        sizes = buffer_layout(settings, task_spec)
        self.buffer = EpisodeBuffer(sizes, actions, device, layout.frame_shape)
        self.proprio = torch.zeros((self.buffer.slots, layout.proprio_size), device=device)
        self._goal_rows = torch.tensor(layout.goal_rows()).to(device)[:, None, None]
        self.losses: tuple[tuple[str, LossTerm], ...] = tuple(parts.losses.items())
        encoder = parts.representation.describe_encoder(settings, actions)
        self.policy = parts.representation.policy_class(describe(settings, task_spec, encoder))
        self.policy.encoder.load_pretrained(settings.encoder_weights)
        self.policy.to(device)
        self.controller: Controller[Any] = parts.controller(self)
        self.representation: Representation[Any] = parts.representation(self)
        self.augmentation: Augmentation[Any] = parts.augmentation(self)
        self.goals: Goals[Any] = parts.goals(self)
        self.reward: Reward[Any] = parts.reward(self)

    @property
    def parts(self) -> Sequence[Part[Any]]:
        """One for each role."""
        return self.controller, self.representation, self.augmentation, self.goals, self.reward

    def store(self, *lists: Sequence[Arrays]) -> None:
        """Add batches of episodes. Each has a `domain` and `lengths`, and may be `aligned`."""
        batches = [part for listed in lists for batch in listed for part in by_length(batch)]
        if self.task_spec.layout.proprio and not any(self.buffer.sizes):
            readings = [torch.tensor(batch["proprio"]).flatten(0, 1) for batch in batches]
            self.policy.context.standardise(torch.cat(readings).to(self.device))
        for batch in batches:
            slots = self.buffer.add(batch["domain"], batch, aligned=batch["aligned"])
            if self.task_spec.layout.proprio:
                for episode, proprio in zip(slots, batch["proprio"], strict=True):
                    self.proprio[episode[:-1]] = torch.tensor(proprio).to(self.device)
            for part in self.parts:
                part.add(slots, batch)
        self.buffer.index()
        self._update_parts()

    def refresh(self, skewed: bool = False) -> None:
        """Recompute the latent of every frame in replay, and if `skewed` its weight."""
        self.goals.skewed = skewed
        for domain, slots in enumerate(self.buffer.replay_slots()):
            self.representation.encode(slots, domain)
            TALLY.add(ENCODED[skewed], len(slots))
        self._update_parts()

    def footprint(self, stop: Stop) -> Footprint:
        """Return what a whole run needs."""
        rest, frame = super().footprint(stop).checkpoint, self.buffer.frames[0].nbytes
        filled = filled_slots(self.settings, self.task_spec, stop)
        scratch = self.representation.scratch_bytes()
        held = filled * frame + scratch * filled // self.buffer.slots
        whole = self.buffer.frames.nbytes + scratch + _ACTIVATIONS * _GPU_CHUNK * frame
        return Footprint(rest + held, rest + whole, rest + filled * frame)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Copy a saved state in."""
        super().load_state_dict(state)
        self._update_parts()

    def adopt(self, state: dict[str, Any]) -> None:
        """Start from another run's weights."""
        super().adopt(state | {"policy": self.policy.adoptable(state["policy"])})

    def fit(
        self,
        optimizer: torch.optim.Optimizer,
        loss: Callable[[], tuple[Tensor, Terms]],
        count: int,
        *,
        after: Callable[[], None] = lambda: None,
        tolerant: bool = False,
    ) -> Metrics:
        """Take `count` gradient steps, and return the means of the loss's terms.

        Args:
            optimizer: From `adam`.
            loss: Draws a batch, and returns its loss and that loss's terms by column.
            count: How many.
            after: Follows each step.
            tolerant: Rounding does this loss no harm, so `precision: auto` may choose bfloat16.
        """
        return self.train(Objective.of(optimizer, loss, after=after), count, tolerant=tolerant)

    def train(self, objective: Objective, count: int, *, tolerant: bool = False) -> Metrics:
        """As `fit`, for a loss in parts."""
        sums = self.updater.run(replace(objective, dtype=self.autocast_dtype(tolerant)), count, {})
        self.average_norms(self.policy.encoder)
        return {name: float(total / count) for name, total in sums.items()}

    def autocast_dtype(self, tolerant: bool) -> torch.dtype:
        """Return the type of an update's products, as `fit` chooses it."""
        precision, device = self.settings.precision, self.device.type
        gains = precision == "auto" and tolerant and device == "cpu" and native_bfloat16()
        mixed = gains or (precision == "bfloat16" and device != "meta")
        return torch.bfloat16 if mixed else torch.float32

    def average_norms(self, network: torch.nn.Module) -> None:
        """Average its batch norms' moments, since each rank has seen rows of its own."""
        for norm in network.modules():
            if isinstance(norm, torch.nn.BatchNorm2d) and norm.training:
                self.average([kept for kept in norm.buffers() if kept.is_floating_point()])

    def context(self, slots: Tensor, encode: Callable[[Tensor], Tensor], *newest: Tensor) -> Tensor:
        """Return what the actor knows beside a latent and a goal, at the frames in `slots`.

        Args:
            slots: [batch].
            encode: Returns the latents of slots.
            *newest: The latents of these frames, and of any before them that are at hand.
        """
        stack, frames = torch.stack(newest, dim=1).detach(), self.task_spec.layout.frames
        if frames > len(newest):
            earlier = self.buffer.stacked(slots, frames)[:, len(newest) :]
            with torch.no_grad():
                latents = encode(earlier.flatten()).unflatten(0, earlier.shape)
            stack = torch.cat([stack, latents], dim=1)
        context: Tensor = self.policy.context(stack[:, :frames], self.proprio[slots])
        return context

    def as_frames_or_goals(self, frames: Tensor) -> Tensor:
        """Blacken, in half of the frames, the cameras that take no goal image.

        An encoder that trains on these gives a task's goal the latents of the state that it shows.
        """
        if all(camera.goal for camera in self.task_spec.layout.cameras):
            return frames
        whole = torch.rand((len(frames), 1, 1, 1), generator=self.noise, device=self.device) < 0.5
        return frames * (whole | self._goal_rows)

    def common_generator(self) -> Generator:
        """Return a generator on the device that, unlike `noise`, is the same on every rank."""
        return Generator(self.noise.device).manual_seed(int(self.rng.integers(2**63)))

    def _update_parts(self) -> None:
        for part in self.parts:
            part.update()
