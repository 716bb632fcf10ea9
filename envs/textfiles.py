"""Read a user's text file, however their editor or spreadsheet saved it."""

import codecs
from pathlib import Path

from blockrl.envs.errors import InputError


def read_text(path: Path, what: str, max_bytes: int) -> str:
    """Return the text, with no byte-order mark and with plain newlines.

    Args:
        path: A file in UTF-8, UTF-16 or Windows-1252.
        what: What to call the file in a message, such as "spec".
        max_bytes: A longer file is refused, unread.
    """
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read the {what} {path}: {error.strerror}.") from None
    if len(data) > max_bytes:
        raise InputError(f"The {what} {path} is larger than the limit of {max_bytes:,} bytes.")
    text = _decode(data)
    if text is None or "\0" in text:
        raise InputError(f"The {what} {path} is not a text file. Save it as UTF-8 text.")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def _decode(data: bytes) -> str | None:
    marked = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ("utf-16",) if marked else ("utf-8", "cp1252"):
        try:
            return data.decode(encoding)
        except UnicodeDecodeError:
            continue
    return None
