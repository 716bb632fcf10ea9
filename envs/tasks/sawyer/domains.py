"""Which pictures each bundled domain shows. No picture is in two splits."""

from dataclasses import dataclass

from blockrl.envs.domains.pixels import Source
from blockrl.envs.goal.contract import Split


@dataclass(frozen=True)
class Appearance:
    """All that differs between domains. A background named `moving X` pans across X."""

    background: Source = "grey"
    table: Source = "oak"
    box: Source = "marble"
    """Covers Door's box and door."""


def _named(**splits: list[Appearance]) -> dict[str, Appearance]:
    return {
        f"{split}/{index}": appearance
        for split, appearances in splits.items()
        for index, appearance in enumerate(appearances)
    }


def names_in(appearances: dict[str, Appearance], split: Split) -> list[str]:
    """Return the names of one split's domains."""
    return [name for name in appearances if name.startswith(f"{split}/")]


_TRAIN = [
    Appearance("cyan", "oak", "marble"),
    Appearance("yellow", "slate", "oak"),
    Appearance("magenta", "marble", "slate"),
]
_VALIDATION = [Appearance("tissue", "cork", "denim"), Appearance("moving rocket", "denim", "cork")]
_PHOTOS = [
    Appearance("astronaut", "gravel", "walnut"),
    Appearance("cat", "grass", "tiles"),
    Appearance("coffee", "tiles", "gravel"),
    Appearance("cameraman", "brick", "grass"),
]
_VIDEOS = [
    Appearance("moving galaxies", "walnut", "tiles"),
    Appearance("moving retina", "gravel", "grass"),
    Appearance("moving coins", "grass", "brick"),
    Appearance("moving coffee", "brick", "gravel"),
]

REACH = _named(train=_TRAIN, validation=_VALIDATION, test=_PHOTOS + _VIDEOS)
DOOR = _named(train=_TRAIN, validation=_VALIDATION, test=_PHOTOS[:3] + _VIDEOS[:3])
PUSH = _named(
    train=[Appearance(table=appearance.table) for appearance in _TRAIN],
    validation=[Appearance(table=appearance.table) for appearance in _VALIDATION],
    test=[Appearance(table=table) for table in ("gravel", "grass", "tiles", "brick", "walnut")],
)
PICKUP = _named(
    train=[Appearance(appearance.background) for appearance in _TRAIN],
    validation=[Appearance(appearance.background) for appearance in _VALIDATION],
    test=[Appearance(appearance.background) for appearance in _PHOTOS[:3]],
)
