"""The JSON in which ACK describes a pool and takes changes to it."""

from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from typing import Any

from nodepools import Autoscaling
from nodepools.provider import Json, at

FILLER_TAG = "nodepools"
"""Stands in for a pool's last tag, should ACK take an empty list to mean "no change"."""

SECRETS = (
    "scaling_group.login_password",
    "kubernetes_config.user_data",
    "kubernetes_config.pre_user_data",
    "node_components.config.envs",
)
_SYSTEM_TAGS = ("ack.aliyun.com", "ack.alibabacloud.com/nodepool-id")


def from_pairs(pairs: Iterable[Json] | None) -> dict[str, str]:
    return {pair["key"]: pair.get("value") or "" for pair in pairs or () if pair.get("key")}


def to_pairs(mapping: Mapping[str, str]) -> list[Json]:
    return [{"key": key, "value": value} for key, value in sorted(mapping.items())]


def to_bounds(bounds: Autoscaling) -> Json:
    return {"enable": True, "min_instances": bounds.min, "max_instances": bounds.max}


def writable_tags(pool: Mapping[str, Any]) -> dict[str, str]:
    """Return the users' tags and our marks. ACK keeps its own tags, and may refuse them back."""
    return {
        key: value
        for key, value in from_pairs(at(pool, "scaling_group.tags")).items()
        if key not in (*_SYSTEM_TAGS, FILLER_TAG) and not key.startswith(("aliyun", "acs:"))
    }


def without_secrets(pool: Json) -> Json:
    shown = deepcopy(pool)
    for block, name in _secret_fields(shown):
        block[name] = "(hidden)"
    return shown


def secrets_in(body: Json) -> list[str]:
    values = [block[name] for block, name in _secret_fields(body)]
    variables = [at(item, "value") for each in values if isinstance(each, list) for item in each]
    return [each for each in (*values, *variables) if each and isinstance(each, str)]


def _secret_fields(body: Json) -> Iterator[tuple[Json, str]]:
    for path in SECRETS:
        top, *inner, name = path.split(".")
        for item in body[top] if isinstance(body.get(top), list) else [body.get(top)]:
            block = at(item or {}, ".".join(inner)) if inner else item
            if isinstance(block, dict) and block.get(name):
                yield block, name
