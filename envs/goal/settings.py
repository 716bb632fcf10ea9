"""The keys of `env` that every goal task has."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from blockrl.envs.common.settings import EnvSettings
from blockrl.envs.goal.layout import DEFAULT_SIZE


def as_list(value: Any) -> Any:
    """Let one value stand for a list of it."""
    return value if isinstance(value, list | tuple) else [value]


def _distinct(names: list[str]) -> list[str]:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{repeated[0]!r} is named twice.")
    return names


LONGEST_HORIZON = 10_000
Horizon = Annotated[int, Field(ge=1, le=LONGEST_HORIZON)]
Names = Annotated[list[str], BeforeValidator(as_list), AfterValidator(_distinct)]


class GoalEnvSettings(EnvSettings):
    """An episode's length, and what the policy sees."""

    kind = "goal"

    horizon: Horizon = 50
    """Steps an episode. One that ends sooner stands still for the rest."""
    size: int = Field(default=DEFAULT_SIZE, ge=16, le=512)
    """The side of a camera's image, as the learner gets it."""
    frames: int = Field(default=1, ge=1, le=16)
    """Steps that the policy sees at once. Two or more show it speeds."""
    cameras: Names = []
    """The observation's image keys, or a MuJoCo scene's cameras. Left out: the main one."""
    proprio: Names = []
    """The observation's vector keys that the policy may read, such as joint_angles."""
    instances: int | None = Field(default=None, ge=1, le=1024)
    """The most copies of the environment that a process opens. Left out: what fits in 1 GB."""

    @property
    def one_robot(self) -> bool:
        """Whether there is one instance, in one training domain."""
        domains = getattr(self, "domains", None)
        return self.instances == 1 and domains is not None and len(domains.train) == 1
