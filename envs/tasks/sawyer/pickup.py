"""Pickup: grasp a ball, and hold it in the air or put it down elsewhere."""

import numpy as np

from blockrl.envs.tasks.sawyer.env import SawyerEnv
from blockrl.envs.tasks.sawyer.physics import STEP_METRES, Physics, Vector
from blockrl.envs.tasks.sawyer.scene import Scene, camera_at
from blockrl.envs.tasks.sawyer.settings import PickupSettings

BALL_RADIUS = 0.035
_OPEN_GAP = 0.1
_MOST_TRAVEL = 0.021
"""Of each finger. Shut fingers stay far enough apart to spring over the ball, never to crush it."""
_HELD_SHARE = 0.75

_FINGER = """
    <body pos="{x} 0 0" gravcomp="1">
      <joint name="{name}" type="slide" axis="{inward} 0 0" armature=".2" damping="12"/>
      <geom class="tool" type="box" pos="0 0 .012" size=".005 .014 .042"/>
    </body>
"""


class PickupPhysics(Physics):
    """Actions are y, z and the grip: 1 closes the fingers by 0.02 m, and -1 opens them.

    The state is the hand's y and z, the gap between the fingers, and the ball's y and z.
    """

    scene = Scene(
        camera=camera_at((-0.5, 0.88, 0.2), (0, 0.6, 0.1), 25),
        tool="""
            <geom mesh="wrist" pos="0 0 .09" rgba="1 1 1 1"/>
            <geom type="box" pos="0 0 .058" size=".06 .018 .008" rgba="1 1 1 1"/>
        """
        + _FINGER.format(name="left", x=-0.055, inward=1)
        + _FINGER.format(name="right", x=0.055, inward=-1),
        # The hand moves in one plane, so the ball is kept in that plane and within reach.
        objects=f"""
            <body name="ball" pos="0 .6 {BALL_RADIUS}">
              <joint name="ball_y" type="slide" axis="0 1 0" range="-.05 .05"
                     solimplimit=".99 .99 .001"/>
              <joint name="ball_z" type="slide" axis="0 0 1"/>
              <joint axis="1 0 0" frictionloss=".003" armature=".00002"/>
              <geom class="object" type="sphere" size="{BALL_RADIUS}" mass=".04"/>
            </body>
        """,
        extras="""
            <actuator>
              <position joint="left" kp="300"/>
              <position joint="right" kp="300"/>
            </actuator>
        """,
    )
    low = np.array([0, 0.55, 0.05])
    high = np.array([0, 0.65, 0.13])
    start = (low + high) / 2
    extra_actions = 1

    def __init__(self) -> None:
        super().__init__()
        self.ball: Vector = self.data.body("ball").xpos
        first = self.model.joint("left").qposadr[0]
        self._fingers: Vector = self.data.qpos[first : first + 2]

    def step(self, action: Vector) -> None:
        """Take an action in [-1, 1]."""
        travel = self.data.ctrl[0] + STEP_METRES / 2 * action[2]
        self.data.ctrl[:] = min(max(travel, 0), _MOST_TRAVEL)
        super().step(action)

    def pose_goal(self, rng: np.random.Generator) -> None:
        """Put the hand anywhere, with the ball as it is after a grasp, or else on the table."""
        hand = rng.uniform(self.low, self.high)
        if rng.random() < _HELD_SHARE:
            self._fingers[:] = _OPEN_GAP / 2 - BALL_RADIUS
            y, lift = hand[1], hand[2] - self.low[2]
        else:
            y, lift = rng.uniform(self.low[1], self.high[1]), 0
        self.data.joint("ball_y").qpos = y - self.model.body("ball").pos[1]
        self.data.joint("ball_z").qpos = lift
        self._place_hand(hand)

    def achieved(self) -> Vector:
        """Return the ball's y and z."""
        return self.ball[1:].copy()

    def state(self) -> Vector:
        """Return the hand's y and z, the gap between the fingers, and the ball's y and z."""
        return np.concatenate([self.hand[1:], [_OPEN_GAP - self._fingers.sum()], self.ball[1:]])


class PickupEnv(SawyerEnv):
    """`blockrl/SawyerPickup-v0`."""

    physics_class = PickupPhysics
    settings_class = PickupSettings
