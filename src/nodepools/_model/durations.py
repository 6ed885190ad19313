"""Durations, as Python and the shell take them."""

import math
import re
from datetime import timedelta
from typing import TypeAlias

from nodepools._model.errors import InvalidInputError

Duration: TypeAlias = float | timedelta | str
"""Seconds, a timedelta, or text such as `90s`, `10m`, `1h30m` or `10 minutes`."""

_UNITS = {
    name: seconds
    for seconds, names in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
    }.items()
    for name in names.split()
}
_NUMBER = r"\d+(?:\.\d+)?"
_TERM = rf"({_NUMBER})\s*([a-z]+)\s*"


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


def _parsed(what: str, given: str) -> float:
    text = given.strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    terms = re.findall(_TERM, text)
    if not re.fullmatch(f"(?:{_TERM})+", text) or any(unit not in _UNITS for _, unit in terms):
        raise InvalidInputError(f"{what} {given!r} is not a duration. Write 90s, 10m or 1h30m.")
    return sum(float(number) * _UNITS[unit] for number, unit in terms)
