"""A cheap camera in a room with its own lamp, so that no pixel agrees between two domains."""

import zlib
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from blockrl.envs.goal.contract import Frames
from blockrl.envs.shifts.picture import jpeg, noise

_NOISE = 5
_QUALITY = 85
_POWER = 0.3
_TINT = 0.15
_RADIANS = 0.4


@dataclass(frozen=True)
class Lamp:
    """What `relight` does to a scene's lights."""

    gains: list[float]
    rotation: list[list[float]]


class Webcam:
    """The lamp follows from the domain's name, and the noise from that and an episode's seed."""

    def __init__(self, domain: str) -> None:
        self._domain = zlib.crc32(domain.encode())
        self._rng = np.random.default_rng(self._domain)
        power, tint, turn = np.split(self._rng.uniform(-1, 1, 7), [1, 4])
        gains = (1 + _POWER * power) * (1 + _TINT * tint)
        self.lamp = Lamp(gains.tolist(), Rotation.from_rotvec(_RADIANS * turn).as_matrix().tolist())

    def seed(self, seed: int) -> None:
        """Begin an episode's noise."""
        self._rng = np.random.default_rng([self._domain, seed])

    def record(self, frame: Frames) -> Frames:
        """Return a frame with the sensor's noise, after JPEG."""
        noisy = noise(_NOISE, self._rng)(frame.astype(np.float64)).clip(0, 255)
        return jpeg(_QUALITY, self._rng)(noisy).astype(np.uint8)
