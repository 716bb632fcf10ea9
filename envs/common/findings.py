"""What `blockrl check` has to say."""

from dataclasses import dataclass
from typing import Literal

SEEDING = (
    "Draw all that is random from self.np_random, after super().reset(seed=seed), and let reset() "
    "clear everything, velocities too."
)
"""The remedy for episodes that do not repeat."""


@dataclass(frozen=True)
class Finding:
    """One checked fact. A warning or an error names its remedy."""

    level: Literal["ok", "skipped", "warning", "error"]
    text: str
    remedy: str = ""
    hinders: bool = True
    """For a warning: it may be why a run learns nothing."""

    def __str__(self) -> str:
        return f"{self.text} {self.remedy}".rstrip()
