"""Keeping text in a CSV file from running as a spreadsheet formula."""

import re
from functools import lru_cache

# Leading apostrophes are skipped so that text which already looks guarded survives a round trip.
_FORMULA = re.compile(r"'*(?![+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\Z)(\s*[=+\-@]|[\t\r])")


@lru_cache(maxsize=4096)
def guard(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguard(text: str) -> str:
    return text[1:] if text[:1] == "'" and _FORMULA.match(text) else text
