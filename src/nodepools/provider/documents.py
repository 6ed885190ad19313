"""The JSON documents in which clouds describe pools."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]


def at(body: Mapping[str, Any], path: str) -> Any:
    """Return the value at a dotted path, or None. Whole blocks may be left out, or null."""
    value: Any = body
    for name in path.split("."):
        value = value.get(name) if isinstance(value, Mapping) else None
    return value


def without(body: Mapping[str, Any], *paths: str) -> Json:
    """Return a deep copy of `body` that lacks these dotted paths."""
    rest = deepcopy(dict(body))
    for path in paths:
        parent, _, name = path.rpartition(".")
        if isinstance(block := at(rest, parent) if parent else rest, dict):
            block.pop(name, None)
    return rest


def pruned(value: Any, drops: Callable[[str, Any], bool]) -> Any:
    """Return a copy without the fields, at any depth, that `drops`. A list's items have no key."""
    if isinstance(value, dict):
        return {key: pruned(each, drops) for key, each in value.items() if not drops(key, each)}
    if isinstance(value, list):
        return [pruned(each, drops) for each in value if not drops("", each)]
    return value


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Json:
    """Return `base` with `changes` laid over it. A list is replaced whole. None changes nothing."""
    result = dict(base)
    for key, value in changes.items():
        if isinstance(value, Mapping):
            result[key] = merged(result.get(key) or {}, value)
        elif value is not None:
            result[key] = value
    return result
