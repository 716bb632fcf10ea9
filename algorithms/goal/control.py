"""SAC as a goal method's controller."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.goal.parts import Controller, S
from blockrl.algorithms.goal.sac import SAC, Terms, Transitions
from blockrl.algorithms.goal.sac_gradients import SACGradients
from blockrl.algorithms.kernels.library import serves
from blockrl.algorithms.kernels.updates import approach_steps

if TYPE_CHECKING:
    from blockrl.algorithms.goal.trainer import GoalTrainer

_DRAWN = 8192


class SACController(Controller[S]):
    """Learns from stored latents, or gives its `loss` to a representation that trains with it."""

    def __init__(self, trainer: "GoalTrainer") -> None:
        super().__init__(trainer)
        actions = len(trainer.task_spec.action_low)
        self.sac = SAC(self.policy.actor, actions, self.settings).to(self.device)
        self.optimizer = trainer.adam((self.sac.parameters(), self.settings.sac_lr))

    def fit_sac(self, updates: int) -> Metrics:
        """Train on the stored latents, with the method's goals and reward."""
        trainer, settings, sac = self.trainer, self.settings, self.sac
        rows = trainer.rows(settings.sac_batch)
        if not serves(self.device, trainer.products(tolerant=False)):
            domains, after = self.buffer.deal(rows), sac.update_target

            def loss() -> tuple[Tensor, Terms]:
                return sac.loss(self._draw(domains), self.noise)

            return trainer.fit(self.optimizer, loss, updates, after=after, tolerant=True)
        gradients = SACGradients(sac, settings.discount, rows)
        batches = self._batches(rows, updates)
        targets = approach_steps(sac.target.parameters(), sac.critic.parameters(), settings.tau)
        return trainer.fit_on_kernels(
            self.optimizer, lambda: gradients(*next(batches), self.noise), updates, targets
        )

    def _draw(self, domains: Tensor) -> Transitions:
        latents = self.trainer.representation.latents
        slots, goals = self.trainer.goals.draw_steps(domains)
        before, after = latents.index_select(0, slots), latents.index_select(0, slots + 1)
        return self._transitions(slots, before, after, goals, latents.__getitem__)

    def _batches(self, rows: int, updates: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield states, actions and rewards, which are drawn for several updates at once."""
        count = min(max(_DRAWN // rows, 1), updates)
        domains = self.buffer.deal(rows).repeat(count)
        while True:
            batch = self._draw(domains)
            sides = (batch.next_latents, batch.next_context), (batch.latents, batch.context)
            both = [self.policy.actor.states(z, batch.goals, context) for z, context in sides]
            states = torch.stack([side.view(count, rows, -1) for side in both], dim=1)
            yield from zip(
                states, batch.actions.split(rows), batch.rewards.split(rows), strict=True
            )

    def loss(
        self,
        slots: Tensor,
        latents: Tensor,
        next_latents: Tensor,
        goals: Tensor,
        encode: Callable[[Tensor], Tensor],
    ) -> tuple[Tensor, Terms]:
        """Return SAC's loss on the steps after `slots`. `encode` gives the latents of others."""
        batch = self._transitions(slots, latents, next_latents, goals, encode)
        return self.sac.loss(batch, self.noise)

    def _transitions(
        self,
        slots: Tensor,
        latents: Tensor,
        next_latents: Tensor,
        goals: Tensor,
        encode: Callable[[Tensor], Tensor],
    ) -> Transitions:
        trainer, actions = self.trainer, self.buffer.actions.index_select(0, slots)
        rewards = trainer.reward(slots, next_latents, goals)
        batch = Transitions(latents, actions, rewards, next_latents, goals)
        if self.policy.context.size:
            batch = batch._replace(
                context=trainer.context(slots, encode, latents),
                next_context=trainer.context(slots + 1, encode, next_latents, latents),
            )
        return batch
