"""The error for anything that a user can put right."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message gives the value, the reason and the remedy."""


def suggest(word: str, valid: Iterable[str]) -> str:
    """Return a sentence naming the valid word nearest to `word`, or else all of them."""
    choices = sorted(valid)
    nearest = get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices)}."
