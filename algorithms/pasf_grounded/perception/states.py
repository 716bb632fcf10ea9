"""The aligned buffer as states, each with a view in every domain and one cutout."""

import torch
from torch import Generator, Tensor

from blockrl.algorithms.goal.replay.buffer import EpisodeBuffer
from blockrl.algorithms.pasf_grounded.perception.losses import evenly
from blockrl.algorithms.pasf_grounded.segmentation.matte import Matte
from blockrl.algorithms.pasf_grounded.segmentation.still_matte import StillMatte

_MATTED = 400


class AlignedStates:
    """A state is named by how far it lies from the start of a domain's aligned buffer."""

    def __init__(self, buffer: EpisodeBuffer, matte: Matte | StillMatte) -> None:
        self._buffer, self._matte = buffer, matte
        self.first = buffer.slots - buffer.layout.domains * buffer.aligned_slots
        """The slot of state 0 in the first domain."""
        shape = (buffer.aligned_slots, *buffer.frames.shape[1:3], 4)
        # Left empty, so that memory is taken only as states arrive.
        self.cutouts = torch.empty(shape, dtype=torch.uint8, device=buffer.device)

    def steps(self) -> Tensor:
        """Return the state before each step."""
        return self._buffer.aligned_steps() - self.first

    def episodes(self) -> tuple[Tensor, ...]:
        """Return each episode's states."""
        return self.every().split([n + 1 for n in self._buffer.aligned_episodes().values()])

    def every(self) -> Tensor:
        """Return all states, episode after episode."""
        return self._buffer.aligned_frames - self.first

    def episode_of(self, states: Tensor) -> Tensor:
        """Return numbers that are equal within an episode."""
        return self._buffer.last[states + self.first]

    def pairs(self, states: Tensor, gap: int, generator: Generator) -> tuple[Tensor, Tensor]:
        """Return `states` and then a later one for each, and the actions that lead there."""
        both, actions = self._buffer.draw_pairs(states + self.first, gap, generator)
        return both - self.first, actions

    def fit_matte(self) -> tuple[float, float]:
        """Fit the matte, cut every state out, and return what `Matte.fit` does."""
        found = self._matte.fit(
            self._buffer.aligned_views(evenly(self.steps(), _MATTED) + self.first)
        )
        self.cut(self.every())
        return found

    def cut(self, states: Tensor) -> None:
        """Fill `cutouts` for these states."""
        for chunk in states.split(32):
            self.cutouts[chunk] = self._matte(self._buffer.aligned_views(chunk + self.first))
