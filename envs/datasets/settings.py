"""The `data` section of a spec, and the `env` section of a run that has nothing else."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field

from blockrl.envs.errors import InputError
from blockrl.envs.goal.contract import GoalEpisodes, GoalTaskSpec
from blockrl.envs.goal.settings import GoalEnvSettings, Names
from blockrl.envs.settings import Settings

NO_ENV = "dataset"
"""The `env.name` of a spec that gives `data` alone."""
LOGS = "logs"
"""The name of a dataset's one domain."""


class DataSettings(Settings):
    """Recorded episodes to learn from. An environment, if there is one, then only scores."""

    path: Annotated[Path, BeforeValidator(lambda path: path or None)]
    """A Minari dataset's folder, or a LeRobot one's of version 2.1 or 3."""
    cameras: Names = []
    """Its images, one for each of the policy's cameras. Left out: those of the same names."""
    proprio: Names = []
    """Its vectors, one for each of env.proprio. Left out: likewise."""
    relative_to: str | None = None
    """Actions are targets for this vector. The policy then gives offsets, to be added to it."""

    def anchored(self, folder: Path) -> Self:
        """Return a copy whose path is made absolute, from `folder`."""
        return self.model_copy(update={"path": (folder / self.path.expanduser()).resolve()})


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
        from blockrl.envs.datasets.logs import task_spec_of

        assert self.data is not None
        return _Unplayable(task_spec_of(self.data, self))
