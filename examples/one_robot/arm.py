"""A stand-in for your robot's driver: a camera, and small steps of the hand. Nothing more.

Like a real arm, it ignores seeds, stays where it is at a reset, and knows no goal and no distance.
"""

import gymnasium
import numpy as np

import blockrl  # noqa: F401  Registers the simulated arm.


class Arm(gymnasium.Env):
    """Observes one image. An action of 1 moves the hand by 2 cm along an axis."""

    def __init__(self, room: str = "train/0") -> None:
        self.simulator = gymnasium.make("blockrl/SawyerReach-v0", domain=room).unwrapped
        self.observation_space = self.simulator.observation_space["observation"]
        self.action_space = self.simulator.action_space
        self.image = self.simulator.reset()[0]["observation"]

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        """Return the camera's picture."""
        return self.image, {}

    def step(self, action: np.ndarray) -> tuple:
        """Move, and return the next picture. There is no reward."""
        self.image = self.simulator.step(action)[0]["observation"]
        return self.image, 0.0, False, False, {}

    def close(self) -> None:
        """Disconnect."""
        self.simulator.close()
