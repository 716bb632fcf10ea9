"""The lava crossing in batches: one cached view a state, with new noise on every frame."""

import math
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from gymnasium.spaces import Box
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from pydantic import Field

from blockrl.envs.common.loading import load
from blockrl.envs.discrete.contract import Flags, Indices, Truth
from blockrl.envs.discrete.settings import TabularSettings
from blockrl.envs.discrete.tabular import TabularTask, draw_slips
from blockrl.envs.tasks.lava.layout import lava_map, lava_simulator

VIEW_SHAPE = (56, 56, 3)
NOISE_LOW, NOISE_HIGH = 50, 150
# MiniGrid's colours for unseen cells and for visible floor.
_BACKGROUND = ((0, 0, 0), (76, 76, 76))
_LEVELS = NOISE_HIGH - NOISE_LOW + 1
# So many frames' temporaries stay in the processor's cache.
_FRAMES_AT_ONCE = 16


class LavaSettings(TabularSettings):
    """A short crossing between lava or a long safe one, from noisy 56×56 MiniGrid views."""

    name: str = "lava"
    """The environment."""
    height: int = Field(7, ge=7, le=200)
    """Rows of the map, walls included. Those past 7 add a hall, and change neither route."""
    horizon: int = Field(42, ge=1, le=300)
    """Steps in an episode. The safe route takes 14."""

    def build(self) -> "LavaTask":
        """Return the task."""
        return LavaTask(self)


class LavaTask(TabularTask):
    """The crossing. Its perturbation differs from state to state, but not from step to step."""

    def __init__(self, settings: LavaSettings, rng: np.random.Generator | None = None) -> None:
        """Draw the instance's perturbation, or one from `rng` if that is given."""
        self._settings = settings
        simulator = lava_simulator(lava_map(settings.height), settings.horizon)
        shape = simulator.rewards.shape
        slips = draw_slips(rng or np.random.default_rng(settings.instance or 0), shape[1:])
        slip_chance = np.broadcast_to(settings.eta, shape[:2])
        truth = Truth(simulator, settings.eta, slip_chance, np.broadcast_to(slips, shape))
        super().__init__(truth, Box(0, 255, VIEW_SHAPE, np.uint8), lockstep=256)

    def emit(self, step: int, states: Indices, rng: np.random.Generator) -> NDArray[np.uint8]:
        """Return a noisy view of each state."""
        looks = _looks(self._settings.height)
        shown = looks.of_state[states]
        windows = _noise_windows()
        offsets = rng.integers(len(windows), size=(2, len(states)))
        frames = np.empty((len(states), *VIEW_SHAPE), dtype=np.uint8)
        for first in range(0, len(states), _FRAMES_AT_ONCE):
            rows = slice(first, first + _FRAMES_AT_ONCE)
            noise = windows[offsets[0, rows]].reshape(-1, *VIEW_SHAPE)
            noise += windows[offsets[1, rows]].reshape(noise.shape)
            # The sum modulo `_LEVELS`: a byte that would be negative wraps to a large one.
            np.minimum(noise, noise - _LEVELS, out=noise)
            noise &= looks.background[shown[rows]]
            np.add(noise, looks.darkest[shown[rows]], out=frames[rows])
        return frames

    def randomised(self, rng: np.random.Generator) -> "LavaTask":
        """Return the same map and views with a new perturbation."""
        return LavaTask(self._settings, rng)

    def look_alike_states(self) -> Flags:
        """Return the states with two successors that no view tells apart, which TASID forbids."""
        successors = self.task_spec.simulator.successors[0]
        looks = _looks(self._settings.height).of_state[successors]
        differ = successors[:, :, None] != successors[:, None, :]
        confusable: Flags = (differ & (looks[:, :, None] == looks[:, None, :])).any(axis=(1, 2))
        return confusable


@cache
def _noise_windows() -> NDArray[np.uint8]:
    """Return every frame-sized window on one long row of uniform numbers below `_LEVELS`.

    A frame's noise is the sum of two windows, modulo `_LEVELS`. It is uniform and independent
    from pixel to pixel, has 3·10¹⁰ patterns, and costs a fraction of drawing every byte.
    """
    numbers = np.random.default_rng(0).integers(_LEVELS, size=1 << 18, dtype=np.uint8)
    return sliding_window_view(numbers, math.prod(VIEW_SHAPE))


@dataclass(frozen=True)
class _Looks:
    """The distinct noisy views."""

    of_state: Indices
    darkest: NDArray[np.uint8]
    """Each view with the least noise."""
    background: NDArray[np.uint8]
    """255 where a view is noisy, and 0 elsewhere."""


@lru_cache(maxsize=2)
def _looks(height: int) -> _Looks:
    # MiniGrid loads pygame, which a learner that needs only the task spec can do without.
    views = load("blockrl.envs.tasks.lava.world:clean_views")(height)
    noisy = np.any([(views == colour).all(axis=-1, keepdims=True) for colour in _BACKGROUND], 0)
    # No drawn pixel is black any more, so black can stand for noise while views are compared.
    drawn = np.where(noisy, np.uint8(0), views)
    firsts: dict[bytes, int] = {}
    same_as = [firsts.setdefault(view.tobytes(), state) for state, view in enumerate(drawn)]
    distinct, of_state = np.unique(same_as, return_inverse=True)
    background = np.repeat(noisy[distinct], 3, axis=-1).astype(np.uint8)
    return _Looks(of_state, drawn[distinct] + NOISE_LOW * background, 255 * background)
