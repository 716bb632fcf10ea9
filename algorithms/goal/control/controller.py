"""SAC as a goal method's controller."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.core.updates.objective import POLICY, Batch, Objective
from blockrl.algorithms.goal.control.sac import SAC
from blockrl.algorithms.goal.trainer import Controller, GoalTrainer, S


class SACController(Controller[S]):
    """Learns from stored latents, or lends its `sac` to a representation that trains with it."""

    def __init__(self, trainer: GoalTrainer) -> None:
        super().__init__(trainer)
        actions = len(trainer.task_spec.action_low)
        self.sac = SAC(self.policy.actor, actions, self.settings).to(self.device)
        self.optimizer = trainer.adam((self.sac.parameters(), self.settings.sac_lr), name=POLICY)

    def fit_sac(self, updates: int) -> Metrics:
        """Train on the stored latents, with the method's goals and reward."""
        trainer, sac = self.trainer, self.sac
        domains = self.buffer.deal(rows := trainer.rows(self.settings.sac_batch))
        objective = Objective(
            self.optimizer, lambda batch: sac(batch, self.noise), sac.loss, after=sac.update_target
        )
        objective = replace(objective, dtype=trainer.autocast_dtype(tolerant=True))
        return trainer.train_on_draws(
            objective, updates, rows, lambda count: self._draw(domains.repeat(count // rows))
        )

    def transitions(
        self,
        slots: Tensor,
        latents: Tensor,
        next_latents: Tensor,
        goals: Tensor,
        encode: Callable[[Tensor], Tensor],
    ) -> Batch:
        """Return SAC's batch of the steps after `slots`. `encode` gives the latents of others."""
        trainer = self.trainer
        batch = {
            "latents": latents,
            "actions": self.buffer.actions.index_select(0, slots),
            "rewards": trainer.reward(slots, next_latents, goals),
            "next_latents": next_latents,
            "goals": goals,
        }
        if self.policy.context.size:
            batch["context"] = trainer.context(slots, encode, latents)
            batch["next_context"] = trainer.context(slots + 1, encode, next_latents, latents)
        return batch

    def _draw(self, domains: Tensor) -> Batch:
        latents = self.trainer.representation.latents
        slots, goals = self.trainer.goals.draw_steps(domains)
        before, after = latents.index_select(0, slots), latents.index_select(0, slots + 1)
        return self.transitions(slots, before, after, goals, latents.__getitem__)
