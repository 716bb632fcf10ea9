"""MISA: SAC on a shared code, while a private code for each domain carries its appearance."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from blockrl.algorithms.core.updates.objective import Batch, Terms
from blockrl.algorithms.goal.control.rewarded import JointRepresentation, rewarded_method
from blockrl.algorithms.goal.networks.actor_critic import mlp
from blockrl.algorithms.goal.networks.encoders import Decoder, GaussianEncoder
from blockrl.algorithms.misa.losses import adversarial_terms, l1_norm
from blockrl.algorithms.misa.settings import MISASettings


class SharedAndPrivate(JointRepresentation[MISASettings]):
    """The next frame is decoded from (f(φ(x), a), f_e(ψ_e(x), a))."""

    def build_models(self, inputs: int) -> list[nn.Module]:
        """Return the shared dynamics, each domain's own models, the decoder and the classifier."""
        size, width = self.settings.latent_size, [self.settings.model_width]
        layout, domains = self.trainer.task_spec.layout, range(self.buffer.layout.domains)
        self._dynamics = mlp(inputs, width, size)
        self._private_encoders = nn.ModuleList(GaussianEncoder(layout, size) for _ in domains)
        self._private_dynamics = nn.ModuleList(mlp(inputs, width, size) for _ in domains)
        self._decoder = Decoder(layout, 2 * size)
        self._classifier = mlp(size, width, len(domains))
        private = [self._private_encoders, self._private_dynamics]
        return [self._dynamics, *private, self._decoder, self._classifier]

    def draw_steps(self) -> tuple[Tensor, Tensor]:
        """Return as many steps of each domain, domain after domain, and their goals."""
        slots = self.buffer.draw_steps(self._domains(), self.noise)
        return slots, self.buffer.last[slots] + 1

    def model_loss(self, batch: Batch, outputs: Batch) -> tuple[Tensor, Terms]:
        """Return the models' loss, and the classifier's."""
        settings, latents, actions = self.settings, outputs["latents"], outputs["actions"]
        predicted = self._dynamics(torch.cat([latents, actions], dim=-1))
        appearance = self._predict_private(batch["frames"][: len(latents)], actions)
        images = self._decoder(torch.cat([predicted, appearance], dim=-1))
        decoding = functional.mse_loss(images, batch["next_frames"] / 255)
        reward = self.reward_error(predicted, outputs)
        guessing, entropy = adversarial_terms(self._classifier, latents, self._domains())
        model = (
            decoding
            + settings.reward_weight * reward
            + settings.sparsity_weight * l1_norm(self.encoder.parameters())
            - settings.entropy_weight * entropy
        )
        terms = {
            "loss/decoding": decoding,
            "loss/reward": reward,
            "loss/classifier": guessing,
            "misa/domain_entropy": entropy,
        }
        return model + guessing, terms

    def _domains(self) -> Tensor:
        count = self.buffer.layout.domains
        each = self.trainer.rows(-(-self.settings.sac_batch // count))
        return torch.arange(each * count, device=self.device) // each

    def _predict_private(self, frames: Tensor, actions: Tensor) -> Tensor:
        """Return f_e(ψ_e(x), a) for rows that come domain after domain."""
        parts = zip(
            self._private_encoders,
            self._private_dynamics,
            frames.chunk(self.buffer.layout.domains),
            actions.chunk(self.buffer.layout.domains),
            strict=True,
        )
        return torch.cat([move(torch.cat([see(x), a], dim=-1)) for see, move, x, a in parts])


METHOD = rewarded_method(MISASettings, SharedAndPrivate)
