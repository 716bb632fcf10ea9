"""Grounded PA-SF's goals, reward and controller. All read what the actor's `Relations` hold."""

from itertools import pairwise
from typing import Any, cast

import torch
from torch import Tensor, nn

from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.goal.control.controller import SACController
from blockrl.algorithms.goal.control.sac import euclidean
from blockrl.algorithms.goal.networks.spatial_softmax import SpatialSoftmaxEncoder
from blockrl.algorithms.goal.replay.hindsight import SkewedGoals, relabel
from blockrl.algorithms.goal.trainer import Part, Reward
from blockrl.algorithms.pasf_grounded.control import contacts
from blockrl.algorithms.pasf_grounded.control.policy import LAW_LOG_STD, GroundedActor
from blockrl.algorithms.pasf_grounded.control.relations import Relations
from blockrl.algorithms.pasf_grounded.control.servo import Servo
from blockrl.algorithms.pasf_grounded.perception import losses
from blockrl.algorithms.pasf_grounded.perception.representation import GroundedRepresentation
from blockrl.algorithms.pasf_grounded.settings import PASFGroundedSettings

_LEAD = 4
_STD_SAMPLES = 256
_TOUCHING = 3.0
_FAR, _ARRIVED = 0.5, 0.3
_HALVED = 30_000
"""Updates after which SAC's rate is half its first."""


class ContactGoals(SkewedGoals[PASFGroundedSettings]):
    """Favours the few steps in which an object moves, and those that lead up to them."""

    skewed = True

    def update(self) -> None:
        """Find those steps."""
        super().update()
        self._contacts = self.buffer.steps[:0]
        if _objects(self):
            relations, latents = _relations(self), self.trainer.representation.latents
            steps, places = self.buffer.steps, relations.places(latents)
            near = (
                euclidean(relations.reaches(latents[steps])) < _TOUCHING * relations.spread.norm()
            )
            self._contacts = steps[
                (contacts.moved(self.buffer, steps, places.__getitem__) & near).any(-1)
            ]

    def resample(self, domains: Tensor) -> Tensor:
        """Return goals whose hand and objects come from two frames, as in a real goal they may."""
        goals, others = super().resample(domains.repeat(2)).chunk(2)
        axes = _relations(self).axes if _objects(self) else 0
        return torch.cat([others[:, :axes], goals[:, axes:]], dim=1)

    def draw_steps(self, domains: Tensor) -> tuple[Tensor, Tensor]:
        """Return steps, and their goals after relabelling."""
        settings, buffer, noise = self.settings, self.buffer, self.noise
        slots = buffer.draw_steps(domains, noise)
        if len(self._contacts):
            which, lead, luck = torch.rand(3, len(slots), generator=noise, device=self.device)
            leading = buffer.stacked(self._contacts[(which * len(self._contacts)).long()], _LEAD)
            leading = leading.gather(1, (_LEAD * lead).long()[:, None])[:, 0]
            slots = torch.where(luck < settings.contact_share, leading, slots)
        shares = (settings.resampled_goals, settings.future_goals)
        latents = self.trainer.representation.latents
        return slots, relabel(buffer, latents, slots, self.resample(domains), shares, noise)


class ObjectReward(Reward[PASFGroundedSettings]):
    """r = −‖Δz‖ without objects. With them, it is less by the mean of three costs.

    An object's distance d costs ½·log(1 + 2d), so that one which is lost does not swamp the rest.
    The hand's distance from its own goal costs `hand_weight`, and that from the object which has
    the furthest to go `approach_weight`.
    """

    def __call__(self, slots: Tensor, next_latents: Tensor, goals: Tensor) -> Tensor:
        """Return the rewards."""
        gaps, relations, count = next_latents - goals, _relations(self), _objects(self)
        if not count:
            return -euclidean(gaps)
        distances = euclidean(relations.places(gaps)[:, :count])
        urgency = (10 * distances).softmax(-1) * (distances / _ARRIVED).clamp(max=1)
        approach = (urgency * euclidean(relations.reaches(next_latents)[:, :count])).sum(-1)
        return -(
            _FAR * (distances / _FAR).log1p().mean(-1)
            + self.settings.hand_weight * euclidean(gaps[:, : relations.axes])
            + self.settings.approach_weight * approach
        )


