"""The map in MiniGrid, which draws every view."""

import numpy as np
from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.core.world_object import Goal, Lava, Wall
from minigrid.minigrid_env import MiniGridEnv
from numpy.typing import NDArray

from blockrl.envs.tasks.lava.layout import START, Pose, lava_map, poses

TILE_SIZE = 8
_OBJECTS = {"#": Wall, "L": Lava, "G": Goal}


class CrossingWorld(MiniGridEnv):
    """The crossing as a stock MiniGrid environment: its own actions, and no noise or slips."""

    def __init__(self, height: int = 7) -> None:
        self.rows = lava_map(height)
        mission = MissionSpace(lambda: "reach the goal")
        super().__init__(mission, width=len(self.rows[0]), height=height)

    def place(self, pose: Pose) -> None:
        """Put the agent anywhere."""
        self.agent_pos, self.agent_dir = (pose.x, pose.y), pose.direction

    def _gen_grid(self, width: int, height: int) -> None:
        self.grid = Grid(width, height)
        for y, row in enumerate(self.rows):
            for x, cell in enumerate(row):
                if cell in _OBJECTS:
                    self.put_obj(_OBJECTS[cell](), x, y)
        self.place(START)


def clean_views(height: int) -> NDArray[np.uint8]:
    """Return the agent's view in each state, [states, 56, 56, 3]."""
    world = CrossingWorld(height)
    world.reset(seed=0)
    views = []
    for pose in poses(world.rows):
        world.place(pose)
        views.append(world.get_pov_render(TILE_SIZE))
    return np.stack(views)
