"""Control under torques, as in operational space (Khatib, 1987), with the latents as that space.

    z″ = B(z)·a,    a = B⁺(z)·(ω²·(z_g − z) − 2ω·z′)

For a distant goal, `Roadmap.legs` gives z_g − z. B is measured on the teacher's labels. They are
far steadier than the encoder's, whose flicker can hide from a critic what one action does.
"""

import math
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional

from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.core.updates.objective import Terms
from blockrl.algorithms.goal.control.sac import euclidean
from blockrl.algorithms.goal.trainer import Part
from blockrl.algorithms.pasf_grounded.control.roadmap import Roadmap
from blockrl.algorithms.pasf_grounded.perception import losses
from blockrl.algorithms.pasf_grounded.perception.representation import GroundedRepresentation
from blockrl.algorithms.pasf_grounded.settings import PASFGroundedSettings

_LOCAL = 0.3
"""How far the latents may move while B is taken for constant."""
_LONGEST_SPAN = 8
_ANCHORS = 1024
_NEIGHBOURS = 0.04
_FASTEST = 0.35
"""The highest ω, in radians a step. Speeds are seen a step late, so more would oscillate."""
_FLICKER = 0.04
_SATURATED = 0.95
_ON_THE_WAY = 0.4
"""The share of goals that are drawn along the first leg, to teach how to stop."""
_STAGES = 5


def responses(latents: Tensor, actions: Tensor, left: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return z, z′ and B, [states, latents, axes], at some states, by locally weighted regression.

    Args:
        latents: Of whole episodes, one after another, [states, latents].
        actions: Those taken in the same states, [states, axes].
        left: The steps that each state's episode still takes.
    """
    (moving,) = torch.where(left > 0)
    steps = latents[moving + 1] - latents[moving]
    span = max(min(round(_LOCAL / (float(euclidean(steps).mean()) + 1e-6)), _LONGEST_SPAN), 1)
    span = min(span, max(int(left.float().mean()), 1))
    (firsts,) = torch.where(left >= 2 * span)
    before, places, after = (latents[firsts + at * span] for at in range(3))
    # An action bends the path by more, the nearer it is to the middle of the span.
    offsets = torch.arange(1 - span, span, device=latents.device)
    pushes = actions[firsts[:, None] + span + offsets].mT @ (span - offsets.abs()).float()
    bends = before + after - 2 * places
    sizes = euclidean(bends)[:, None] + 1e-9
    bends *= (sizes.quantile(0.9) / sizes).clamp(max=1)  # A bounce is not the action's doing.

    anchors = losses.evenly(latents[moving + 1], _ANCHORS)
    gaps = torch.cdist(anchors, places)
    widths = gaps.kthvalue(max(round(_NEIGHBOURS * len(places)), 1), keepdim=True).values + 1e-6
    # Fast motion bends with the latents' own curves, by the square of its speed.
    trust = (1 + (euclidean(after - before) / (2 * _LOCAL)).square()) ** -2
    weights = (-(gaps / widths).square()).clamp_(min=-30).exp_() * trust
    shared, own = (torch.einsum("an,ni,nj->aij", weights, pushes, x) for x in (bends, pushes))
    found = torch.linalg.solve(_ridged(own), shared).mT
    return anchors, losses.evenly(steps, _ANCHORS), found


def _ridged(squares: Tensor) -> Tensor:
    sizes = squares.diagonal(dim1=1, dim2=2)
    return squares + torch.diag_embed((0.03 * sizes.mean(1, keepdim=True) + 1e-12).expand_as(sizes))


class Servo(Part[PASFGroundedSettings]):
    """Fits the actor to that law."""

    def fit(self, updates: int, log_deviation: float) -> Metrics:
        """Measure B anew, and take so many updates. `log_deviation` is that of exploring."""
        settings, actor, context = self.settings, self.policy.actor, self.policy.context
        grounded = cast(GroundedRepresentation, self.trainer.representation)
        slots = self.buffer.aligned_frames
        latents, left = grounded.labels(grounded.states.every()), self.buffer.last[slots] - slots
        if left.max() < 2:  # An acceleration takes two steps to show.
            return {}
        places, speeds, found = responses(latents, self.buffer.actions[slots], left)
        roadmap = Roadmap(places)
        inverses = torch.linalg.solve(_ridged(found.mT @ found), found.mT)
        strength = torch.linalg.matrix_norm(found, 2).median()
        rate = ((settings.hand_gain or 0) * strength).sqrt().clamp(max=_FASTEST)
        optimizer = self.trainer.adam((actor.parameters(), settings.sac_lr), name="servo")
        rows = self.trainer.rows(settings.sac_batch)

        def normal(*shape: int) -> Tensor:
            return torch.randn(shape, generator=self.noise, device=self.device)

        def loss() -> tuple[Tensor, Terms]:
            here, there = torch.randint(
                len(places), (2, rows), generator=self.noise, device=self.device
            )
            along = torch.rand((rows, 1), generator=self.noise, device=self.device) / _ON_THE_WAY
            latents, flicker, speed = _FLICKER * normal(3, rows, actor.latent_size)
            latents += places[here]
            legs, urgency = roadmap.legs(here, there)
            gaps = flicker + torch.where(along < 1, along * legs, places[there] - places[here])
            pulls = flicker + torch.where(along < 1, along, urgency) * legs
            speed = 0.5 * speed + 1.5 * normal(rows, 1) * speeds[here]
            wanted = (inverses[here] @ (rate**2 * pulls - 2 * rate * speed)[..., None])[..., 0]
            wanted /= (wanted.abs().amax(1, keepdim=True) / _SATURATED).clamp(min=1)
            # Noise stands for older frames and for proprioception, so the actor ignores them.
            seen = [context.gain * speed, normal(rows, context.size - actor.latent_size)]
            states = actor.states(latents, latents + gaps, torch.cat(seen, dim=1))
            means, deviations = actor.layers(states).float().chunk(2, dim=-1)
            error = functional.mse_loss(means, wanted.atanh())
            return error + (deviations - log_deviation).square().mean(), {"loss/servo": error}

        metrics = Metrics()
        for stage in range(_STAGES if updates else 0):
            optimizer.param_groups[0]["lr"] = 2 * settings.sac_lr * (1 - stage / _STAGES) ** 2
            metrics = self.trainer.fit(optimizer, loss, math.ceil(updates / _STAGES))
        return metrics
