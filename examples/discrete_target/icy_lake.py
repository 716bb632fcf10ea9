"""Gymnasium's FrozenLake from pixels, on ice where a random action replaces one in ten.

Run this file to write the simulator table again.
"""

import csv
import os
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.wrappers import AddRenderObservation

# Pygame draws off screen, and needs no display or sound card.
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

# The direct way leads between holes. The long way round is safer.
LAKE = ["FFFFF", "FFFFF", "FFHFF", "SFFFG", "FFHFF"]


class Slips(gymnasium.ActionWrapper):
    """Replaces the action by a random one, with probability `eta`."""

    def __init__(self, env: gymnasium.Env, eta: float) -> None:
        super().__init__(env)
        self.eta = eta

    def action(self, action: Any) -> Any:
        """Return the action that is carried out."""
        slipped = self.np_random.random() < self.eta
        return int(self.np_random.integers(self.action_space.n)) if slipped else action


def make(eta: float = 0.1) -> gymnasium.Env:
    """Return the target, whose observations are 320×320 pictures."""
    env = gymnasium.make("FrozenLake-v1", desc=LAKE, is_slippery=False, render_mode="rgb_array")
    return AddRenderObservation(Slips(env, eta), render_only=True)


def write_table(path: Path) -> None:
    """Write the moves with no slips. Holes and the goal get no rows, so they end the episode."""
    lake = gymnasium.make("FrozenLake-v1", desc=LAKE, is_slippery=False).unwrapped
    with path.open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["state", "action", "next_state", "reward"])
        for state, cell in enumerate("".join(LAKE)):
            for action in range(4) if cell in "SF" else ():
                [(_, next_state, reward, _)] = lake.P[state][action]
                table.writerow([state, action, next_state, reward])


if __name__ == "__main__":
    write_table(Path(__file__).with_name("lake.csv"))
