"""Wording that every display shares."""

from datetime import timedelta

from nodepools._model.info import ParkedRecord


def short_name(subject: str) -> str:
    """Return the last part of an id. Any other subject, such as a selector, stays whole."""
    return subject.rpartition("/")[2] if "://" in subject else subject


def duration(seconds: float) -> str:
    """Return "2.5 s", or from a minute on "0:03:05"."""
    return f"{seconds:.1f} s" if seconds < 59.95 else str(timedelta(seconds=round(seconds)))


def sizing(record: ParkedRecord) -> str:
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
