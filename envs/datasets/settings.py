"""The `data` section of a spec."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, field_validator, model_validator

from blockrl.envs.common.errors import InputError
from blockrl.envs.common.settings import Settings
from blockrl.envs.goal.settings import Names

NO_ENV = "dataset"
"""The `env.name` of a spec that gives `data` alone."""
LOGS = "logs"
"""The name of a dataset's one domain."""


class Fingerprint(Settings):
    """What a run found in its dataset when it started."""

    episodes: int | None = None
    digest: str | None = None
    action_low: list[float] = []
    action_high: list[float] = []
    all_steps: bool = False
    """It also learns from steps whose actions lie beyond those bounds."""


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
    actions: str | None = None
    """The LeRobot feature that holds the actions. Left out: `action`, or else `actions`."""
    action_low: list[float] = []
    """The policy's least action on each axis. Left out: the declared or the recorded one."""
    action_high: list[float] = []
    """Its greatest, likewise."""
    skip: str = ""
    """Episodes that are not read, such as 3,40-79."""
    fingerprint: Fingerprint | None = None
    """Set anew whenever a run starts, so that a resume reads the same episodes in the same way."""

    @field_validator("skip", mode="before")
    @classmethod
    def _as_ranges(cls, value: Any) -> str:
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        if not re.fullmatch(r"(\d+(-\d+)?(,\d+(-\d+)?)*)?", text := text.replace(" ", "")):
            raise InputError(f"{value!r} is no list of episodes. Write one as 3,40-79.")
        return text

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        low, high = self.action_low, self.action_high
        if len(low) != len(high) or any(a >= b for a, b in zip(low, high, strict=True)):
            raise InputError(
                f"data.action_low is {low}, and data.action_high {high}. Give both a number for "
                "each action axis, with the low below the high."
            )
        return self

    def anchored(self, folder: Path) -> Self:
        """Return a copy whose path is made absolute, from `folder`."""
        return self.model_copy(update={"path": (folder / self.path.expanduser()).resolve()})


def in_ranges(number: int, ranges: str) -> bool:
    """Return whether a list such as `3,40-79` holds a number."""
    parts = (part.split("-") for part in ranges.split(",") if part)
    return any(int(ends[0]) <= number <= int(ends[-1]) for ends in parts)
