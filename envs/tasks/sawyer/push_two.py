"""Push two: slide two pucks that look alike, each to either of two points."""

import numpy as np

from blockrl.envs.tasks.sawyer.env import SawyerEnv
from blockrl.envs.tasks.sawyer.physics import Physics, Vector
from blockrl.envs.tasks.sawyer.push import TOUCHING_METRES, PushPhysics
from blockrl.envs.tasks.sawyer.scene import SHORT_LINK, Scene, camera_at
from blockrl.envs.tasks.sawyer.settings import PushTwoSettings

_APART = 0.075
"""The least distance between two goals: a puck's width, and five millimetres."""
_PUCK = """
    <body pos="{x} .6 .02">
      <freejoint name="{name}"/>
      <geom class="object" type="cylinder" size=".035 .02"/>
    </body>
"""


class PushTwoPhysics(Physics):
    """Actions are x and y. The state is the hand's x and y, then each puck's."""

    scene = Scene(
        camera=camera_at((0, 1.2, 0.55), (0, 0.61, 0.03), 36),
        last_link=SHORT_LINK,
        tool=PushPhysics.scene.tool,
        objects=_PUCK.format(name="left", x=-0.06) + _PUCK.format(name="right", x=0.06),
    )
    low = np.array([-0.18, 0.48, 0.02])
    high = np.array([0.18, 0.72, 0.02])
    start = np.array([0, 0.6, 0.02])

    def __init__(self) -> None:
        super().__init__()
        self.pucks: list[Vector] = [self.data.joint(name).qpos[:2] for name in ("left", "right")]

    def pose_goal(self, rng: np.random.Generator) -> None:
        """Put the pucks anywhere that the hand can get round them, and it clear of both."""
        while True:
            pucks = rng.uniform((-0.13, 0.52), (0.13, 0.68), (2, 2))
            hand = rng.uniform(self.low, self.high)
            clear = np.linalg.norm(pucks - hand[:2], axis=1).min() >= TOUCHING_METRES
            if clear and np.linalg.norm(pucks[0] - pucks[1]) >= _APART:
                break
        for puck, place in zip(self.pucks, pucks, strict=True):
            puck[:] = place
        self._place_hand(hand)

    def achieved(self) -> Vector:
        """Return both pucks' x and y."""
        return np.concatenate(self.pucks)

    def distance(self, desired: Vector) -> float:
        """Return the pucks' mean distance, paired with the goals in whichever way is nearer."""
        pucks, goals = self.achieved().reshape(2, 2), desired.reshape(2, 2)
        return float(np.linalg.norm(pucks - [goals, goals[::-1]], axis=-1).mean(1).min())

    def state(self) -> Vector:
        """Return the hand's and the pucks' x and y."""
        return np.concatenate([self.hand[:2], *self.pucks])


class PushTwoEnv(SawyerEnv):
    """`blockrl/SawyerPushTwo-v0`."""

    physics_class = PushTwoPhysics
    settings_class = PushTwoSettings
