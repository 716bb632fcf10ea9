"""The map, and the abstract simulator that follows from it."""

from typing import NamedTuple

import numpy as np

from blockrl.envs.discrete.contract import Simulator

_CROSSING = (
    "###########",
    "#..LLLLL..#",
    "#........G#",
    "#..LLLLL..#",
    "#..#####..#",
    "#.........#",
)
# Taller maps add a hall behind this wall. Beside open floor, views along the safe route would
# look alike, and at a high η the robust policy would leave that route.
_DOORWAY = "#########.#"
_OPEN_ROW = "#.........#"
# MiniGrid's directions: east, south, west, north.
_HEADINGS = ((1, 0), (0, 1), (-1, 0), (0, -1))
_REWARDS = {".": -0.01, "L": -1.0, "G": 1.0}

MOVES = ((0, True), (-1, False), (1, False), (1, True), (-1, True))
"""Each action's quarter turns to the right, and whether a step forward follows."""


class Pose(NamedTuple):
    """A cell, and one of MiniGrid's four directions."""

    x: int
    y: int
    direction: int


START = Pose(1, 2, 0)


def lava_map(height: int) -> tuple[str, ...]:
    """Return the rows: `#` wall, `L` lava, `G` goal, `.` floor."""
    below = (_DOORWAY, *[_OPEN_ROW] * height)
    return (*(*_CROSSING, *below)[: height - 1], _CROSSING[0])


def poses(rows: tuple[str, ...]) -> list[Pose]:
    """Return the pose of each state."""
    cells = [(x, y) for y, row in enumerate(rows) for x, cell in enumerate(row) if cell != "#"]
    return [Pose(x, y, direction) for x, y in cells for direction in range(len(_HEADINGS))]


def lava_simulator(rows: tuple[str, ...], horizon: int) -> Simulator:
    """Return the simulator. Lava and the goal hold the agent, and pay nothing after the first."""
    states = {pose: state for state, pose in enumerate(poses(rows))}
    successors = np.empty((len(states), len(MOVES)), dtype=np.int64)
    rewards = np.zeros(successors.shape)
    for pose, state in states.items():
        if rows[pose.y][pose.x] != ".":
            successors[state] = state
            continue
        for action, (turn, forward) in enumerate(MOVES):
            after = _move(rows, pose, turn, forward)
            successors[state, action] = states[after]
            rewards[state, action] = _REWARDS[rows[after.y][after.x]]
    shape = (horizon, *successors.shape)
    return Simulator(
        successors=np.broadcast_to(successors, shape),
        rewards=np.broadcast_to(rewards, shape),
        starts=(states[START],),
        ended=np.zeros(len(states), dtype=bool),
        labels=tuple(f"{x},{y}{'>v<^'[direction]}" for x, y, direction in states),
    )


def _move(rows: tuple[str, ...], pose: Pose, turn: int, forward: bool) -> Pose:
    direction = (pose.direction + turn) % len(_HEADINGS)
    x, y = pose.x + _HEADINGS[direction][0], pose.y + _HEADINGS[direction][1]
    return Pose(x, y, direction) if forward and rows[y][x] != "#" else Pose(*pose[:2], direction)
