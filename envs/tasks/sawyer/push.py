"""Push: slide a puck to a point on the table."""

import numpy as np

from blockrl.envs.tasks.sawyer.env import SawyerEnv
from blockrl.envs.tasks.sawyer.physics import Physics, Vector
from blockrl.envs.tasks.sawyer.scene import SHORT_LINK, Scene, camera_at
from blockrl.envs.tasks.sawyer.settings import PushSettings

TOUCHING_METRES = 0.05
"""The radii of the puck and the pusher, and a millimetre."""


class PushPhysics(Physics):
    """Actions are x and y. The state is the hand's x and y, then the puck's."""

    scene = Scene(
        camera=camera_at((0, 1.2, 0.55), (0, 0.61, 0.03), 31),
        last_link=SHORT_LINK,
        tool="""
            <geom class="tool" type="sphere" size=".014" group="3" friction=".4" priority="1"/>
            <geom class="tool" type="cylinder" fromto="0 0 -.014 0 0 .17" size=".014" contype="0"/>
        """,
        objects="""
            <body name="puck" pos="0 .6 .02">
              <freejoint name="puck"/>
              <geom class="object" type="cylinder" size=".035 .02"/>
            </body>
        """,
    )
    low = np.array([-0.1, 0.55, 0.02])
    high = np.array([0.1, 0.65, 0.02])
    start = np.array([-TOUCHING_METRES, 0.6, 0.02])

    def __init__(self) -> None:
        super().__init__()
        self.puck: Vector = self.data.joint("puck").qpos[:3]

    def pose_goal(self, rng: np.random.Generator) -> None:
        """Put the puck where the hand can leave it, and the hand anywhere clear of it."""
        while True:
            puck = rng.uniform((-0.15, 0.5), (0.15, 0.7))
            if np.linalg.norm(puck - puck.clip(self.low[:2], self.high[:2])) <= TOUCHING_METRES:
                break
        while True:
            hand = rng.uniform(self.low, self.high)
            if np.linalg.norm(puck - hand[:2]) >= TOUCHING_METRES:
                break
        self.puck[:2] = puck
        self._place_hand(hand)

    def achieved(self) -> Vector:
        """Return the puck's x and y."""
        return self.puck[:2].copy()

    def state(self) -> Vector:
        """Return the hand's and the puck's x and y."""
        return np.concatenate([self.hand[:2], self.puck[:2]])


class PushEnv(SawyerEnv):
    """`blockrl/SawyerPush-v0`."""

    physics_class = PushPhysics
    settings_class = PushSettings
