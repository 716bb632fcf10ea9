"""Find the objects after the warm-up, and give their places in every aligned state."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from blockrl.algorithms.core.updates.objective import Terms
from blockrl.algorithms.goal.trainer import GoalTrainer, Part
from blockrl.algorithms.pasf_grounded.perception import losses
from blockrl.algorithms.pasf_grounded.perception.stages import in_stages
from blockrl.algorithms.pasf_grounded.perception.states import AlignedStates
from blockrl.algorithms.pasf_grounded.segmentation import objects
from blockrl.algorithms.pasf_grounded.segmentation.segmenter import (
    OBJECT,
    SCENERY,
    UNKNOWN,
    Segmenter,
    evidence,
    uncovered,
)
from blockrl.algorithms.pasf_grounded.settings import PASFGroundedSettings

_JUDGED = 700
_LEAST_EVIDENCE = 0.04
"""The share of states that must show three pixels of an object."""
_FEW_EPISODES = 50
"""In fewer, the hand is seldom twice in one place, and parts of the robot pass for objects."""
_UPDATES, _STAGE, _BATCH, _PEAK_LR = 300, 30, 12, 2e-2


class ObjectFinder(Part[PASFGroundedSettings]):
    """It looks through the first camera."""

    def __init__(self, trainer: GoalTrainer, states: AlignedStates) -> None:
        self._states, self._size = states, trainer.task_spec.layout.size
        super().__init__(trainer)
        self.segmenter = Segmenter().to(self.device)
        self.count, self.area, self.length = 0, 0.0, 0
        self.axis = torch.zeros(5, device=self.device)
        self.origin, self.reach = torch.zeros_like(self.axis[:2]), torch.ones_like(self.axis[0])
        shape = (self.buffer.aligned_slots, self.settings.objects, 2)
        self.places = torch.full(shape, torch.nan, device=self.device)
        """In the picture, across and down. NaN where an object is not to be seen."""
        self.shown = torch.ones(self.buffer.aligned_slots, device=self.device)
        """The share of their usual pixels that each state shows. A hidden place is a guess."""
        self._expected = self.settings.objects

    def adopt(self, state: dict[str, Any]) -> None:
        """Unless there is much play, find no more objects than the other run did."""
        super().adopt(state)
        self._expected = state.get("count", self._expected)

    def search(self, hands: Tensor) -> None:
        """Set `count`, given the hand's latents in each of `episodes`' states, in their order."""
        episodes = self._states.episodes()
        most = self._expected if len(episodes) < _FEW_EPISODES else self.settings.objects
        if not most:
            return
        every = self._states.every()
        numbers = self._states.episode_of(every)
        judged = losses.evenly(torch.arange(len(every), device=self.device), _JUDGED)
        cutouts, generator = self._cutouts(every), self.trainer.common_generator()
        labels = evidence(cutouts, hands, numbers, judged, generator)
        labels[uncovered(cutouts[judged], labels == OBJECT, numbers[judged])] = SCENERY
        if ((labels == OBJECT).sum((1, 2)) >= 3).float().mean() < _LEAST_EVIDENCE:
            return
        self._fit_segmenter(cutouts[judged], labels)
        masks = objects.solid(self.probs(every[judged]))
        if not (count := objects.count_objects(masks, most)):
            return
        self.area = float(masks.sum((1, 2)).median())
        self.length = objects.usual_length(masks, count)
        described = torch.cat([self._describe(episode, count) for episode in episodes])
        self.axis.copy_(objects.principal_axis(described))
        places = objects.in_order(described, self.axis)
        paths = places.split([len(states) for states in episodes])
        if objects.resting(paths) and objects.loose(places[judged], hands[judged], numbers[judged]):
            self.count, (self.origin, self.reach) = count, objects.extent(places)
            for episode, path in zip(episodes, paths, strict=True):
                self._keep(episode, path)

    def locate(self, episodes: Sequence[Tensor]) -> None:
        """Fill `places` for the states of these episodes."""
        for episode in episodes if self.count else ():
            self._keep(episode, objects.in_order(self._describe(episode, self.count), self.axis))

    def latents(self, states: Tensor) -> Tensor:
        """Return two an object, scaled so that most of the warm-up lies within 1."""
        return ((self.places[states] - self.origin) / self.reach).flatten(-2)

    @torch.no_grad()
    def probs(self, states: Tensor) -> Tensor:
        """Return each pixel's probabilities of the segmenter's classes."""
        return torch.cat([self.segmenter(self._cutouts(x)).softmax(1) for x in states.split(64)])

    def _keep(self, episode: Tensor, places: Tensor) -> None:
        self.places[episode, : self.count] = objects.smoothed(places, self.shown[episode])

    def _cutouts(self, states: Tensor) -> Tensor:
        return self._states.cutouts[states, : self._size]

    def _describe(self, episode: Tensor, count: int) -> Tensor:
        probs, cutouts = self.probs(episode), self._cutouts(episode)
        masks = objects.strongest(objects.solid(probs), count, self.area, self.length)
        self.shown[episode] = masks.sum((1, 2)) / max(self.area, 1)
        return objects.describe(probs, cutouts, count, self.area, self.length)

    def _fit_segmenter(self, cutouts: Tensor, labels: Tensor) -> None:
        weights = (labels.flatten().bincount(minlength=UNKNOWN)[:UNKNOWN] + 1.0).rsqrt()
        shown = (labels == OBJECT).sum((1, 2)).clamp(max=8).float()
        totals = (shown + shown.mean()).cumsum(0)
        optimizer = self.trainer.adam((self.segmenter.parameters(), _PEAK_LR), name="segmenter")

        def loss() -> tuple[Tensor, Terms]:
            drawn = losses.draw_rows(totals, self.trainer.rows(_BATCH), self.noise)
            error = self.segmenter.loss(cutouts[drawn], labels[drawn], weights)
            return error, {"loss/segmenter": error}

        stage = partial(self.trainer.fit, optimizer, loss, tolerant=True)
        in_stages(optimizer, _UPDATES, _STAGE, losses.one_cycle(_PEAK_LR), stage)
