"""The `env` section of a run that has a dataset and no environment."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from blockrl.envs.common.errors import InputError
from blockrl.envs.datasets.logs import task_spec_of
from blockrl.envs.datasets.settings import NO_ENV, DataSettings
from blockrl.envs.goal.contract import GoalEpisodes, GoalTaskSpec
from blockrl.envs.goal.settings import GoalEnvSettings


@dataclass(frozen=True)
class _Unplayable:
    task_spec: GoalTaskSpec

    def start(self, domain: str, seeds: Any) -> GoalEpisodes:
        raise InputError(
            "This needs an environment to play in, and the run has recorded episodes alone. "
            "Name one with env.name."
        )


class DatasetEnvSettings(GoalEnvSettings):
    """What the policy sees of a dataset, where there is no environment to say so."""

    name: str = NO_ENV
    """There is none."""
    data: DataSettings | None = Field(default=None, exclude=True)
    """The spec's `data`."""

    def check(self) -> None:
        """Open the dataset, and check its spaces."""
        self.build()

    def anchored(self, folder: Path) -> Self:
        """Return these settings, unless there is no dataset."""
        if self.data is None:
            raise InputError(f"env.name is {NO_ENV}, so the spec needs a data.path.")
        return self

    def build(self) -> _Unplayable:
        """Return a task that has spaces, and cannot be played."""
        assert self.data is not None
        return _Unplayable(task_spec_of(self.data, self))
