"""A goal task with one domain and no camera."""

from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from blockrl.envs.common import adapter
from blockrl.envs.common.adapter import Env
from blockrl.envs.common.errors import InputError
from blockrl.envs.common.findings import Finding
from blockrl.envs.goal.layout import Vectors
from blockrl.envs.goal.rotations import distance_between
from blockrl.envs.goal.task import GymnasiumGoalTask
from blockrl.envs.state_goal.layout import StateLayout

DOMAIN = "train/0"


class StateGoalTask(GymnasiumGoalTask):
    """Its distance is that between the achieved and the desired goal."""

    def __init__(self, settings: Any) -> None:
        domains: Any = {"train": [{}], "validation": [], "test": []}
        super().__init__(lambda _: _Measured(settings.make()), domains, settings)

    def rewards(self, achieved: Vectors, desired: Vectors) -> NDArray[np.float32]:
        """Return the environment's own `compute_reward` for goals of one shape, once it has played.

        Pairs go one at a time, since not every environment takes a batch.
        """
        shape = self.task_spec.layout.proprio[-1].shape
        pairs = zip(*(goals.reshape(-1, *shape) for goals in (achieved, desired)), strict=True)
        try:
            compute = self._newest.get_wrapper_attr("compute_reward")
            found = np.array([compute(*pair, {}) for pair in pairs], np.float32)
        except (AttributeError, KeyError, NotImplementedError) as error:
            raise InputError(
                "env: hindsight needs compute_reward(achieved_goal, desired_goal, info) for any "
                f"two goals and an empty info, and it fails with {error!r}. Define it, or use mpc."
            ) from None
        return found.reshape(achieved.shape[:-1])

    def _open(self, domain: str) -> Env:
        self._newest = super()._open(domain)
        return self._newest

    def _lay_out(self, env: Env) -> tuple[StateLayout, list[Finding]]:
        return StateLayout.of(env.observation_space), []


class _Measured(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Adds the distance to `info`, and the reward as its `state`, for the audit."""

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, *ends, info = adapter.step(self.env, action)
        goals = np.array([np.ravel(observation[f"{key}_goal"]) for key in ("achieved", "desired")])
        distance = distance_between(*goals)
        info = {**(info or {}), "distance": np.nan_to_num(distance), "state": reward}
        return observation, reward, ends[0], ends[1], info
