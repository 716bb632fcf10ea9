"""The combination lock: its simulator, its perturbation and its observations."""

import math
from functools import cache
from statistics import NormalDist
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray
from pydantic import Field

from blockrl.envs.discrete.contract import Indices, Simulator, Truth
from blockrl.envs.discrete.settings import TabularSettings
from blockrl.envs.discrete.tabular import TabularTask, draw_slips

ACTIONS = 10
SAFE, RISKY, DEAD = range(3)
NOISE_DEVIATION = 0.1
_LAST_REWARDS = np.array([9.5, 10.0, 0.0])


class LockSettings(TabularSettings):
    """The combination lock: ten actions, three states a level, seen through noise and a mixing."""

    name: str = "lock"
    """The environment."""
    horizon: int = Field(10, ge=1, le=1000)
    """Steps in an episode."""
    starts: int = Field(1, ge=1, le=16)
    """Equally likely initial states. Each opens a lock with its own combination."""
    distractors: int = Field(0, ge=0, le=1000)
    """Bits added to every observation, each a new fair coin."""
    shuffle_codes: bool = False
    """Give the states new codes at every level, so that no state keeps one appearance."""

    def build(self) -> "LockTask":
        """Return the task."""
        return LockTask(self)


class LockTask(TabularTask):
    """The lock. With several starts, states 3k to 3k + 2 are those of the k-th lock."""

    def __init__(self, settings: LockSettings, rng: np.random.Generator | None = None) -> None:
        """Draw the instance, with a perturbation and codes from `rng` if that is given."""
        self._settings = settings
        own = np.random.default_rng(settings.instance or 0)
        simulator = lock_simulator(settings.horizon, settings.starts, own)
        rng = rng or own
        slip_chance = np.full((simulator.horizon, simulator.states), settings.eta)
        # Sparing the last risky state makes the optimal policy differ from the robust one.
        slip_chance[-1, RISKY::3] = 0
        slips = draw_slips(rng, simulator.rewards.shape)

        # Before mixing: [one-hot state, one-hot level, distractors].
        self._first_distractor = simulator.states + simulator.horizon + 1
        width = self._first_distractor + settings.distractors
        # Permuting, padding with zeros and multiplying all amount to picking rows.
        self._mixing = _hadamard(1 << (width - 1).bit_length())[rng.permutation(width)]
        self._codes = np.tile(np.arange(simulator.states), (simulator.horizon + 1, 1))
        if settings.shuffle_codes:
            self._codes = rng.permuted(self._codes, axis=1)

        bound = 2 + settings.distractors + width * float(_noise_table()[-1])
        space = Box(-bound, bound, self._mixing.shape[1:], np.float32)
        super().__init__(Truth(simulator, settings.eta, slip_chance, slips), space, lockstep=1024)

    def emit(self, step: int, states: Indices, rng: np.random.Generator) -> NDArray[np.float32]:
        """Return an observation of each state, after `step` steps."""
        count, distractors = len(states), self._settings.distractors
        bits = _random_bits(rng, (count, len(self._mixing)), np.uint16)
        unmixed = _noise_table().take(bits, mode="wrap")
        unmixed[np.arange(count), self._codes[step][states]] += 1
        unmixed[:, self._codes.shape[1] + step] += 1
        if distractors:
            coins = _random_bits(rng, (count, distractors), np.uint8) & 1
            unmixed[:, self._first_distractor :] += coins
        return unmixed @ self._mixing

    def randomised(self, rng: np.random.Generator) -> "LockTask":
        """Return the same combination with a new perturbation and a new permutation."""
        return LockTask(self._settings, rng)


def lock_simulator(horizon: int, starts: int, rng: np.random.Generator) -> Simulator:
    """Return `starts` locks side by side, with special actions drawn for every level and state."""
    # The special actions come first here, and are shuffled below.
    moves = np.full((horizon, starts, 3, ACTIONS), DEAD)
    moves[:, :, SAFE] = [SAFE] + [RISKY] * (ACTIONS - 1)
    moves[:, :, RISKY, :2] = [RISKY, SAFE]
    moves = rng.permuted(moves, axis=-1)

    rewards = np.zeros(moves.shape)
    rewards[:, :, SAFE] = np.where(moves[:, :, SAFE] == SAFE, -1 / horizon, 0)
    rewards[:, :, RISKY] = moves[:, :, RISKY] == DEAD
    rewards[-1] = _LAST_REWARDS[moves[-1]]

    firsts = 3 * np.arange(starts)
    return Simulator(
        successors=(moves + firsts[:, None, None]).reshape(horizon, -1, ACTIONS),
        rewards=rewards.reshape(horizon, -1, ACTIONS),
        starts=tuple(firsts.tolist()),
        ended=np.zeros(3 * starts, dtype=bool),
        labels=tuple(f"{name} {k}" for k in range(starts) for name in ("safe", "risky", "dead")),
    )


@cache
def _noise_table() -> NDArray[np.float32]:
    """Return 65,536 Gaussian quantiles. Looking one up is much faster than drawing a Gaussian."""
    shares = (np.arange(1 << 16) + 0.5) / (1 << 16)
    quantiles = np.array(list(map(NormalDist().inv_cdf, shares.tolist())))
    return (NOISE_DEVIATION * quantiles).astype(np.float32)


@cache
def _hadamard(size: int) -> NDArray[np.float32]:
    rows = np.arange(size)
    return np.where(np.bitwise_count(rows[:, None] & rows) % 2, np.float32(-1), np.float32(1))


def _random_bits(rng: np.random.Generator, shape: tuple[int, ...], dtype: type) -> NDArray[Any]:
    """Return uniform unsigned integers, several times faster than `rng.integers` does."""
    count = math.prod(shape)
    words = rng.bit_generator.random_raw(-(-count * np.dtype(dtype).itemsize // 8))
    return words.view(dtype)[:count].reshape(shape)
