"""One spelling for a pool's properties.

Azure ignores letter case in field names, enum values and resource ids, and its own tools differ:
the REST API's `vnetSubnetID` is `vnetSubnetId` in `az` and `vnet_subnet_id` in the SDK.
"""

import functools
from collections.abc import Mapping
from enum import EnumType
from typing import Any, get_args, get_origin, get_type_hints

from azure.mgmt.containerservice import models, types

from nodepools import InvalidInputError


def resource_key(resource_id: str) -> str:
    """Return the spelling in which two ids of one resource are equal."""
    return "/" + resource_id.strip().strip("/").lower()


def respelled(properties: Mapping[str, Any], *, strict: bool) -> dict[str, Any]:
    """Return a pool's properties as the REST API spells them.

    What the SDK's model has no place for is refused if `strict`, and else left out.
    """
    model = types.AgentPoolManagedClusterAgentPoolProfileProperties
    return _block("native", properties, model, strict)


def _block(path: str, block: Mapping[str, Any], model: Any, strict: bool) -> dict[str, Any]:
    result = {}
    for key, value in block.items():
        if field := _fields(model).get(_folded(key)):
            name, hint = field
            if value is not None:
                result[name] = _value(f"{path}.{name}", value, hint, strict)
        elif strict:
            raise InvalidInputError(f"An AKS pool has no property {path}.{key}.")
    return result


def _value(path: str, value: Any, hint: Any, strict: bool) -> Any:
    container, inner = get_origin(hint), get_args(hint)
    is_block = isinstance(hint, type) and issubclass(hint, dict)
    if is_block and isinstance(value, Mapping):
        return _block(path, value, hint, strict)
    if container is list and isinstance(value, list | tuple):
        return [_value(path, each, inner[0], strict) for each in value]
    if container is dict and isinstance(value, Mapping):
        return dict(value)
    if strict and (is_block or container in (list, dict)):
        expected = "a list" if container is list else "a dict"
        raise InvalidInputError(f"{path} takes {expected}, not {value!r}.")
    if not isinstance(value, str):
        return value
    if resource_key(value).startswith("/subscriptions/"):
        return resource_key(value)
    enums: list[Any] = [each for each in inner if isinstance(each, EnumType)]
    return next((e.value for enum in enums for e in enum if e.lower() == value.lower()), value)


@functools.cache
def _fields(model: Any) -> dict[str, tuple[str, Any]]:
    hints = get_type_hints(model, localns=vars(models) | vars(types))
    return {_folded(name): (name, hint) for name, hint in hints.items()}


def _folded(name: object) -> str:
    return str(name).replace("_", "").lower()
