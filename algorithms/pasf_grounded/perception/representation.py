"""Grounded PA-SF's representation. It has a latent an action for the hand, then two an object."""

import math
from typing import Any

import torch
from torch import Tensor

from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.goal.replay.hindsight import skew_weights
from blockrl.algorithms.goal.trainer import GoalTrainer, Representation
from blockrl.algorithms.pasf_grounded.control.policy import GroundedPolicy
from blockrl.algorithms.pasf_grounded.perception import losses
from blockrl.algorithms.pasf_grounded.perception.eigenmap import crossing
from blockrl.algorithms.pasf_grounded.perception.states import AlignedStates
from blockrl.algorithms.pasf_grounded.perception.student import Student
from blockrl.algorithms.pasf_grounded.perception.teacher import HandTeacher
from blockrl.algorithms.pasf_grounded.perception.uncertainty import Uncertainty
from blockrl.algorithms.pasf_grounded.segmentation.finder import ObjectFinder
from blockrl.algorithms.pasf_grounded.segmentation.matte import Matte
from blockrl.algorithms.pasf_grounded.segmentation.still_matte import StillMatte
from blockrl.algorithms.pasf_grounded.settings import PASFGroundedSettings

_LEAST_EXPLAINED = 0.15
"""Of an action that moves something in view."""
_STEP_LENGTH = 1.0
_CHECKED = 0.1
"""Batches on which the encoder's errors are measured, for each of its updates."""
_PLANNING = {
    *("model_hidden", "members", "gamma", "plans", "plan_steps", "plan_rounds"),
    *("approach_weight", "hand_weight", "curiosity"),
}


