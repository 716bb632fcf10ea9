"""A maze whose simulator is a function, and whose target may differ from it."""

import gymnasium
import numpy as np

ROWS = (
    "S...#..",
    ".##.#..",
    "...#...",
    ".#...#.",
    ".#.#...",
    "...#.#.",
    ".#....G",
)
_MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
_DOMAINS = np.random.default_rng(0).normal(size=(len(ROWS), len(ROWS[0]), 24))


def move(state, action, walls=(), doors=(), jump=None):
    """`walls` and `doors` are cells to close and open. `jump` is a state, an action and a cell."""
    row, column = after = (state[0] + _MOVES[action][0], state[1] + _MOVES[action][1])
    inside = 0 <= row < len(ROWS) and 0 <= column < len(ROWS[0])
    if jump and [list(state), action] == list(jump[:2]):
        after = tuple(jump[2])
    elif (
        not inside
        or list(after) in walls
        or (ROWS[row][column] == "#" and list(after) not in doors)
    ):
        after = state
    arrived = ROWS[after[0]][after[1]] == "G"
    return after, 1.0 if arrived else -0.01, arrived


class Maze(gymnasium.Env):
    """Shows a noisy code of the cell, or the cell itself."""

    action_space = gymnasium.spaces.Discrete(4)

    def __init__(self, noise=0.3, shrinking=False, **changes):
        self.noise, self.shrinking, self.changes = noise, shrinking, changes
        codes = gymnasium.spaces.Box(-np.inf, np.inf, _DOMAINS.shape[2:])
        self.observation_space = (
            codes if noise else gymnasium.spaces.MultiDiscrete(_DOMAINS.shape[:2])
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = (0, 0), 0
        return self._observe(), {}

    def step(self, action):
        self.state, reward, arrived = move(self.state, action, **self.changes)
        self.steps += 1
        if arrived and self.shrinking:
            reward -= self.steps / 50
        return self._observe(), reward, arrived, False, {}

    def _observe(self):
        if not self.noise:
            return np.array(self.state)
        return self.np_random.normal(_DOMAINS[self.state], self.noise).astype(np.float32)


def maze_section(**kwargs):
    return {
        "name": f"{__name__}:Maze",
        "kwargs": kwargs,
        "simulator": f"{__name__}:move",
        "start": [[0, 0]],
        "horizon": 36,
        "eta": 0.1,
    }
