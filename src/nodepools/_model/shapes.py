"""The types of the fields that we read from a reply, so that a wrong one is named on arrival.

A shape is a type, a test of a value, a list of one shape, or a dict of them by field. In a dict,
`name!` must be there, and `*` stands for every key. Other fields pass unread.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

Check: TypeAlias = Callable[[Any], None]
"""Raises `Misfit` unless a value has some shape, and drops the null fields that the shape names."""

_NAMES = {str: "text", int: "a whole number", bool: "true or false", dict: "an object"}


class Misfit(Exception):
    """It quotes no value, since some are secret."""

    def __init__(self, fault: str, where: str = "") -> None:
        self.fault, self.where = fault, where

    def __str__(self) -> str:
        return f"{self.where.lstrip('.') or 'it'} {self.fault}"


def filled(shape: Any) -> Check:
    """Return a shape like `shape`, which an empty value does not fit."""
    fits = compiled(shape)

    def check(value: object) -> None:
        fits(value)
        if not value:
            raise Misfit("is empty")

    return check


def compiled(shape: Any) -> Check:
    if isinstance(shape, dict):
        return _record(shape)
    if isinstance(shape, list):
        return _sequence(compiled(shape[0]))
    if not isinstance(shape, type):
        check: Check = shape
        return check

    def check_type(value: object) -> None:
        if type(value) is not shape:
            raise Misfit(f"is not {_NAMES[shape]}")

    return check_type


def _record(shape: dict[str, Any]) -> Check:
    required = [key[:-1] for key in shape if key.endswith("!")]
    # A plain type is checked in line, since most fields have one and a call is slow.
    fields = {key.rstrip("!"): (each, compiled(each)) for key, each in shape.items()}
    others = fields.get("*")

    def check(value: Any) -> None:
        if type(value) is not dict:
            raise Misfit("is not an object")
        nulls: tuple[str, ...] = ()
        for key, each in value.items():
            if (field := fields.get(key, others)) is None or type(each) is field[0]:
                continue
            if each is None:
                nulls += (key,)
                continue
            try:
                field[1](each)
            except Misfit as misfit:
                raise Misfit(misfit.fault, f".{key}{misfit.where}") from None
        for key in nulls:  # To Go, null and absent are the same.
            del value[key]
        for key in required:
            if key not in value:
                raise Misfit("is missing", f".{key}")

    return check


def _sequence(check_item: Check) -> Check:
    def check(value: Any) -> None:
        if type(value) is not list:
            raise Misfit("is not a list")
        for index, each in enumerate(value):
            try:
                check_item(each)
            except Misfit as misfit:
                raise Misfit(misfit.fault, f"[{index}]{misfit.where}") from None

    return check
