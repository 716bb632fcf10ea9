"""Grounded PA-SF's controller: the planner, or SAC or the scripted pusher as a baseline."""

from typing import cast

import torch
from torch import Tensor

from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.goal.control.controller import SACController
from blockrl.algorithms.goal.control.sac import euclidean
from blockrl.algorithms.goal.trainer import GoalTrainer
from blockrl.algorithms.pasf_grounded.control import contacts
from blockrl.algorithms.pasf_grounded.control.geometry import rectified
from blockrl.algorithms.pasf_grounded.control.model_fitting import ModelFit
from blockrl.algorithms.pasf_grounded.control.policy import GroundedPolicy
from blockrl.algorithms.pasf_grounded.control.routes import RouteFit
from blockrl.algorithms.pasf_grounded.perception import losses
from blockrl.algorithms.pasf_grounded.perception.representation import GroundedRepresentation
from blockrl.algorithms.pasf_grounded.settings import PASFGroundedSettings

_STD_SAMPLES = 256
_TOUCHING = 3.0
"""In contact distances. An object that seems to move with the hand further off was misread."""


class GroundedController(SACController[PASFGroundedSettings]):
    """All three rest on where the hand is when it moves an object."""

    policy: GroundedPolicy

    def __init__(self, trainer: GoalTrainer) -> None:
        super().__init__(trainer)
        if self.settings.controller == "planner":
            self.dynamics, self.routes = ModelFit(trainer), RouteFit(trainer)

    @torch.no_grad()
    def fit_contact(self) -> None:
        """Measure where the hand is when it moves an object, once enough steps have moved one."""
        grounded, relations = self._grounded, self.policy.actor.relations
        relations.find(grounded.finder.count)
        if not relations.objects:
            return
        shown = self.buffer.frames[losses.evenly(self.buffer.steps, _STD_SAMPLES)]
        spreads = self.policy.encoder.read(shown).keypoint_std[:, : relations.objects]
        usual_std = spreads.median().clamp(min=1e-3)
        moving, states, visible = self._moved(), grounded.states.steps(), grounded.finder.shown
        visible = visible[states].minimum(visible[states + 1])
        prior = contacts.touched(moving, visible)[moving][:, None]
        steps, which = moving.nonzero().T
        ends = [grounded.labels(states[steps] + at) for at in (0, 1)]
        before, after = (relations.places(end)[range(len(end)), which] for end in ends)
        hands, planning = ends[1][:, : relations.axes], self.settings.controller == "planner"
        if len(hands) < contacts.FEWEST:  # So probe everywhere, more widely than so far.
            visited = grounded.labels(grounded.states.every())[:, : relations.axes]
            relations.spread.copy_(visited.std(0).diag())
            relations.probing.fill_(1.0 if self.settings.probing else 0.0)
            return
        if planning:
            planner = self.policy.planner
            planner.homography.copy_(contacts.fit_homography(before, after, hands, prior))
            before, after = (rectified(places, planner.homography) for places in (before, after))
        places, moves = after, after - before
        centre, lead = contacts.fit(places, moves, hands, prior)
        distance = euclidean(places @ centre[:2] + centre[2] - hands).median().clamp(min=0.05)
        relations.contact.copy_(centre)
        relations.spread.copy_(distance / 2 * torch.eye(relations.axes, device=self.device))
        relations.probing.fill_(self.settings.probing)
        if planning:
            planner.lead.copy_(contacts.standing_off(centre, lead))
            planner.contact.copy_(distance)
            planner.usual_std.copy_(usual_std)
        elif self.settings.controller == "pusher" and relations.axes > 1:
            visited = grounded.labels(grounded.states.every())[:, : relations.axes]
            relations.pusher.fit(*contacts.fit_disc(places, moves, hands, visited))
            relations.pusher.usual_std.copy_(usual_std)

    def fit_model(self, updates: int) -> Metrics:
        """Train the planner's model, and its routes where latents measure time."""
        after = self._grounded.labels(self._grounded.states.steps() + 1)
        relations = self.policy.actor.relations
        apart = euclidean(relations.reaches(self.policy.planner.rectified(relations, after)))
        near = apart < _TOUCHING * self.policy.planner.contact
        routes = {} if self._grounded.teacher.summing else self.routes.fit(after, 3 * updates)
        return routes | self.dynamics.fit(updates, (self._moved() & near).any(-1))

    def can_push(self) -> bool:
        """Return whether the pusher has been fitted."""
        return self.policy.actor.relations.pusher.fitted

    @property
    def _grounded(self) -> GroundedRepresentation:
        return cast(GroundedRepresentation, self.trainer.representation)

    def _moved(self) -> Tensor:
        grounded, relations = self._grounded, self.policy.actor.relations

        def places(slots: Tensor) -> Tensor:
            return relations.places(grounded.labels(slots - grounded.states.first))

        return contacts.moved(self.buffer, self.buffer.aligned_steps(), places)
