"""What every section of a spec, and every environment's section, has in common."""

from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, Self

from pydantic import BaseModel, ConfigDict

Kind = Literal["discrete", "goal"]


class Settings(BaseModel):
    """A section of a spec. A docstring under a field is its help text in `blockrl list`."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )


class Task(Protocol):
    """An environment as runners hold it, true states included."""

    @property
    def facts(self) -> Any:
        """All that a learner may know beforehand. Picklable, and found without rendering."""


class EnvSettings(Settings):
    """The `env` section. Modules that define one import nothing heavy."""

    kind: ClassVar[Kind]

    name: str
    """A bundled environment, a Gymnasium id, `module:Id-v0` or `module:callable`."""

    def anchored(self, folder: Path) -> Self:
        """Return a copy whose relative paths are made absolute, from `folder`."""
        return self

    def seeded(self, seed: int) -> Self:
        """Return a copy in which whatever follows the run's seed is filled in."""
        return self

    def check(self) -> None:
        """Raise `InputError` for a missing or unreadable file. Runs before Ray starts."""

    def check_machine(self) -> None:
        """Raise `InputError` if this machine cannot run the environment."""

    def build(self) -> Task:
        """Return the task."""
        raise NotImplementedError
