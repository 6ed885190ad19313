"""What every public value has in common."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import fields
from datetime import datetime, timedelta
from enum import Enum
from typing import Any

# SDKs quote URLs and headers in their messages, and a signed URL is a credential.
_SECRET = re.compile(r"(?<=\S\?)[\w$%.-]+=[^\s'\")]*|(?<=Bearer )[\w.~+/=-]{16,}")


class Value:
    """A frozen dataclass that can be written as JSON."""

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as plain data, ready for `json.dumps`."""
        return {
            field.name: plain(getattr(self, field.name))
            for field in fields(self)  # type: ignore[arg-type]
        }


def plain(value: Any) -> Any:
    """Return `value` built from dicts, lists and scalars alone."""
    match value:
        case Enum():
            return value.value
        case str():
            return str(value)
        case datetime():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case Mapping():
            return {key: plain(item) for key, item in value.items()}
        case list() | tuple():
            return [plain(item) for item in value]
        case _ if hasattr(value, "to_dict"):
            return value.to_dict()
        case _:
            return value


def counted(count: int, noun: str) -> str:
    """Return "1 pod" or "3 pods"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def listed(names: Iterable[str], most: int = 5) -> str:
    """Join names for a message, and count those past the first few."""
    every = list(names)
    shown = ", ".join(every[:most])
    return shown if len(every) <= most else f"{shown} and {len(every) - most} more"


def printable(text: str) -> str:
    """Return `text` on one line, with escape sequences and direction marks spelled out."""
    line = re.sub(r"\s+", lambda gap: " " if re.search(r"[\t\n\r]", gap[0]) else gap[0], text)
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)


def shortened(text: str, most: int) -> str:
    """Cut the middle out of a long text, since its end often has the cause or the fix."""
    if len(text) <= most:
        return text
    return f"{text[: most // 2]} [{len(text) - most} characters left out] {text[-most // 2 :]}"


def redacted(text: str) -> str:
    """Return `text` without query strings and bearer tokens."""
    return _SECRET.sub("...", text)
