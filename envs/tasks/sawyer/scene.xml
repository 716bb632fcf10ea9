<!-- The arm and table that all tasks share. A task fills in the names that follow a dollar. -->
<mujoco model="sawyer">
  <compiler angle="radian"/>
  <size memory="256K"/>
  <option timestep="$timestep" integrator="implicitfast" cone="elliptic" impratio="10"/>
  <statistic extent="1"/>

  <visual>
    <headlight $headlight specular="0 0 0"/>
    <map znear=".05" zfar="5"/>
  </visual>

  <asset>
    <texture name="table" type="2d" builtin="flat" width="128" height="128"/>
    <material name="table" texture="table" specular="0"/>
    <texture name="box" type="cube" builtin="flat" width="128"/>
    <material name="box" texture="box" specular="0"/>
    <!-- A capsule takes three draw calls, and a mesh one. -->
    <mesh name="link0" vertex="$rod" scale=".084 .084 .374" smoothnormal="true"/>
    <mesh name="link1" vertex="$rod" scale=".068 .068 .138" smoothnormal="true"/>
    <mesh name="link2" vertex="$rod" scale=".058 .058 .244" smoothnormal="true"/>
    <mesh name="link3" vertex="$rod" scale=".064 .064 .127" smoothnormal="true"/>
    <mesh name="link4" vertex="$rod" scale=".047 .047 .236" smoothnormal="true"/>
    <mesh name="link5" vertex="$rod" scale=".052 .052 .102" smoothnormal="true"/>
    <mesh name="link6" vertex="$rod" scale=".042 .042 .097" smoothnormal="true"/>
    <mesh name="short6" vertex="$rod" scale=".042 .042 .06" smoothnormal="true"/>
    <mesh name="wrist" vertex="$rod" scale=".032 .032 .04" smoothnormal="true"/>
  </asset>

  <!-- Group 3 is never drawn. Only tools, objects and the table collide. -->
  <default>
    <geom contype="0" conaffinity="0" friction=".8" solimp=".99 .99 .001"/>
    <default class="arm">
      <joint axis="0 0 1" armature=".1" damping=".5"/>
      <geom type="mesh" rgba="$paint" density="300"/>
    </default>
    <default class="tool">
      <geom contype="1" conaffinity="0" rgba=".1 1 .15 1" density="300"/>
    </default>
    <default class="object">
      <geom contype="2" conaffinity="1" rgba=".05 .2 1 1"/>
    </default>
  </default>

  <worldbody>
    <light directional="true" pos="0 0 2" dir=".3 -.4 -1" diffuse="$lamp" specular="0 0 0"/>
    <camera $camera/>
    <geom name="table" type="plane" $table material="table" conaffinity="2"/>
    <body name="target" mocap="true"/>

    <body name="link0" pos="0 0 .08" childclass="arm" gravcomp="1">
      <joint range="-3.05 3.05"/>
      <geom mesh="link0" pos="0 0 -.090" rgba="$trim"/>
      <body name="link1" pos=".081 .05 .237" quat=".5 -.5 .5 .5" gravcomp="1">
        <joint range="-3.81 2.27"/>
        <geom mesh="link1" pos="0 0 .056"/>
        <body name="link2" pos="0 -.14 .1425" quat=".707 .707 0 0" gravcomp="1">
          <!-- The spring settles the one freedom that the weld leaves: a hand has one pose. -->
          <joint range="-3.04 3.04" stiffness="200" damping="2"/>
          <geom mesh="link2" pos="0 0 .060"/>
          <body name="link3" pos="0 -.042 .26" quat=".707 -.707 0 0" gravcomp="1">
            <joint range="-3.04 3.04"/>
            <geom mesh="link3" pos="0 0 -.043" rgba="$trim"/>
            <body name="link4" pos="0 -.125 -.1265" quat=".707 .707 0 0" gravcomp="1">
              <joint range="-2.976 2.976"/>
              <geom mesh="link4" pos="0 0 .075"/>
              <body name="link5" pos="0 .031 .275" quat=".707 -.707 0 0" gravcomp="1">
                <joint range="-2.976 2.976"/>
                <geom mesh="link5" pos="0 0 .038" rgba="$trim"/>
                <body name="link6" pos="0 -.11 .1053" quat=".0616 .0616 -.7044 .7044" gravcomp="1">
                  <joint range="-4.712 4.712"/>
                  <geom $last_link/>
                  <!-- Turned over, so that a hand pointing down has the world's axes. -->
                  <body name="hand" pos="0 0 $hand" quat="0 1 0 0" gravcomp="1">
                    $tool
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>

    $objects
  </worldbody>

  <equality>
    <weld body1="target" body2="hand" relpose="0 0 0 1 0 0 0" $weld/>
  </equality>

  $extras
</mujoco>