class GroundedRepresentation(Representation[PASFGroundedSettings]):
    """Measures what its assumptions are worth. What to do about that is the caller's choice."""

    policy_class = GroundedPolicy
    default_encoder = "spatial-softmax"
    unsaved = ("states",)

    def __init__(self, trainer: GoalTrainer) -> None:
        super().__init__(trainer)
        domains, shape = self.buffer.layout.domains, trainer.task_spec.layout.frame_shape
        self.matte = Matte(domains, shape) if domains > 1 else StillMatte(shape)
        self.states = AlignedStates(self.buffer, self.matte.to(self.device))
        self.teacher = HandTeacher(trainer, self.states)
        self.finder = ObjectFinder(trainer, self.states)
        self.student = Student(trainer)
        self.uncertainty = Uncertainty(trainer)
        self.refreshed = 0
        """Frames of replay that have been encoded again."""
        self._new: list[Tensor] = []
        """The first state of each episode that has yet to be labelled."""

    @classmethod
    def describe_encoder(cls, settings: Any, action_size: int) -> dict[str, Any]:
        """Return the student's sizes, and those of what acts on its latents."""
        planner = settings.model_dump(mode="json", include=_PLANNING)
        return super().describe_encoder(settings, action_size) | {
            "latent_size": action_size + 2 * settings.objects,
            "related_objects": settings.objects,
            "planner": planner if settings.controller == "planner" else None,
            "lost_above": settings.lost_above,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take over a saved state. The buffer has been loaded, and cutouts follow from it."""
        super().load_state_dict(state)
        self.states.cut(self.states.every())

    def adopt(self, state: dict[str, Any]) -> None:
        """Take the networks. The matte belongs to the other run's domains."""
        super().adopt({name: saved for name, saved in state.items() if name != "matte"})

    def add(self, slots: Tensor, batch: Arrays) -> None:
        """Encode new episodes, and note the aligned ones."""
        super().add(slots, batch)
        if batch["aligned"] and batch["domain"] == 0:
            self._new.append(slots[:, 0] - self.states.first)

    def update(self) -> None:
        """Label those, now that every domain has stored them."""
        if self._new:
            # Later episodes of the same round may have taken the place of some.
            new = set(torch.cat(self._new).tolist())
            episodes = [states for states in self.states.episodes() if int(states[0]) in new]
            self.states.cut(torch.cat(episodes))
            self.teacher.label(torch.cat(episodes))
            self.finder.locate(episodes)
            self._new.clear()

    def labels(self, states: Tensor) -> Tensor:
        """Return the states' latents, as the teacher sees them. NaN asks for nothing."""
        own = self.teacher.latents(states)
        return torch.cat([own, self.finder.latents(states)], -1) if self.teacher.summing else own

    def scratch_bytes(self) -> int:
        """Return the size of the cutouts."""
        return self.states.cutouts.nbytes

    def log_density(self, slots: Tensor) -> Tensor:
        """Return that of the objects alone. Seeking rare hands would lead them out of view."""
        return self._log_density(self.latents[slots])

    def state_probs(self, states: Tensor) -> Tensor:
        """Return how often the student sees each: half uniformly, and half by skew weights."""
        densities = self._log_density(self.labels(states).nan_to_num())
        return skew_weights(densities, self.settings.skew_power).float() + 1 / len(states)

    def fit_matte(self) -> tuple[float, float]:
        """Return how well the domains agree on what moves, and how much of them differs."""
        return self.states.fit_matte()

    def fit_teacher(self, updates: int, peak_lr: float, terms: list[str]) -> Metrics:
        """Call `HandTeacher.fit`."""
        return self.teacher.fit(updates, peak_lr, terms)

    def measure_sums(self) -> float:
        """Return the share of motion that sums explain, in the better half of the actions."""
        explained = self.teacher.explained()
        return float(explained.topk((len(explained) + 1) // 2).values.mean())

    def use_sums(self) -> int:
        """Keep the latents of actions that show. Look for objects, and return their number."""
        explained = self.teacher.explained()
        axes = explained >= explained.max().clamp(max=_LEAST_EXPLAINED)
        self.teacher.settle(axes)
        if self.settings.objects:
            self.finder.search(self.teacher.latents(self.states.every()))
        found = torch.arange(self.settings.objects, device=self.device) < self.finder.count
        self.student.use(torch.cat([axes, found.repeat_interleave(2)]))
        self.student.follow_peaks(self.finder.count, len(axes), 1 / self.finder.reach)
        return self.finder.count

    def measure_crossing(self) -> float:
        """Return how much the episodes cross each other, from 0 to 1."""
        return crossing(self.states.cutouts, self.states.episodes())

    def fit_spectral_embedding(self) -> None:
        """Call `HandTeacher.fit_spectral_embedding`."""
        self.teacher.fit_spectral_embedding()

    def use_time(self) -> None:
        """Give up telling the hand from the objects."""
        self.teacher.settle(None)
        self.student.use(torch.ones_like(self.student.network.used))

    def fit_student(self, updates: int, first: bool = False) -> Metrics:
        """Train the policy's encoder, and its uncertainty. Stored latents are then stale."""
        metrics = self.student.fit(self, updates)
        return metrics | self.uncertainty.fit(self, math.ceil(_CHECKED * updates), first)

    def refresh_oldest(self, count: int) -> None:
        """Encode so many frames of replay again, in turn. The labels stay, so the rest will do."""
        slots = torch.cat(self.buffer.replay_slots())
        self.encode(slots.roll(-self.refreshed)[:count], 0)
        self.refreshed += count
        self.trainer.goals.update()

    def scale_steps(self) -> None:
        """Have the actor see the stored latents' steps at about unit length."""
        steps = self.latents[self.buffer.steps + 1] - self.latents[self.buffer.steps]
        length = steps.square().sum(-1).mean().sqrt().clamp(min=1e-3)
        self.policy.context.gain.copy_(_STEP_LENGTH / length)

    def _log_density(self, latents: Tensor) -> Tensor:
        axes = len(self.trainer.task_spec.action_low)
        return losses.log_density(latents[:, axes:] if self.finder.count else 0 * latents)
