"""What DBC and MISA share: the true distance as reward, and SAC through the encoder."""

from abc import ABC, abstractmethod
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn

from blockrl.algorithms.core.cost import Planned, Schedule
from blockrl.algorithms.core.method import Method, Metrics
from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.core.settings import Stop
from blockrl.algorithms.core.updates.objective import POLICY, Batch, Objective, Terms
from blockrl.algorithms.goal.control.controller import SACController
from blockrl.algorithms.goal.evaluation.cost import epochs_left, playing
from blockrl.algorithms.goal.evaluation.diagnostics import monitor
from blockrl.algorithms.goal.method import GoalParts, goal_method
from blockrl.algorithms.goal.networks.actor_critic import mlp
from blockrl.algorithms.goal.rollout.sampling import GoalWorkers, collect, warm_up
from blockrl.algorithms.goal.settings.rewarded import RewardedSettings
from blockrl.algorithms.goal.trainer import EncoderBatch, GoalTrainer, Representation, Reward
from blockrl.envs.common.tally import updates_of

S = TypeVar("S", bound=RewardedSettings)


class TrueDistance(Reward[Any]):
    """r = −(the true distance to the task's own goal). So goals must not be relabelled."""

    privileged = True

    def __init__(self, trainer: GoalTrainer) -> None:
        super().__init__(trainer)
        self.rewards = torch.zeros(self.buffer.slots, device=self.device)

    def add(self, slots: Tensor, batch: Arrays) -> None:
        """Keep the new episodes' rewards."""
        for episode, distances in zip(slots, batch["distances"], strict=True):
            self.rewards[episode[:-2]] = -torch.tensor(distances).float().to(self.device)

    def __call__(self, slots: Tensor, next_latents: Tensor, goals: Tensor) -> Tensor:
        """Return the stored rewards."""
        return self.rewards[slots]


class JointRepresentation(Representation[S], ABC):
    """One loss trains SAC, the encoder and a subclass's models, on frames."""

    caches = False

    def __init__(self, trainer: GoalTrainer) -> None:
        super().__init__(trainer)
        settings, self.encoder = self.settings, self.policy.encoder
        self._controller = cast(SACController[S], trainer.controller)
        self._reward_head = mlp(2 * settings.latent_size, [settings.model_width], 1)
        models = self.build_models(settings.latent_size + len(trainer.task_spec.action_low))
        self.models = nn.ModuleList([self._reward_head, *models]).to(self.device)
        self.optimizer = trainer.adam(
            (self._controller.sac.parameters(), settings.sac_lr),
            ([*self.encoder.parameters(), *self.models.parameters()], settings.lr),
            name=POLICY,
        )

    @abstractmethod
    def build_models(self, inputs: int) -> list[nn.Module]:
        """Return the subclass's networks. A latent and an action make so many `inputs`."""

    @abstractmethod
    def draw_steps(self) -> tuple[Tensor, Tensor]:
        """Return the slots before some steps, and of their goals. Fewer goals repeat in turn."""

    @abstractmethod
    def model_loss(self, batch: Batch, outputs: Batch) -> tuple[Tensor, Terms]:
        """Return the loss of the subclass's networks. `outputs` holds SAC's transitions."""

    def fit(self, updates: int) -> Metrics:
        """Take so many gradient steps."""
        after = self._controller.sac.update_target
        objective = Objective(self.optimizer, self.forward, self.loss, self.draw, after)
        return self.trainer.train(objective, updates)

    def draw(self) -> Batch:
        """Return `slots`, their `frames` followed by their goals', and the `next_frames`."""
        slots, goals = self.draw_steps()
        frames = self._show(torch.cat([slots, goals]))
        return {"slots": slots, "frames": frames, "next_frames": self._show(slots + 1)}

    def forward(self, batch: Batch) -> Batch:
        """Return SAC's transitions between the frames' latents, and its networks' outputs."""
        slots = batch["slots"]
        latents, goals = self.encoder(batch["frames"]).tensor_split([len(slots)])
        with torch.no_grad():
            next_latents = self.encoder(batch["next_frames"])
        goals = goals.repeat(len(slots) // len(goals), 1)
        steps = self._controller.transitions(
            slots, latents, next_latents, goals, lambda at: self.encoder(self._show(at))
        )
        outputs: Batch = steps | self._controller.sac(steps, self.noise)
        return outputs

    def loss(self, batch: Batch, outputs: Batch) -> tuple[Tensor, Terms]:
        """Return SAC's loss, the models', and any further terms."""
        control, terms = self._controller.sac.loss(outputs, outputs)
        model, own = self.model_loss(batch, outputs)
        slots = batch["slots"]
        shown = EncoderBatch(slots, batch["frames"][: len(slots)], outputs["latents"])
        return self.with_loss_terms(control + model, terms | own, shown)

    def _show(self, slots: Tensor) -> Tensor:
        return self.trainer.augmentation.show(slots, self.noise)

    def reward_error(self, predicted: Tensor, outputs: Batch) -> Tensor:
        """Return the squared error of the reward that a predicted next latent implies."""
        guess = self._reward_head(torch.cat([predicted, outputs["goals"]], dim=-1)).squeeze(-1)
        error: Tensor = (guess - outputs["rewards"]).square().mean()
        return error


def training_step(workers: GoalWorkers) -> Metrics:
    """One epoch: play for the task's goals in each domain, then update everything together."""
    if workers.progress.iteration == 0:
        warm_up(workers)
    collect(workers)
    return workers.learn(JointRepresentation.fit, workers.settings.sac_updates) | monitor(workers)


def schedule(workers: GoalWorkers, stop: Stop) -> Schedule:
    """Return the work that is left."""
    count = len(epochs := epochs_left(workers, stop)) * workers.settings.sac_updates
    updates = Planned(count, lambda n: workers.learn(JointRepresentation.fit, n))
    return playing(workers, epochs) | {updates_of(POLICY): updates}


def rewarded_method(settings: type[S], representation: type[JointRepresentation[S]]) -> Method:
    """Return the method that differs from the other only in its representation."""
    parts = GoalParts(representation, reward=TrueDistance)
    return goal_method(settings, training_step, parts, schedule=schedule)