class HandController(SACController[PASFGroundedSettings]):
    """SAC, or a law where one fits: a proportional controller, a servo or a pusher."""

    updates = 0

    def adopt(self, state: dict[str, Any]) -> None:
        """Take SAC's networks. Where the objects are must be found anew."""
        super().adopt(state)
        _relations(self).found.zero_()
        self.drop_pusher()

    def fit_sac(self, updates: int) -> Metrics:
        """Train at a rate that falls."""
        self.optimizer.param_groups[0]["lr"] = self.settings.sac_lr / (1 + self.updates / _HALVED)
        self.updates += updates
        return super().fit_sac(updates)

    def fit_contact(self) -> None:
        """Learn from the teacher's labels where the hand is when it moves an object."""
        relations = _relations(self)
        relations.found[: _objects(self)] = 1
        weights, spread = contacts.fit(*self._at_contacts(0))
        relations.contact.copy_(weights)
        relations.spread.copy_(spread)
        self.trainer.goals.update()

    @torch.no_grad()
    def fit_pusher(self) -> bool:
        """Measure the objects as discs, unless too few steps have moved one."""
        relations, grounded, count = _relations(self), _grounded(self), _objects(self)
        (before, _), (after, hands) = self._at_contacts(0), self._at_contacts(1)
        if len(hands) < contacts.FEWEST or relations.axes < 2:
            return False
        pusher, visited = relations.pusher, grounded.labels(grounded.states.every())
        pusher.fit(*contacts.fit_disc(after, after - before, hands, visited[:, : relations.axes]))
        shown = self.buffer.frames[losses.evenly(self.buffer.steps, _STD_SAMPLES)]
        encoder = cast(SpatialSoftmaxEncoder, self.policy.encoder)
        pusher.doubt.copy_(encoder.with_keypoint_std(shown, count)[1].median().clamp(min=1e-3))
        return True

    @torch.no_grad()
    def measure_room(self) -> float:
        """Return the share of the way round those discs that the hand can reach."""
        relations, grounded = _relations(self), _grounded(self)
        every = grounded.states.every()
        labels, numbers = grounded.labels(every), grounded.states.episode_of(every)
        starts = numbers.diff(prepend=numbers[:1] - 1) != 0
        places, visited = relations.places(labels)[:, : _objects(self)], labels[:, : relations.axes]
        return contacts.room(relations.pusher, places, visited, starts)

    def drop_pusher(self) -> None:
        """Leave the acting to the actor's layers."""
        pusher = _relations(self).pusher
        pusher.fit(pusher.centre, pusher.plane, 0 * pusher.radius)

    def probe(self, share: float) -> None:
        """Set the share of exploring steps that probe an object."""
        _relations(self).probing.fill_(share)

    def fit_servo(self, updates: int) -> Metrics:
        """Call `Servo.fit`."""
        return Servo(self.trainer).fit(updates, LAW_LOG_STD)

    @torch.no_grad()
    def make_proportional(self, gain: float) -> bool:
        """Set the actor's weights to a = tanh(gain·(z_g − z)), unless it is too narrow for that."""
        actor, axes = self.policy.actor, _relations(self).axes
        if min(self.settings.hidden) < 2 * axes:
            return False
        latents = torch.eye(actor.latent_size, device=self.device)
        gaps = torch.cat([latents * (actor.relative_goal - 1), latents], dim=1)[:axes]
        # Two units an axis, one for each sign, carry the gap through every ReLU.
        signs = torch.cat([latents[:axes, :axes], -latents[:axes, :axes]])
        kept = [torch.eye(2 * axes, device=self.device) for _ in pairwise(self.settings.hidden)]
        layers = [layer for layer in actor.layers if isinstance(layer, nn.Linear)]
        for layer, weights in zip(layers, [signs @ gaps, *kept, gain * signs.T], strict=True):
            layer.weight.zero_()[: len(weights), : weights.shape[1]] = weights
            layer.bias.zero_()
        layers[-1].bias[axes:] = LAW_LOG_STD
        return True

    def _at_contacts(self, later: int) -> tuple[Tensor, Tensor]:
        """Return the object's labels and the hand's, `later` steps after each move begins."""
        relations, grounded = _relations(self), _grounded(self)
        slots, first = self.buffer.aligned_steps(), grounded.states.first

        def places(slots: Tensor) -> Tensor:
            return relations.places(grounded.labels(slots - first))

        steps, which = contacts.moved(self.buffer, slots, places).nonzero().T
        hands = grounded.labels(slots[steps] + later - first)[:, : relations.axes]
        return places(slots + later)[steps, which], hands


def _grounded(part: Part[PASFGroundedSettings]) -> GroundedRepresentation:
    return cast(GroundedRepresentation, part.trainer.representation)


def _objects(part: Part[PASFGroundedSettings]) -> int:
    return _grounded(part).finder.count


def _relations(part: Part[PASFGroundedSettings]) -> Relations:
    return cast(GroundedActor, part.policy.actor).relations
