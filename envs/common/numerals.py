"""Values as a user wrote them. Only a setting's type says whether 1.10 is a number or a label."""

import re
from collections.abc import Callable
from typing import Any

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(([.,])\d{3})(\2\d{3})*")


class Numeral:
    """A number that Python would print otherwise than it was written."""

    text: str
    plain: int | float


class _Int(Numeral, int):
    pass


class _Float(Numeral, float):
    pass


def as_written(number: float, text: str) -> Any:
    """Return a number that remembers its text, if that is not its own."""
    if str(number) == text:
        return number
    numeral = _Int(number) if isinstance(number, int) else _Float(number)
    numeral.text, numeral.plain = text, number
    return numeral


def settle(value: Any, choose: Callable[[Numeral], Any]) -> Any:
    """Return nested values with each `Numeral` replaced."""
    if isinstance(value, dict):
        return {settle(key, choose): settle(item, choose) for key, item in value.items()}
    if isinstance(value, list):
        return [settle(item, choose) for item in value]
    return choose(value) if isinstance(value, Numeral) else value


def read_number(value: Any, whole: bool) -> Any:
    """Read a decimal comma, and raise `ValueError` for what only passes for a number.

    Args:
        value: Where a number is due.
        whole: That number is a count, so a point before three digits may group thousands too.
    """
    if isinstance(value, bool):
        raise ValueError(f"a number is due, got {str(value).lower()}.")
    text = value.text if isinstance(value, Numeral) else str(value)
    written = isinstance(value, str | Numeral)
    if written and (found := _GROUPED.fullmatch(text)) and (whole or found[2] == ","):
        raise ValueError(
            f"{text} is ambiguous, as {found[2]!r} may group thousands or mark decimals. "
            f"Write {text.replace(found[2], '')}, or the smaller number in another way."
        )
    if not isinstance(value, str) or value.isdecimal():
        return value
    if whole and re.fullmatch(r"\d+(,\d+)+", value):
        raise ValueError(f"{value} is ambiguous. Write one whole number, or in a sweep [{value}].")
    try:
        return float(value.replace(",", "."))
    except ValueError:
        return value
