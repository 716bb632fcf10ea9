"""An environment that observes states, seen through a scene's cameras instead."""

from collections.abc import Callable
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from blockrl.envs.common import adapter
from blockrl.envs.common.adapter import Env
from blockrl.envs.common.errors import InputError, suggest
from blockrl.envs.goal.positions import Sensors
from blockrl.envs.goal.requirements import own_verdict, read_success
from blockrl.envs.goal.scaling import Frames
from blockrl.envs.scenes.play import STILL
from blockrl.envs.scenes.scene import Scene
from blockrl.envs.scenes.settings import OVERVIEW, SceneSettings
from blockrl.envs.scenes.simulation import Pose, Simulation, robot_joints
from blockrl.envs.scenes.views.domains import appearance_of

Info = dict[str, Any]

_LONGEST_LOOP = 10**6
_JITTER = 0.05
"""A goal may move by this share of its distance from the start, as a noisy sensor's does."""


def with_joint_angles(env: Env) -> Env:
    """Return a scene's environment that observes its robot's joints and nothing else."""
    simulation = Simulation.find(env)
    assert simulation
    rows = simulation.model.jnt_qposadr[robot_joints(simulation.model)]
    space = Dict(joint_angles=Box(-np.inf, np.inf, rows.shape, np.float64))
    return gymnasium.wrappers.TransformObservation(
        env, lambda _: {"joint_angles": simulation.data.qpos[rows]}, space
    )


class SceneEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Observes images, goal images and the vectors of `env.proprio`.

    An instance has no domain of its own: `reset` takes a domain's entry as the option `domain`.

    Args:
        env: The environment as it comes.
        simulation: Its own.
        settings: The `env` section.
        scene: Returns the shared scene, given an instance to work it out from if it is not yet.
    """

    def __init__(
        self,
        env: Env,
        simulation: Simulation,
        settings: SceneSettings,
        scene: Callable[[Env, Simulation], Scene],
    ) -> None:
        super().__init__(env)
        adapter.set_time_limit(env, settings.horizon)
        self._simulation = simulation
        self._shared = scene
        model = simulation.model
        self.cameras = settings.cameras or [OVERVIEW]
        offered = [OVERVIEW, *filter(None, (model.camera(at).name for at in range(model.ncam)))]
        image = Box(0, 255, (settings.size, settings.size, 3), np.uint8)
        spaces: dict[str, gymnasium.Space[Any]] = {}
        for name in self.cameras:
            if name not in offered:
                hint = suggest(name, offered)
                raise InputError(f"env.cameras: the scene has no camera {name!r}. {hint}")
            spaces |= {name: image, f"desired_goal_{name}": image}
        self._keys = {name: (name, f"desired_goal_{name}") for name in self.cameras}
        if not settings.cameras:
            self._keys = {OVERVIEW: ("observation", "desired_goal")}
            spaces = {"observation": image, "desired_goal": image}

        joints = robot_joints(model)
        self._angles, self._speeds = model.jnt_qposadr[joints], model.jnt_dofadr[joints]
        reading = Box(-np.inf, np.inf, joints.shape, np.float64)
        vectors = dict.fromkeys(("joint_angles", "joint_speeds") if len(joints) else (), reading)
        self._sensors = Sensors(env.observation_space, settings.positions)
        vectors |= self._sensors.spaces
        for name in settings.proprio:
            if name not in vectors:
                hint = suggest(name, vectors) if vectors else "No actuator drives a joint."
                raise InputError(f"env.proprio: the scene has no vector {name!r}. {hint}")
        self._proprio = settings.proprio
        self.observation_space = Dict(spaces | {name: vectors[name] for name in self._proprio})

    @property
    def scene(self) -> Scene:
        """What all instances share. The first use may play in this one."""
        return self._shared(self.env, self._simulation)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, Info]:
        """Begin an episode, and photograph its goal."""
        scene, simulation = self.scene, self._simulation
        self._appearance = appearance_of((options or {}).get("domain", "train/0"))
        observation, info = adapter.reset(self.env, seed=seed)
        observation, self._solved = scene.refreshed(observation, simulation), False
        rng = np.random.default_rng(None if seed is None else (seed, 1))
        goal_time, self._time = rng.integers(_LONGEST_LOOP, size=2).tolist()
        pose, self._desired = scene.goal(simulation.model, simulation.pose(), observation, rng)
        self._goals = self._photograph(pose, goal_time)
        images, info = self._observe(observation, info)
        self._tolerance = STILL + _JITTER * scene.distance(info["achieved"], self._desired)
        return images, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Info]:
        """Take an action. An episode ends if its goal is reached and replaced by another."""
        observation, reward, terminated, truncated, own = self._simulation.step(action)
        observation, solved = self.scene.refreshed(observation, self._simulation), self._solved
        self._solved = bool(read_success(own))
        if self._goal_has_moved(observation):
            if not (solved or self._solved):
                raise InputError(
                    "env: desired_goal changes within an episode, but a policy is shown one "
                    "photograph of it. Keep the goal still, and if reset() moves it, call "
                    "mujoco.mj_forward before observing. Or set env.goals=play."
                )
            terminated, own = True, {"is_success": True}
        self._time += 1
        images, info = self._observe(observation, own)
        return images, reward, terminated, truncated, info

    def _goal_has_moved(self, observation: Any) -> bool:
        if not self.scene.own_goals:
            return False
        desired = np.array(observation["desired_goal"], np.float64).ravel()
        return self.scene.distance(desired, self._desired) > self._tolerance

    def _photograph(self, pose: Pose, time: int) -> dict[str, Frames]:
        camera = self.scene.camera
        camera.stage(self._simulation.model, pose)
        return {name: camera.draw(name, self._appearance, time) for name in self.cameras}

    def _observe(self, observation: Any, own: Info) -> tuple[dict[str, Any], Info]:
        scene, simulation = self.scene, self._simulation
        pose = simulation.pose()
        observed: dict[str, Any] = {}
        for name, image in self._photograph(pose, self._time).items():
            observed |= dict(zip(self._keys[name], (image, self._goals[name]), strict=True))
        if self._proprio:
            vectors = {
                "joint_angles": simulation.data.qpos[self._angles],
                "joint_speeds": simulation.data.qvel[self._speeds],
                **self._sensors.read(observation),
            }
            observed |= {name: vectors[name] for name in self._proprio}

        achieved = scene.achieved(simulation.model, pose, observation)
        distance = scene.distance(achieved, self._desired)
        info = {"distance": distance, "state": pose, "achieved": achieved, "desired": self._desired}
        return observed, info | own_verdict(own) if scene.own_goals else info
