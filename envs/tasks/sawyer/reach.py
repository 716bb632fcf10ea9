"""Reach: bring the hand to a point in space."""

import numpy as np

from blockrl.envs.tasks.sawyer.env import SawyerEnv
from blockrl.envs.tasks.sawyer.physics import Physics, Vector
from blockrl.envs.tasks.sawyer.scene import Scene, camera_at
from blockrl.envs.tasks.sawyer.settings import ReachSettings


class ReachPhysics(Physics):
    """Actions are x, y and z. The state is the hand's position."""

    scene = Scene(
        camera=camera_at((-0.56, 1.05, 0.58), (0, 0.62, 0.22), 51),
        tool="""
            <geom mesh="wrist" pos="0 0 .07" rgba="1 1 1 1"/>
            <geom class="tool" type="sphere" size=".05" contype="0"/>
        """,
        timestep=0.02,
        weld='solref=".04 .6" solimp=".99 .99 .001"',
    )
    substeps = 3
    low = np.array([-0.2, 0.55, 0.05])
    high = np.array([0.2, 0.75, 0.3])
    start = (low + high) / 2

    def pose_goal(self, rng: np.random.Generator) -> None:
        """Put the hand anywhere in its workspace."""
        self._place_hand(rng.uniform(self.low, self.high))

    def achieved(self) -> Vector:
        """Return the hand's position."""
        return self.hand.copy()

    state = achieved


class ReachEnv(SawyerEnv):
    """`blockrl/SawyerReach-v0`."""

    physics_class = ReachPhysics
    settings_class = ReachSettings
