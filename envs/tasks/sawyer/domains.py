"""Which pictures each bundled domain shows. No picture is in two splits."""

from dataclasses import dataclass

from blockrl.envs.domains.pixels import Source
from blockrl.envs.goal.contract import Split


@dataclass(frozen=True)
class Look:
    """All that differs between domains. A background named `moving X` pans across X."""

    background: Source = "grey"
    table: Source = "oak"
    box: Source = "marble"
    """Covers Door's box and door."""


def _named(**splits: list[Look]) -> dict[str, Look]:
    return {
        f"{split}/{index}": look
        for split, looks in splits.items()
        for index, look in enumerate(looks)
    }


def names_in(looks: dict[str, Look], split: Split) -> list[str]:
    """Return the names of one split's domains."""
    return [name for name in looks if name.startswith(f"{split}/")]


_TRAIN = [
    Look("cyan", "oak", "marble"),
    Look("yellow", "slate", "oak"),
    Look("magenta", "marble", "slate"),
]
_VALIDATION = [Look("tissue", "cork", "denim"), Look("moving rocket", "denim", "cork")]
_PHOTOS = [
    Look("astronaut", "gravel", "walnut"),
    Look("cat", "grass", "tiles"),
    Look("coffee", "tiles", "gravel"),
    Look("cameraman", "brick", "grass"),
]
_VIDEOS = [
    Look("moving galaxies", "walnut", "tiles"),
    Look("moving retina", "gravel", "grass"),
    Look("moving coins", "grass", "brick"),
    Look("moving coffee", "brick", "gravel"),
]

REACH = _named(train=_TRAIN, validation=_VALIDATION, test=_PHOTOS + _VIDEOS)
DOOR = _named(train=_TRAIN, validation=_VALIDATION, test=_PHOTOS[:3] + _VIDEOS[:3])
PUSH = _named(
    train=[Look(table=look.table) for look in _TRAIN],
    validation=[Look(table=look.table) for look in _VALIDATION],
    test=[Look(table=table) for table in ("gravel", "grass", "tiles", "brick", "walnut")],
)
PICKUP = _named(
    train=[Look(look.background) for look in _TRAIN],
    validation=[Look(look.background) for look in _VALIDATION],
    test=[Look(look.background) for look in _PHOTOS[:3]],
)
