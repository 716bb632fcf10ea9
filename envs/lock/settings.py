"""The combination lock's settings."""

from typing import TYPE_CHECKING

from pydantic import Field

from blockrl.envs.discrete.settings import TabularSettings
from blockrl.envs.loading import load

if TYPE_CHECKING:
    from blockrl.envs.lock.task import LockTask


class LockSettings(TabularSettings):
    """The combination lock: ten actions, three states a level, seen through noise and a mixing."""

    name: str = "lock"
    """The environment."""
    horizon: int = Field(10, ge=1, le=1000)
    """Steps in an episode."""
    starts: int = Field(1, ge=1, le=16)
    """Equally likely initial states. Each opens a lock with its own combination."""
    distractors: int = Field(0, ge=0, le=1000)
    """Bits added to every observation, each a new fair coin."""
    shuffle_codes: bool = False
    """Give the states new codes at every level, so that no state keeps one look."""

    def build(self) -> "LockTask":
        """Return the task."""
        task: LockTask = load("blockrl.envs.lock.task:LockTask")(self)
        return task
