"""Kubernetes versions, as people and clouds write them."""

import re

from nodepools._model.errors import InvalidInputError

_VERSION = re.compile(r"v?(1\.[1-9][0-9]{1,2})(?:\.[x*]|(\.[0-9]{1,4}(?:[-+][a-z0-9.+-]{1,40})?))?")
_NUMBERS = re.compile(r"(\d+)\.(\d+)(?:\.(\d+)(?:-[a-z]+\.(\d+))?)?")


def read_version(text: object) -> str | None:
    """Return `1.34`, `1.34.2` or `1.34.2-gke.100`, or None if `text` is no version."""
    match = _VERSION.fullmatch(str(text).strip().lower())
    return match[1] + (match[2] or "") if match else None


def checked_version(what: str, given: object) -> str:
    if version := read_version(given):
        return version
    if short := re.fullmatch(r"v?(1\.[1-9])", str(given).strip().lower()):
        raise InvalidInputError(
            f"{what} is {given}, which is what a number makes of {short[1]}0. "
            f'Write the version as text, such as "{short[1]}0".'
        )
    raise InvalidInputError(f'{what} takes a Kubernetes version such as "1.34", not {given!r}.')


def minor_of(version: str) -> str:
    """Return the minor version in a longer one, such as `1.34`."""
    return ".".join(version.split(".")[:2])


def compare_versions(one: str, other: str) -> int:
    """Return -1, 0 or 1, by the numbers that both have. So `1.34` equals each of its patches."""
    pairs = zip(_numbers(one), _numbers(other), strict=False)
    return next((1 if ours > theirs else -1 for ours, theirs in pairs if ours != theirs), 0)


def _numbers(version: str) -> list[int]:
    match = _NUMBERS.match(version)
    return [int(part) for part in match.groups() if part] if match else []
