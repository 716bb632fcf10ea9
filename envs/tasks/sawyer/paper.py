"""The tasks as PA-SF's authors show them: their cameras, table, light, paint and proportions.

Contacts, workspaces and goals stay ours. Only Reach starts elsewhere.
"""

from dataclasses import replace

import numpy as np

from blockrl.envs.tasks.sawyer.door import (
    DOOR_HANDLE,
    DOOR_JOINT,
    DOOR_PANEL,
    HINGE,
    HOOK_REACH,
    DoorPhysics,
)
from blockrl.envs.tasks.sawyer.physics import Physics
from blockrl.envs.tasks.sawyer.pickup import PickupPhysics
from blockrl.envs.tasks.sawyer.push import PushPhysics
from blockrl.envs.tasks.sawyer.reach import ReachPhysics
from blockrl.envs.tasks.sawyer.scene import Scene, camera_at

_FLANGE = 0.0245
"""From the last joint to the end of the arm."""


def _staged(
    scene: Scene,
    lookat: tuple[float, float, float],
    orbit: tuple[float, float, float],
    ambient: float = 0.5,
    table_height: float = 0.0,
) -> Scene:
    """Return a scene under a headlight. `orbit` is a distance, an azimuth and an elevation."""
    distance, azimuth, elevation = orbit[0], *np.radians(orbit[1:])
    forward = np.cos(elevation) * np.array([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)])
    return replace(
        scene,
        camera=camera_at(tuple(lookat - distance * forward), lookat, 45),
        table=f'pos="0 .7 {table_height}" size=".4 .5 1" rgba=".6 .6 .5 1"',
        headlight=f'ambient="{ambient} {ambient} {ambient}" diffuse=".4 .4 .4"',
        lamp="0 0 0",
        paint=".7 0 0 1",
        trim=".7 0 0 1",
        last_link='mesh="short6" pos="0 0 -.036"',
    )


class _Reach(ReachPhysics):
    scene = replace(
        _staged(ReachPhysics.scene, (0, 0.85, 0.3), (0.4, 270, -35)),
        hand=_FLANGE,
        tool="""
            <geom type="box" size=".01 .04 .01" rgba=".7 .6 .55 1"/>
            <geom class="tool" type="box" pos="0 .03 -.03" size=".02 .005 .025" contype="0"/>
            <geom class="tool" type="box" pos="0 -.03 -.03" size=".02 .005 .025" contype="0"/>
        """,
    )
    start = np.array([0, 0.55, 0.05])


class _Door(DoorPhysics):
    """Their door is hinged on the other side, so the camera is mirrored."""

    scene = replace(
        _staged(DoorPhysics.scene, (0.23, 0.55, 0.6), (0.25, 180, -60), table_height=-0.1),
        hand=_FLANGE + 0.05,
        tool=f"""
            <geom class="tool" type="capsule" fromto="0 0 .075 0 {HOOK_REACH} .075" size=".012"
                  group="3"/>
            <geom class="tool" type="capsule" fromto="0 {HOOK_REACH} .075 0 {HOOK_REACH} 0"
                  size=".012" friction=".2" priority="1" group="3"/>
            <geom type="box" pos="0 .03 .04" size=".01 .03 .01"/>
            <geom type="box" pos="0 {HOOK_REACH} .02" size=".01 .01 .03"/>
        """,
        objects=f"""
            <geom type="box" pos=".02 .94 .1" size=".22 .2 .22" material="box"/>
            <body name="door" pos="{HINGE[0]} {HINGE[1]} 0">
              {DOOR_JOINT}
              <geom {DOOR_PANEL}/>
              <geom {DOOR_HANDLE} group="3"/>
              <geom type="box" pos=".2 0 .1" size=".22 .01 .22" material="box" mass="0"/>
              <geom type="box" pos=".26 -.07 .15" size=".11 .01 .01" rgba=".2 .2 .2 1"/>
              <geom type="box" pos=".16 -.035 .15" size=".01 .035 .01" rgba=".2 .2 .2 1"/>
              <geom type="box" pos=".36 -.035 .15" size=".01 .035 .01" rgba=".2 .2 .2 1"/>
            </body>
        """,
    )


class _Push(PushPhysics):
    scene = replace(
        _staged(PushPhysics.scene, (0, 0.85, 0.2), (0.3, 270, -45), ambient=0.7),
        hand=_FLANGE + 0.05,
        tool="""
            <geom class="tool" type="sphere" size=".014" group="3" friction=".4" priority="1"/>
            <geom class="tool" type="box" pos="0 0 .03" size=".005 .008 .045" contype="0"/>
            <geom type="box" pos="0 0 .05" size=".04 .01 .01" rgba=".7 .6 .55 1"/>
        """,
        objects="""
            <body name="puck" pos="0 .6 .02">
              <freejoint name="puck"/>
              <geom class="object" type="cylinder" size=".035 .02" group="3"/>
              <geom type="cylinder" pos="0 0 -.005" size=".04 .015" rgba="0 .5 1 1" mass="0"/>
            </body>
        """,
    )


class _Pickup(PickupPhysics):
    scene = replace(
        _staged(PickupPhysics.scene, (0, 0.67, 0.1), (0.7, 180, 0)),
        last_link=PickupPhysics.scene.last_link,
    )


PHYSICS: dict[type[Physics], type[Physics]] = {
    ReachPhysics: _Reach,
    DoorPhysics: _Door,
    PushPhysics: _Push,
    PickupPhysics: _Pickup,
}
"""By the task's own."""
