"""Give a robot what it cannot make itself: goal images, and a distance to them."""

from collections import deque
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from blockrl.envs.common import adapter
from blockrl.envs.common.adapter import Env
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.findings import Finding
from blockrl.envs.domains.user_pictures import photographs_in, read_photograph
from blockrl.envs.goal.contract import SPLITS, Frames, GoalTaskSpec
from blockrl.envs.goal.scaling import image_sides, resize
from blockrl.envs.goal.spaces import as_dict, lay_out, nested, with_goals
from blockrl.envs.goal.task import GymnasiumGoalTask
from blockrl.envs.goal.user_settings import GoalEnvMaker

_REMEMBERED, _EVERY = 64, 10
_COMPARED = 12
"""The side at which a frame and its goal are compared. Noise averages out at that size."""
_PIXELS = Finding(
    "ok",
    'Where step() gives no info["distance"], a score is the root mean square difference between '
    "the last frame and its goal, from 0 to 1.",
)


class Robot(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Its goals are the user's photographs, or else its own, or else earlier frames."""

    def __init__(self, env: Env, settings: GoalEnvMaker) -> None:
        super().__init__(env)
        own = as_dict(env.observation_space)
        self._photographs = photographs_in(settings.goal_images) if settings.goal_images else ()
        space = with_goals(own)
        if self._photographs:
            first = lay_out(space, settings)[0].cameras[0].image
            space = with_goals(own, only=first.name)
        self.observation_space, self._layout = space, lay_out(space, settings)[0]
        self.remembers = space is not own and not self._photographs
        """Whether its goals are earlier frames."""
        self._earlier: deque[list[Frames]] = deque(maxlen=_REMEMBERED)
        self._moves = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Begin an episode. The seed chooses its goal, whatever the robot makes of it."""
        observation, info = adapter.reset(self.env, seed=seed)
        observation, self._goals = nested(observation), {}
        keys = [camera.goal.path[0] for camera in self._layout.cameras if camera.goal]
        if self._photographs:
            file = self._photographs[(seed or 0) % len(self._photographs)]
            height, width = image_sides(self._layout.cameras[0].image.shape)
            self._goals = {keys[0]: read_photograph(file, height, width)}
        elif self.remembers:
            earlier = self._earlier or [self._images(observation)]
            self._goals = dict(zip(keys, earlier[(seed or 0) % len(earlier)], strict=True))
        observation = {**observation, **self._goals}
        self._goal = self._coarse(self._layout.read_goal(observation))
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        """Take an action."""
        observation, reward, terminated, truncated, info = adapter.step(self.env, action)
        observation, info = {**nested(observation), **self._goals}, dict(info or {})
        if self.remembers and np.any(action):
            self._moves += 1
            if self._moves % _EVERY == 0:
                self._earlier.append(self._images(observation))
        if "distance" not in info:
            gaps = self._coarse(self._layout.read_frame(observation)) - self._goal
            info["distance"] = float(np.sqrt(np.square(gaps).mean()))
        return observation, reward, terminated, truncated, info

    def _images(self, observation: Any) -> list[Frames]:
        return [camera.image.image(observation).copy() for camera in self._layout.cameras]

    def _coarse(self, frame: Frames) -> Any:
        size = self._layout.size
        return resize(frame[self._layout.goal_rows()].reshape(-1, size, size, 3), _COMPARED) / 255


class RobotTask(GymnasiumGoalTask):
    """A user's environment, of which there is one instance in one domain."""

    def __init__(self, settings: GoalEnvMaker) -> None:
        splits = {split: getattr(settings.domains, split) for split in SPLITS}
        super().__init__(self._robot, splits, settings)
        self._own = settings

    def _robot(self, entry: Any) -> Robot:
        env = self._own.make(entry)
        try:
            return Robot(env, self._own)
        except BaseException:
            env.close()
            raise

    def _facts_of(self, env: Env) -> GoalTaskSpec:
        task_spec, remembers = super()._facts_of(env), env.get_wrapper_attr("remembers")
        if (remembers or self._own.goal_images) and len(self._entries) > 1:
            raise InputError(
                "env.domains: earlier frames and photographs are goals for one domain alone. Leave "
                "the other domains out, or return a goal image as 'desired_goal'."
            )
        findings = (*task_spec.findings, _PIXELS)
        return replace(task_spec, findings=findings, goals_from_play=remembers)
