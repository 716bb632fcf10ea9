"""A domain that is made of a user's own pictures."""

import reprlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import field_validator

from blockrl.envs.common.errors import InputError
from blockrl.envs.common.settings import Settings
from blockrl.envs.common.validation import validate
from blockrl.envs.domains.pixels import background, texture


class OwnAppearance(Settings):
    """A domain made of your own pictures. What is left out is as in `train/0`."""

    background: Path | None = None
    """An image, a video, or a folder of images that play in the order of their names."""
    table: Path | None = None
    """An image."""

    @field_validator("background", "table")
    @classmethod
    def _expand_home(cls, path: Path | None) -> Path | None:
        if "\0" in str(path):
            raise InputError(f"{str(path)!r} is not a path: it holds a null character.")
        return path.expanduser() if path and path.parts[:1] == ("~",) else path

    def files(self) -> dict[str, Path]:
        """Return the paths that are given."""
        return self.model_dump(exclude_none=True)

    def anchored(self, folder: Path) -> "OwnAppearance":
        """Return a copy whose paths are made absolute, from `folder`."""
        return OwnAppearance(
            **{key: (folder / path).resolve() for key, path in self.files().items()}
        )


def read_appearance(value: Any) -> str | OwnAppearance:
    """Return a domain's entry as a bundled domain's name, or as pictures."""
    if isinstance(value, str | OwnAppearance):
        return value
    if isinstance(value, Mapping):
        return validate(OwnAppearance, value)
    raise InputError(
        f"{reprlib.repr(value)} is not a domain. Give a name such as train/0, or "
        "{background: FILE_OR_FOLDER, table: FILE}."
    )


def check_pictures(splits: Iterable[tuple[str, list[Any]]], size: int) -> None:
    """Read every picture that the splits' entries name."""
    for split, entries in splits:
        for index, appearance in enumerate(map(read_appearance, entries)):
            for key, path in (
                appearance.files().items() if isinstance(appearance, OwnAppearance) else ()
            ):
                try:
                    background(path, size) if key == "background" else texture(path)
                except InputError as error:
                    raise InputError(f"env.domains.{split}.{index}.{key}: {error}") from None
