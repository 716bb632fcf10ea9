"""DBC: SAC, a Gaussian latent model, and the bisimulation loss."""

import torch
from torch import Tensor, nn

from blockrl.algorithms.core.updates.objective import Batch, Terms
from blockrl.algorithms.dbc.losses import bisimulation_loss, gaussian_nll
from blockrl.algorithms.dbc.settings import DBCSettings
from blockrl.algorithms.goal.control.rewarded import JointRepresentation, rewarded_method
from blockrl.algorithms.goal.networks.actor_critic import mlp

_MIN_STD, _MAX_STD = 1e-4, 10.0


class Bisimulation(JointRepresentation[DBCSettings]):
    """A batch is pairs of steps from one episode, since rewards compare only under one goal."""

    def build_models(self, inputs: int) -> list[nn.Module]:
        """Return the Gaussian dynamics."""
        self._dynamics = mlp(inputs, [self.settings.model_width], 2 * self.settings.latent_size)
        return [self._dynamics]

    def draw_steps(self) -> tuple[Tensor, Tensor]:
        """Return the first step of every pair and then the second, and each pair's goal."""
        buffer, pairs = self.buffer, self.trainer.rows(self.settings.sac_batch // 2)
        firsts = buffer.draw_steps(buffer.deal(pairs), self.noise)
        return torch.cat([firsts, buffer.draw_sibling(firsts, self.noise)]), buffer.last[firsts] + 1

    def model_loss(self, batch: Batch, outputs: Batch) -> tuple[Tensor, Terms]:
        """Return the bisimulation loss, and the models' errors."""
        settings, latents, rewards = self.settings, outputs["latents"], outputs["rewards"]
        moved = self._dynamics(torch.cat([latents, outputs["actions"]], dim=-1))
        mean, spread = moved.float().chunk(2, dim=-1)
        std = _MIN_STD + (_MAX_STD - _MIN_STD) * spread.sigmoid()
        predicted = mean + std * torch.randn(mean.shape, generator=self.noise, device=self.device)
        z, r, mu, sigma = (rows.unflatten(0, (2, -1)) for rows in (latents, rewards, mean, std))
        bisimulation = bisimulation_loss(z, r, mu, sigma, settings.gamma)
        dynamics = gaussian_nll(mean, std, outputs["next_latents"])
        reward = self.reward_error(predicted, outputs)
        terms = {
            "loss/bisimulation": bisimulation,
            "loss/dynamics": dynamics,
            "loss/reward": reward,
        }
        return settings.bisimulation_weight * bisimulation + dynamics + reward, terms


METHOD = rewarded_method(DBCSettings, Bisimulation)
