"""Every training domain's replay and aligned buffers, in one array of bytes.

An episode of L steps takes L + 2 consecutive slots: its L + 1 frames, then its goal. So the next
frame of slot i is slot i + 1, and replay is a list of slots, some of them in the aligned buffer.
"""

from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from blockrl.algorithms.core.policy import Arrays


@dataclass(frozen=True)
class Layout:
    """The sizes of one domain's buffers, in steps."""

    domains: int
    horizon: int
    replay_steps: int
    aligned_length: int = 1
    aligned_steps: int = 0


class _Ring:
    """Room for `steps` steps in episodes of `length`. Shorter ones lie end to end in it."""

    def __init__(self, start: int, steps: int, length: int) -> None:
        self.start, self.length = start, length
        self.slots = -(-steps // length) * (length + 2)
        self.episodes: dict[int, int] = {}
        """Oldest first: the length of each episode, by its first slot."""

    @property
    def used(self) -> slice:
        ends = (first + length + 2 for first, length in self.episodes.items())
        return slice(self.start, max(ends, default=self.start))

    def claim(self, length: int) -> tuple[int, list[int]]:
        """Return the first slot of a new episode, and those of the old ones that give way."""
        newest, steps = next(reversed(self.episodes.items()), (self.start, -2))
        first, evicted = newest + steps + 2, []
        if first + length + 2 > self.start + self.slots:
            first, evicted = self.start, [old for old in self.episodes if old > newest]
        evicted += takewhile(
            lambda old: first <= old < first + length + 2, islice(self.episodes, len(evicted), None)
        )
        for old in evicted:
            del self.episodes[old]
        self.episodes[first] = length
        return first, evicted


class EpisodeBuffer:
    """Episodes by domain. A domain's replay is its newest steps, explored or aligned."""

    def __init__(
        self,
        layout: Layout,
        action_size: int,
        device: torch.device,
        frame_shape: tuple[int, ...],
        dtype: torch.dtype = torch.uint8,
    ) -> None:
        self.layout = layout
        self.device = device
        self._rings: list[_Ring] = []
        self.slots = 0
        for steps, length in (
            *[(layout.replay_steps, layout.horizon)] * layout.domains,
            *[(layout.aligned_steps, layout.aligned_length)] * layout.domains,
        ):
            self._rings.append(_Ring(self.slots, steps, length))
            self.slots += self._rings[-1].slots
        self._first = torch.zeros(self.slots, dtype=torch.int64, device=device)
        self.last = torch.zeros_like(self._first)
        """For each slot, that of its episode's last frame. The goal is the one after."""
        # Left empty, so that memory is taken only as frames arrive.
        self.frames = torch.empty((self.slots, *frame_shape), dtype=dtype, device=device)
        self.actions = torch.zeros((self.slots, action_size), device=device)
        self.aligned_starts = self._indices([ring.start for ring in self._rings[layout.domains :]])
        """Each domain's first aligned slot. Slots equally far from these show one state."""
        self.aligned_slots = self._rings[-1].slots
        # For each domain, oldest first: the length of each episode in replay, by its first slot.
        self._replay: list[dict[int, int]] = [{} for _ in range(layout.domains)]
        self.index()

    def add(self, domain: int, episodes: Arrays, *, aligned: bool = False) -> Tensor:
        """Store episodes of one length, and return their slots, [episodes, steps + 2].

        Call `index` afterwards.

        Args:
            domain: Whose buffer they enter.
            episodes: `frames` [episodes, steps + 1, …], `goals` and `actions`.
            aligned: They enter the aligned buffer too, and every domain gets its counterparts.
        """
        ring = self._rings[domain + aligned * self.layout.domains]
        replay, firsts, length = self._replay[domain], [], episodes["actions"].shape[1]
        for frames, goal, actions in zip(
            episodes["frames"], episodes["goals"], episodes["actions"], strict=True
        ):
            first, evicted = ring.claim(length)
            last = first + length
            self._mark(first, length)
            self.frames[first : last + 1] = torch.tensor(frames)
            self.frames[last + 1] = torch.tensor(goal)
            self.actions[first:last] = torch.tensor(actions)
            for old in evicted:
                replay.pop(old, None)
            replay[first] = length
            firsts.append(first)
        excess = sum(replay.values()) - self.layout.replay_steps
        while excess >= replay[oldest := next(iter(replay))]:
            excess -= replay.pop(oldest)
        return self._indices(np.add.outer(firsts, np.arange(length + 2)))

    def index(self) -> None:
        """List the steps that are in replay, for drawing."""
        steps = [_slots(replay, extra=0) for replay in self._replay]
        self.sizes = [len(domain) for domain in steps]
        self.steps = self._indices(np.concatenate(steps))
        """The slot before each step in replay, domain after domain."""
        self._sizes = self._indices(self.sizes)
        self._offsets = self._sizes.cumsum(0) - self._sizes
        self.aligned_frames = self._indices(_slots(self.aligned_episodes(), extra=1))
        """The slot of each frame in the first domain's aligned buffer, goals aside."""

    def replay_slots(self) -> list[Tensor]:
        """Return the slots of each domain's episodes in replay, last frames and goals included."""
        return [self._indices(_slots(replay, extra=2)) for replay in self._replay]

    def aligned_episodes(self) -> dict[int, int]:
        """Return the lengths in the first domain's aligned buffer, by first slot, in that order."""
        return dict(sorted(self._rings[self.layout.domains].episodes.items()))

    def aligned_steps(self) -> Tensor:
        """Return the slot before each step of the first domain's aligned buffer."""
        return self._indices(_slots(self.aligned_episodes(), extra=0))

    def stacked(self, slots: Tensor, count: int) -> Tensor:
        """Return each slot and those before it, [slots, count]. An episode's first repeats."""
        back = slots[:, None] - torch.arange(count, device=self.device)
        return torch.maximum(back, self._first[slots, None])

    def deal(self, count: int) -> Tensor:
        """Return a domain for each of `count` rows, in turn."""
        return torch.arange(count, device=self.device) % self.layout.domains

    def draw_steps(self, domains: Tensor, generator: Generator) -> Tensor:
        """Return a uniform step of each of `domains`, as the slot before it."""
        return self.steps[self._offsets[domains] + self._below(self._sizes[domains], generator)]

    def draw_future(self, slots: Tensor, generator: Generator) -> Tensor:
        """Return a uniform later frame of each slot's episode."""
        return slots + 1 + self._below(self.last[slots] - slots, generator)

    def draw_sibling(self, slots: Tensor, generator: Generator) -> Tensor:
        """Return a uniform step of each slot's episode."""
        last = self.last[slots]
        return last - 1 - self._below(last - self._first[slots], generator)

    def draw_pairs(
        self, slots: Tensor, longest_gap: int, generator: Generator
    ) -> tuple[Tensor, Tensor]:
        """Return `slots` and then a later one for each, and the actions that lead there."""
        gaps = 1 + torch.randint(longest_gap, slots.shape, generator=generator, device=self.device)
        later = torch.minimum(slots + gaps, self.last[slots])
        between = slots[:, None] + torch.arange(longest_gap, device=self.device)
        taken = between < later[:, None]
        return torch.cat([slots, later]), self.actions[between * taken] * taken[..., None]

    def aligned_views(self, slots: Tensor) -> Tensor:
        """Return the first domain's aligned slots as every domain saw them, [domains, slots, …]."""
        slots = (self.aligned_starts - self.aligned_starts[0])[:, None] + slots
        return self.frames.index_select(0, slots.flatten()).unflatten(0, slots.shape)

    def draw_aligned(self, count: int, generator: Generator) -> Tensor:
        """Return slots, [domains, count]. A column shows one step of one sequence."""
        frames = self.aligned_frames
        drawn = torch.randint(len(frames), (count,), generator=generator, device=self.device)
        return (self.aligned_starts - self.aligned_starts[0])[:, None] + frames[drawn]

    def state_dict(self) -> dict[str, Any]:
        """Return views of what is stored."""
        return {
            "frames": [self.frames[ring.used] for ring in self._rings],
            "actions": self.actions,
            "episodes": [torch.tensor(list(ring.episodes.items())) for ring in self._rings],
            "replay": [torch.tensor(list(replay.items())) for replay in self._replay],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Copy a saved state in."""
        for at, (ring, frames) in enumerate(zip(self._rings, state["frames"], strict=True)):
            ring.episodes = dict(state["episodes"][at].tolist())
            self.frames[ring.used] = frames
            for first, length in ring.episodes.items():
                self._mark(first, length)
        self.actions.copy_(state["actions"])
        self._replay = [dict(pairs.tolist()) for pairs in state["replay"]]
        self.index()

    def _mark(self, first: int, length: int) -> None:
        slots = slice(first, first + length + 2)
        self._first[slots], self.last[slots] = first, first + length

    def _indices(self, values: Any) -> Tensor:
        return torch.as_tensor(values, dtype=torch.int64).to(self.device)

    def _below(self, limits: Tensor, generator: Generator) -> Tensor:
        return torch.randint(2**62, limits.shape, generator=generator, device=self.device) % limits


def _slots(lengths: dict[int, int], extra: int) -> np.ndarray:
    ranges = [np.arange(first, first + length + extra) for first, length in lengths.items()]
    return np.concatenate(ranges) if ranges else np.zeros(0, dtype=np.int64)
