"""Format 1's other parts. All read what its representation has found."""

from typing import cast

import torch
from torch import Generator, Tensor

from blockrl.algorithms.goal.hindsight import SkewedGoals
from blockrl.algorithms.goal.keypoints import colour_bins
from blockrl.algorithms.goal.parts import Augmentation, Part, Reward
from blockrl.algorithms.goal.sac import euclidean
from blockrl.algorithms.pasf_grounded.format_1 import looks
from blockrl.algorithms.pasf_grounded.format_1.representation import KeypointRepresentation
from blockrl.algorithms.pasf_grounded.settings import PASFGroundedSettings
from blockrl.envs.goal.contract import Frames

_LOOKS = 128


class InventedLooks(Augmentation[PASFGroundedSettings]):
    """Shows each state in a random domain, or over an invented look."""

    def renew(self) -> None:
        """Invent a stock of looks."""
        self._invent(self.noise)

    def show(self, slots: Tensor, generator: Generator) -> Tensor:
        """Return the frames of these states."""
        return self._paste(slots, self.settings.pasted * _grounded(self).pasting, generator)

    def picture(self, count: int) -> Frames:
        """Return rows of frames: as stored, their foreground, its objects, and over new looks."""
        grounded, generator = _grounded(self), self.trainer.common_generator()
        self._invent(generator)
        states = grounded.spread(count)
        frames, masks = self.buffer.frames[states], grounded.foreground(states)
        in_object = masks & grounded.colours.any(0)[colour_bins(frames)]
        rows = [frames.masked_fill(~kept[..., None], 128) for kept in (masks, in_object)]
        return torch.stack([frames, *rows, self._paste(states, 1.0, generator)]).cpu().numpy()

    def _invent(self, generator: Generator) -> None:
        layout, palette = self.trainer.task_spec.layout, _grounded(self).encoder.palette
        count, shape = _LOOKS * len(layout.cameras), (_LOOKS, *layout.frame_shape)
        self._looks = looks.invent_looks(count, layout.size, palette, generator).view(shape)

    def _paste(self, states: Tensor, share: float, generator: Generator) -> Tensor:
        domains, chosen, luck = torch.rand(3, len(states), generator=generator, device=self.device)
        starts = self.buffer.aligned_starts
        slots = states + starts[(domains * len(starts)).long()] - starts[0]
        kept = _grounded(self).foreground(states) | (luck >= share)[:, None, None]
        backs = self._looks.index_select(0, (chosen * _LOOKS).long())
        return looks.paste(super().show(slots, generator), 255 * kept.byte()[..., None], backs)


class SplicedGoals(SkewedGoals[PASFGroundedSettings]):
    """In stored frames the hand is mostly by the object. In a real goal it may be anywhere."""

    def resample(self, domains: Tensor) -> Tensor:
        """Return goals whose hand and objects come from two different frames."""
        goals, others = super().resample(domains.repeat(2)).chunk(2)
        return torch.where(_grounded(self).minor, others, goals)


class ObjectReward(Reward[PASFGroundedSettings]):
    """r = −‖Δobjects‖ − w·‖Δhand‖, or −‖Δhand‖ where there is no object."""

    def __call__(self, slots: Tensor, next_latents: Tensor, goals: Tensor) -> Tensor:
        """Return the rewards."""
        gaps, minor = next_latents - goals, _grounded(self).minor
        return -(euclidean(gaps * ~minor) + self.settings.hand_weight * euclidean(gaps * minor))


def _grounded(part: Part[PASFGroundedSettings]) -> KeypointRepresentation:
    return cast(KeypointRepresentation, part.trainer.representation)
