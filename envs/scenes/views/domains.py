"""A scene's domains: what covers its scenery, and how it is lit. No picture is in two splits."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from blockrl.envs.common.errors import InputError
from blockrl.envs.domains.pixels import Source
from blockrl.envs.domains.settings import read_appearance

Colour = tuple[float, float, float]


@dataclass(frozen=True)
class SceneAppearance:
    """All that differs between a scene's domains. What moves keeps its own paint."""

    background: Source | None = None
    """Shows in place of the sky and the floor. With None, the scenery is as it comes."""
    table: Source | None = None
    """Covers the surface below the subject. Where that is the floor, None leaves it."""
    others: tuple[Source, ...] = ()
    """Cover the other surfaces, in turn."""
    light: Colour = (1, 1, 1)
    """The factor on the red, green and blue of every light."""
    turn: tuple[float, float] = (0, 0)
    """Degrees by which every light is turned, about the x and the y axis."""


DOMAINS = {
    "train/0": SceneAppearance("cyan", "oak", ("marble", "slate")),
    "train/1": SceneAppearance("yellow", "slate", ("oak", "marble")),
    "train/2": SceneAppearance("magenta", "marble", ("slate", "oak")),
    "validation/0": SceneAppearance("tissue", "cork", ("denim",), (0.9, 0.85, 0.8), (10, -10)),
    "validation/1": SceneAppearance(
        "moving rocket", "denim", ("cork",), (1.05, 1.1, 1.15), (-10, 10)
    ),
    "test/0": SceneAppearance(),
    "test/1": SceneAppearance(
        "astronaut", "gravel", ("walnut", "tiles"), (1.15, 1.1, 1.0), (15, 0)
    ),
    "test/2": SceneAppearance("cat", "grass", ("tiles", "brick"), (0.85, 0.85, 0.85), (0, 15)),
    "test/3": SceneAppearance(
        "moving galaxies", "brick", ("gravel", "grass"), (0.8, 0.9, 1.0), (-15, 0)
    ),
    "test/4": SceneAppearance(
        "moving coffee", "walnut", ("brick", "gravel"), (1.1, 1.1, 1.1), (0, -15)
    ),
}


def appearance_of(domain: Any) -> SceneAppearance:
    """Return the appearance that a domain's entry stands for."""
    entry = read_appearance(domain)
    if not isinstance(entry, str):
        first = DOMAINS["train/0"]
        table = entry.table or (None if entry.background else first.table)
        return dataclasses.replace(
            first, background=entry.background or first.background, table=table
        )
    if entry not in DOMAINS:
        raise InputError(
            f"There is no domain {entry!r}. Choose from {', '.join(DOMAINS)}, or give your own as "
            "{background: FILE_OR_FOLDER, table: FILE}."
        )
    return DOMAINS[entry]
