"""The `env` section for a goal environment that observes vectors."""

from pathlib import Path
from typing import ClassVar, Self

from pydantic import Field

from blockrl.envs.common.adapter import own_time_limit
from blockrl.envs.common.settings import Kind
from blockrl.envs.goal.settings import LONGEST_HORIZON, Horizon
from blockrl.envs.goal.user_settings import ContinuousEnvMaker
from blockrl.envs.state_goal.task import StateGoalTask


class StateGoalSettings(ContinuousEnvMaker):
    """A Gymnasium goal environment that observes vectors."""

    kind: ClassVar[Kind] = "state_goal"

    horizon: Horizon = 50
    """The most steps an episode. Left out: the environment's own time limit, if it has one."""
    instances: int | None = Field(default=None, ge=1, le=1024)
    """The most copies of the environment that a process opens. Left out: what fits in 1 GB."""

    def completed(self, folder: Path) -> Self:
        """Return a copy that has a horizon."""
        if "horizon" in self.model_fields_set:
            return self
        with self.make() as env:
            limit = own_time_limit(env) or self.horizon
        return self.model_copy(update={"horizon": min(limit, LONGEST_HORIZON)})

    def build(self) -> StateGoalTask:
        """Return the task. Environments are made when they are first needed."""
        return StateGoalTask(self.completed(Path.cwd()))
