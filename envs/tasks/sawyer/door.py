"""Door: drop a hook behind a door's handle, and pull the door to an angle."""

import numpy as np

from blockrl.envs.tasks.sawyer.env import SawyerEnv
from blockrl.envs.tasks.sawyer.physics import Physics, Vector
from blockrl.envs.tasks.sawyer.scene import SHORT_LINK, Scene, camera_at
from blockrl.envs.tasks.sawyer.settings import DoorSettings

HINGE = np.array([-0.18, 0.73])
HOOK_REACH = 0.05
"""How far the hook's tip is ahead of the hand."""
_HANDLE_STANDOFF = 0.07
_HOOKED_STANDOFF = _HANDLE_STANDOFF - 0.022
"""From the door's middle plane to the tip when it pulls: the handle's less both their radii."""
_WIDEST_GOAL = 0.83

DOOR_JOINT = """<joint name="door" axis="0 0 -1" range="0 1.05" damping="2" frictionloss=".1"
                       armature=".1" solimplimit=".999 .999 .001"/>"""
DOOR_PANEL = 'type="box" pos=".2 0 .08" size=".2 .009 .07" conaffinity="1" group="3"'
DOOR_HANDLE = f"""class="object" type="capsule" size=".01" contype="0"
                  fromto=".03 -{_HANDLE_STANDOFF} .15 .38 -{_HANDLE_STANDOFF} .15" """


def hooked_hand(angle: float, along: float) -> Vector:
    """Return the hand's x and y when the hook pulls on the handle, `along` from the hinge."""
    across = np.array([np.cos(angle), -np.sin(angle)])
    outward = np.array([-np.sin(angle), -np.cos(angle)])
    return HINGE + along * across + _HOOKED_STANDOFF * outward - (0, HOOK_REACH)


class DoorPhysics(Physics):
    """Actions are x, y and z. The state is the hand's position, then the door's angle."""

    scene = Scene(
        camera=camera_at((0.7, 0.52, 0.55), (0, 0.61, 0.17), 40),
        last_link=SHORT_LINK,
        tool=f"""
            <geom mesh="wrist" pos="0 0 .14" rgba="1 1 1 1"/>
            <geom class="tool" type="sphere" pos="0 0 .09" size=".038" contype="0"/>
            <geom class="tool" type="capsule" fromto="0 0 .075 0 {HOOK_REACH} .075" size=".012"/>
            <geom class="tool" type="capsule" fromto="0 {HOOK_REACH} .075 0 {HOOK_REACH} 0"
                  size=".012" friction=".2" priority="1"/>
        """,
        objects=f"""
            <geom type="box" pos=".02 .84 .08" size=".2 .1 .08" material="box"/>
            <geom type="box" pos=".02 .74 .08" size=".185 .001 .065" rgba=".08 .08 .08 1"/>
            <body name="door" pos="{HINGE[0]} {HINGE[1]} 0">
              {DOOR_JOINT}
              <geom type="box" pos=".2 0 .075" size=".2 .009 .07" material="box"/>
              <geom class="object" type="box" pos=".2 0 .15" size=".2 .014 .01" contype="0"/>
              <geom {DOOR_PANEL}/>
              <geom {DOOR_HANDLE}/>
              <geom class="object" type="box" pos=".03 -.035 .15" size=".01 .035 .01" contype="0"/>
              <geom class="object" type="box" pos=".38 -.035 .15" size=".01 .035 .01" contype="0"/>
            </body>
        """,
        timestep=0.02,
    )
    substeps = 10
    low = np.array([-0.1, 0.45, 0.1])
    high = np.array([0.05, 0.65, 0.25])
    start = np.array([-0.025, 0.61, 0.175])
    """The hook's tip is just above the handle."""

    def __init__(self) -> None:
        super().__init__()
        self._angle: Vector = self.data.joint("door").qpos

    def pose_goal(self, rng: np.random.Generator) -> None:
        """Open the door to any angle, with the hook anywhere on the handle that it can reach."""
        self._angle[0] = angle = rng.uniform(0, _WIDEST_GOAL)
        while True:
            hand = np.append(hooked_hand(angle, rng.uniform(0.1, 0.34)), rng.uniform(0.1, 0.15))
            if np.all((self.low <= hand) & (hand <= self.high)):
                break
        self._place_hand(hand)

    def achieved(self) -> Vector:
        """Return the door's angle."""
        return self._angle.copy()

    def state(self) -> Vector:
        """Return the hand's position and the door's angle."""
        return np.concatenate([self.hand, self._angle])


class DoorEnv(SawyerEnv):
    """`blockrl/SawyerDoor-v0`."""

    physics_class = DoorPhysics
    settings_class = DoorSettings
