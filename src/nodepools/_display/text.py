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
