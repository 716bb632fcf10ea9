"""What a report is made of. All text in these is plain: each output escapes it in its own way."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from matplotlib.figure import Figure

from blockrl.platform.report.data.estimates import Estimate

Cell = str | float | Estimate | None


@dataclass
class Table:
    """Rows by column name. A column that is empty in every row is left out."""

    kind: ClassVar[str] = "table"

    title: str
    caption: str
    rows: list[dict[str, Cell]]
    folded: bool = False
    """Whether the page hides it until it is clicked."""

    @property
    def columns(self) -> list[str]:
        """The columns that hold anything."""
        names = dict.fromkeys(name for row in self.rows for name in row)
        return [n for n in names if any(row.get(n) not in (None, "") for row in self.rows)]


@dataclass
class Chart:
    """A figure, drawn when it is written."""

    kind: ClassVar[str] = "chart"

    title: str
    caption: str
    draw: Callable[[Figure], None]
    inches: tuple[float, float]
    points: Table | None = None
    """What it draws, to be written as CSV."""


@dataclass
class Animation:
    """A GIF."""

    kind: ClassVar[str] = "animation"

    title: str
    caption: str
    gif: bytes


Block = Table | Chart | Animation


@dataclass
class Section:
    """Blocks under a heading."""

    title: str
    blocks: list[Block]


def printable(text: str) -> str:
    """Return text on one line, with a mark for each character that no format can show."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else "?" for c in " ".join(text.split()))


def titled(*parts: str) -> str:
    """Return a title of the parts that are not empty."""
    return ", ".join(filter(None, parts))
