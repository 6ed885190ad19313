"""Wording that every display shares."""

import re

from nodepools._model.findings import Finding
from nodepools._model.values import listed

_ID = re.compile(r"\b(?!https?:)[a-z]+://[^\s,()]+/(?=[^\s,()])")


def without_paths(text: str) -> str:
    """Shorten each id in `text` to its last part."""
    return _ID.sub("", text)


def duration(seconds: float) -> str:
    """Return "2.5 s", "42 s", "3 min 5 s" or "1 h 20 min"."""
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def unnamed_objects(finding: Finding) -> str:
    """List what a finding concerns, less what its message has named already."""
    words = set(re.findall(r"\w[\w./:-]*\w", finding.message))
    return listed(each for each in finding.objects if not {each, each.partition("/")[2]} & words)
