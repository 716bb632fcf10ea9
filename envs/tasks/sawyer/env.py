"""A Sawyer task as a Gymnasium goal environment."""

from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from blockrl.envs.common.errors import InputError
from blockrl.envs.common.loading import load
from blockrl.envs.common.validation import validate
from blockrl.envs.domains.pixels import background, texture
from blockrl.envs.domains.settings import OwnAppearance
from blockrl.envs.goal.contract import Frames
from blockrl.envs.goal.layout import DEFAULT_SIZE
from blockrl.envs.tasks.sawyer.physics import Physics, clip
from blockrl.envs.tasks.sawyer.scene import Quality, shared_camera
from blockrl.envs.tasks.sawyer.settings import SawyerSettings
from blockrl.envs.tasks.sawyer.webcam import Webcam

Observation = dict[str, NDArray[Any]]
Info = dict[str, Any]

_JOINTS = 7


class SawyerEnv(gymnasium.Env[Observation, NDArray[np.float32]]):
    """An arm, a goal image and a domain. The reward is minus the true distance to the goal.

    `info` holds `distance`, `state`, and the two points that the distance compares: `achieved`
    and `desired`. An episode depends on its seed, its domain and its actions, and nothing else.

    Args:
        domain: A name such as `test/0`, or `{"background": FILE_OR_FOLDER, "table": FILE}`.
        horizon: Steps until the episode is truncated. Left out: the paper's.
        pixels: If false, observe `state`, `achieved` and `desired`, and render nothing.
        render_mode: With `rgb_array`, `render` returns the current frame.
        size: The side of a frame.
        joint_angles: Observe the arm's seven angles too, under that key.
        webcam: Light the domain by a lamp of its own, and give frames noise and JPEG's losses.
        scene: With `paper`, the task as PA-SF's authors show it.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    physics_class: ClassVar[type[Physics]]
    settings_class: ClassVar[type[SawyerSettings]]
    _quality: ClassVar[Quality] = "fast"

    def __init__(
        self,
        domain: str | Mapping[str, Any] | OwnAppearance = "train/0",
        horizon: int | None = None,
        pixels: bool = True,
        render_mode: str | None = None,
        size: int = DEFAULT_SIZE,
        joint_angles: bool = False,
        webcam: bool = False,
        scene: str | None = None,
    ) -> None:
        values = {"size": size, "scene": scene} | ({} if horizon is None else {"horizon": horizon})
        settings = validate(self.settings_class, values)
        self.horizon, self._size = settings.horizon, settings.size
        self._joint_angles = joint_angles
        self.render_mode = render_mode
        physics = self.physics_class
        if scene:
            physics = load("blockrl.envs.tasks.sawyer.paper:PHYSICS")[physics]
        self.physics: Physics = physics()
        self._pixels = pixels
        appearance = self.settings_class.appearance(domain)
        self._webcam = Webcam(str(domain)) if webcam else None
        self._backdrops = background(appearance.background, self._size)
        self._textures = {"table": texture(appearance.table), "box": texture(appearance.box)}
        self._steps = self._first_backdrop = 0
        self.action_space = spaces.Box(-1, 1, (self.physics.action_size,), np.float32)
        self.observation_space = self._observation_space()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, Info]:
        """Draw a goal, and return to the start."""
        super().reset(seed=seed)
        if self._webcam and seed is not None:
            self._webcam.seed(seed)
        # Floats, since drawing integers would use up the stream differently in each domain.
        phases = (self.np_random.random(2) * len(self._backdrops)).astype(int)
        self.physics.reset()
        self.physics.pose_goal(self.np_random)
        self._desired = self.physics.achieved()
        self._goal: NDArray[Any] = self._frame(phases[0]) if self._pixels else self._desired
        self.physics.reset()
        self._steps, self._first_backdrop = 0, int(phases[1])
        return self._observe()

    def step(self, action: ArrayLike) -> tuple[Observation, float, bool, bool, Info]:
        """Take an action. Values beyond ±1 are clipped."""
        values = np.asarray(action, np.float64)
        if values.shape != self.action_space.shape or not np.isfinite(values).all():
            raise InputError(
                f"The action {action!r} does not fit: give {self.physics.action_size} finite "
                "numbers in [-1, 1]."
            )
        self.physics.step(clip(values, -1, 1))
        self._steps += 1
        observation, info = self._observe()
        return observation, -info["distance"], False, self._steps >= self.horizon, info

    def render(self) -> Any:
        """Return the current frame, if `render_mode` asks for it."""
        return self._frame(self._first_backdrop + self._steps) if self.render_mode else None

    def _observe(self) -> tuple[Observation, Info]:
        state, achieved = self.physics.state(), self.physics.achieved()
        info = {
            "distance": self.physics.distance(self._desired),
            "state": state,
            "achieved": achieved,
            "desired": self._desired.copy(),
        }
        observation = {"observation": state, "achieved_goal": achieved, "desired_goal": self._goal}
        if self._pixels:
            frame = self._frame(self._first_backdrop + self._steps)
            observation.update(observation=frame, achieved_goal=frame)
        if self._joint_angles:
            observation["joint_angles"] = self.physics.data.qpos[:_JOINTS]
        return {key: value.copy() for key, value in observation.items()}, info

    def _frame(self, time: int) -> Frames:
        camera = shared_camera(self.physics.scene, self._quality, self._size)
        backdrop = self._backdrops[time % len(self._backdrops)]
        webcam = self._webcam
        lamp = webcam.lamp if webcam else None
        frame = camera.draw(self.physics.data, backdrop, self._textures, lamp)
        return webcam.record(frame) if webcam else frame

    def _observation_space(self) -> spaces.Dict:
        def space(vector: NDArray[np.float64]) -> spaces.Box:
            if self._pixels:
                return spaces.Box(0, 255, (self._size, self._size, 3), np.uint8)
            return spaces.Box(-2, 2, vector.shape, np.float64)

        state, goal = self.physics.state(), self.physics.achieved()
        observed = spaces.Dict(
            observation=space(state), achieved_goal=space(goal), desired_goal=space(goal)
        )
        if self._joint_angles:
            observed["joint_angles"] = spaces.Box(-np.inf, np.inf, (_JOINTS,), np.float64)
        return observed
