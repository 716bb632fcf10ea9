"""Read a user's text file."""

import json
from pathlib import Path

from blockrl.envs.common.errors import InputError

_LATIN_PAGES = ("cp1252", "cp1250", "cp1254")
"""Windows' Western, Central European and Turkish. A file does not say which it is in."""


def read_text(path: Path, what: str, max_bytes: int, *, strict: bool = True) -> str:
    """Return the text, with its own line ends.

    Args:
        path: A file in Unicode, or one that reads the same in each of Windows' Latin code pages.
        what: What to call the file in a message, such as "spec".
        max_bytes: A longer file is refused, unread.
        strict: False takes the Western code page, where they differ.
    """
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read the {what} {path}: {error.strerror}.") from None
    if len(data) > max_bytes:
        raise InputError(f"The {what} {path} is larger than the limit of {max_bytes:,} bytes.")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        text, *others = (data.decode(page, "replace") for page in _LATIN_PAGES)
        if strict and "\0" not in text:
            _refuse_ambiguous(f"The {what} {path}", text, *others)
    if "\0" in text:
        raise InputError(f"The {what} {path} is not a text file. Save it as UTF-8 text.")
    return text.strip("\ufeff\x1a")


def _refuse_ambiguous(name: str, *readings: str) -> None:
    for number, lines in enumerate(zip(*(text.splitlines() for text in readings), strict=True), 1):
        if len(ways := dict.fromkeys(lines)) > 1:
            shown = " or ".join(repr(line[:80]) for line in ways)
            raise InputError(f"{name}, line {number}, may read {shown}. Save it as UTF-8.")
