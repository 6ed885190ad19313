"""Wording that every display shares."""

import re
from datetime import timedelta

from nodepools._model.info import ParkedRecord

_WITH_KIND = re.compile(r"(\w+://.+?)/([a-z]+:.*)")


def split_id(id: str) -> tuple[str, str]:
    """Return all of an id but its last part, and that part. A `KIND:NAME` may hold slashes."""
    if parts := _WITH_KIND.fullmatch(id):
        return parts[1], parts[2]
    home, _, name = id.rpartition("/")
    return home, name


def has_kind(subject: str) -> bool:
    """Whether it is the id of a pool that the cloud does not manage."""
    return bool(_WITH_KIND.fullmatch(subject))


def short_name(subject: str) -> str:
    """Return the last part of an id. Any other subject, such as a selector, stays whole."""
    return split_id(subject)[1] if "://" in subject else subject


def duration(seconds: float) -> str:
    """Return "2.5 s", or from a minute on "0:03:05"."""
    return f"{seconds:.1f} s" if seconds < 59.95 else str(timedelta(seconds=round(seconds)))


def sizing(record: ParkedRecord, *, on_demand: bool) -> str:
    if on_demand:
        return "growing on demand, within its earlier limits"
    return f"size {record.size}, autoscaling {record.autoscaling or 'off'}"


def age(span: timedelta) -> str:
    """Return "45s", "17m", "5h" or "12d", much as kubectl does."""
    seconds = int(span.total_seconds())
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length}{unit}"
    return f"{seconds}s"


def number(amount: float) -> str:
    """Return about three digits, and never an exponent."""
    return f"{amount:.0f}" if amount >= 100 else f"{amount:.3g}"


def cores(amount: float) -> str:
    return f"{amount * 1000:.0f}m" if 0 < amount < 1 else number(amount)


def memory(amount: float) -> str:
    """Return bytes as Kubernetes writes them, such as "512Mi" or "1.5Gi"."""
    for power, unit in ((40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")):
        if amount >= 2**power:
            return number(amount / 2**power) + unit
    return number(amount)
