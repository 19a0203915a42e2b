"""The error for anything that the user can put right."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """A mistake in a file or an argument. Commands print it without a traceback and exit 2."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence to follow "unknown name": the nearest known one, or else all of them."""
    choices = list(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."
