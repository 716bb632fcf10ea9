"""What every section of a spec, and every environment's section, has in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator

from blockrl.envs.common.numerals import read_number, settle

Kind = Literal["discrete", "goal", "state_goal"]
"""Discrete actions and a simulator, goals as images, or goals as vectors."""
ONE_ROBOT = "With env.instances=1 and one training domain, a run plays in one process."


class Settings(BaseModel):
    """A section of a spec. A docstring under a field is its help text in `blockrl list`."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _as_its_type_reads_it(cls, value: Any, info: ValidationInfo) -> Any:
        """A label stays as it was written, a choice may have any case, and a number is checked."""
        kinds = _kinds_in(cls.model_fields[str(info.field_name)].annotation)
        numbers = kinds & {int, float}
        if any(isinstance(kind, type) and issubclass(kind, Settings) for kind in kinds):
            return value
        if isinstance(value, str) and value.lower() in kinds:
            return value.lower()
        if numbers and not kinds & {str, bool}:
            value = read_number(value, whole=float not in numbers)
        labels = kinds & {str, Path} and not kinds & {int, float, Any}
        return settle(value, lambda numeral: numeral.text if labels else numeral.plain)


def _kinds_in(annotation: Any) -> set[Any]:
    """Return the types, and the words of any choice."""
    parts = get_args(annotation)
    if parts:
        return {found for part in parts for found in _kinds_in(part)}
    return {annotation} if isinstance(annotation, type | str) else set()


class Task(Protocol):
    """An environment as runners hold it, true states included."""

    @property
    def task_spec(self) -> Any:
        """All that a learner may know beforehand. Picklable, and found without rendering.

        Its `spaces()` returns the Gymnasium observation and action spaces.
        """


class EnvSettings(Settings):
    """The `env` section. Modules that define one import nothing heavy."""

    kind: ClassVar[Kind]

    name: str
    """A bundled environment, a Gymnasium id, `module:Id-v0` or `module:callable`."""

    @property
    def one_robot(self) -> bool:
        """Whether a run must play in one instance, in one process."""
        return False

    def anchored(self, folder: Path) -> Self:
        """Return a copy whose relative paths are made absolute, from `folder`."""
        return self

    def completed(self, folder: Path) -> Self:
        """Return a copy with whatever only the environment can say filled in. This may open it."""
        return self

    def probed(self) -> Self:
        """Return a copy that says whether actions are positions. This may play a few episodes."""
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

    @contextmanager
    def opened(self) -> Iterator[Any]:
        """Give the task, and then close whatever environments it has made."""
        task = self.build()
        try:
            yield task
        finally:
            if close := getattr(task, "close", None):
                close()
