"""Durations, as Python and the shell take them."""

import math
import re
from datetime import timedelta
from typing import TypeAlias

from nodepools._model.errors import InvalidInputError

Duration: TypeAlias = float | timedelta | str
"""Seconds, a timedelta, or text such as `90s`, `10m`, `1h30m` or `10 minutes`."""

# The parser alone would guess at "1:30", read "1.2.3s" as 0, and take "1mo" for a month.
_UNAMBIGUOUS = re.compile(r"\d+(\.\d+)?|(\d+(\.\d+)?\s*(?!mo|mt)[dhms][a-z]*\s*)+")


def checked_seconds(what: str, duration: object) -> float:
    """Return a duration of zero or more in seconds."""
    seconds = duration
    if isinstance(duration, timedelta):
        seconds = duration.total_seconds()
    elif isinstance(duration, str):
        seconds = _parsed(what, duration)
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise InvalidInputError(f'{what} takes seconds, a timedelta or "10m", not {duration!r}.')
    if not 0 <= seconds < math.inf:
        raise InvalidInputError(f"{what} must be finite and not negative, not {duration!r}.")
    return float(seconds)


def _parsed(what: str, given: str) -> object:
    import pytimeparse2

    text = given.strip().lower()
    if not _UNAMBIGUOUS.fullmatch(text) or (seconds := pytimeparse2.parse(text)) is None:
        raise InvalidInputError(f"{what} {given!r} is not a duration. Write 90s, 10m or 1h30m.")
    return seconds
