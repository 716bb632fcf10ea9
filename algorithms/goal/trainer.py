"""A goal method's learner: a buffer, a policy, and the parts that train it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Generator, Tensor

from blockrl.algorithms.core.devices import native_bfloat16
from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.core.packing import Packed
from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.core.trainer import Trainer, mean_terms
from blockrl.algorithms.core.updates.objective import Batch, Objective, Terms
from blockrl.algorithms.goal.buffer import EpisodeBuffer
from blockrl.algorithms.goal.control import SACController
from blockrl.algorithms.goal.format_1 import upgraded
from blockrl.algorithms.goal.parts import (
    Augmentation,
    Controller,
    Goals,
    LossTerm,
    Part,
    Representation,
    Reward,
)
from blockrl.algorithms.goal.plan import buffer_layout
from blockrl.algorithms.goal.policy import GoalPolicy, describe
from blockrl.algorithms.goal.settings import GoalSettings
from blockrl.algorithms.goal.windows import by_length
from blockrl.algorithms.plugins import require_subclass
from blockrl.envs.goal.contract import GoalTaskSpec


@dataclass(frozen=True)
class GoalParts:
    """The class for each role, and further loss terms by name. A call makes their trainer."""

    representation: type[Representation[Any]] = Representation
    augmentation: type[Augmentation[Any]] = Augmentation
    goals: type[Goals[Any]] = Goals
    reward: type[Reward[Any]] = Reward
    controller: type[Controller[Any]] = SACController
    losses: Mapping[str, LossTerm] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for base in (Representation, Augmentation, Goals, Reward, Controller):
            role = base.__name__.lower()
            require_subclass(f"A method's `{role}`", getattr(self, role), base)

    def __call__(self, settings: Any, task_spec: Any, device: torch.device) -> "GoalTrainer":
        """Return a new trainer."""
        return GoalTrainer(settings, task_spec, device, self)


class GoalTrainer(Trainer[Any, GoalTaskSpec]):
    """The one trainer of all goal methods."""

    policy: GoalPolicy
    unsaved = ("losses",)

    def __init__(
        self,
        settings: GoalSettings,
        task_spec: GoalTaskSpec,
        device: torch.device,
        parts: GoalParts,
    ) -> None:
        super().__init__(settings, task_spec, device)
        layout, actions = task_spec.layout, len(task_spec.action_low)
        sizes = buffer_layout(settings, task_spec)
        self.buffer = EpisodeBuffer(sizes, actions, device, layout.frame_shape)
        self.proprio = torch.zeros((self.buffer.slots, layout.proprio_size), device=device)
        self._goal_rows = torch.tensor(layout.goal_rows()).to(device)[:, None, None]
        self.losses = tuple(parts.losses.items())
        encoder = parts.representation.describe_encoder(settings, actions)
        self.policy = GoalPolicy(describe(settings, task_spec, encoder))
        self.policy.encoder.load_pretrained(settings.encoder_weights)
        self.policy.to(device)
        self.controller = parts.controller(self)
        self.representation = parts.representation(self)
        self.augmentation = parts.augmentation(self)
        self.goals = parts.goals(self)
        self.reward = parts.reward(self)

    @property
    def parts(self) -> Sequence[Part[Any]]:
        """One for each role."""
        return self.controller, self.representation, self.augmentation, self.goals, self.reward

    @property
    def graphed(self) -> bool:
        """Whether updates are replayed as CUDA graphs."""
        alone = self.ranks == 1 and self.device.type == "cuda"
        return bool(self.settings.cuda_graphs) and alone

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
        self._update_parts()

    def bytes_beside_frames(self) -> int:
        """Return about what a checkpoint holds besides frames."""
        blobs = Packed({**self.state_dict(), "buffer": self.buffer.actions}).manifest["blobs"]
        return sum(dict(chunk for blob in blobs for chunk in blob).values())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Copy a saved state in."""
        super().load_state_dict(upgraded(state))
        self._update_parts()

    def rows(self, batch_size: int) -> int:
        """Return this rank's part of a batch size. It draws those rows itself, from `noise`."""
        return len(self.share(range(batch_size)))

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

    def train(
        self,
        objective: Objective,
        count: int,
        *,
        tolerant: bool = False,
        batches: Callable[[int], Batch] = lambda _: {},
        at_once: int = 0,
    ) -> Metrics:
        """As `fit`, for a loss in parts. `batches` may draw for `at_once` steps at a time."""
        objective, most = replace(objective, dtype=self.products(tolerant)), at_once or count
        sizes = [min(most, count - done) for done in range(0, count, most or 1)]
        sums = [self.updater.run(objective, size, batches(size)) for size in sizes]
        self.average_norms(self.policy.encoder)
        return {name: float(x) for name, x in mean_terms(sums, count).items()} if count else {}

    def products(self, tolerant: bool) -> torch.dtype:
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
