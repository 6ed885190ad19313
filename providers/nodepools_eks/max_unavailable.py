"""`updateConfig.maxUnavailable`, which EKS wants no higher than the maximum size.

It goes down with the maximum, and a tag keeps the owner's value until there is room for it again.
Nothing here makes a request.
"""

import re
from collections.abc import Mapping
from typing import Any

from nodepools.provider import MARK_PREFIX, Json
from nodepools_eks.errors import unknown_tag

TAG = MARK_PREFIX + "max-unavailable"

_FORMAT = re.compile(r"v1\.([0-9]{1,3})")


def intended(nodegroup: Mapping[str, Any]) -> Json:
    """Return `updateConfig` as its owner set it. A value that we did not leave there is newer."""
    config: Json = nodegroup.get("updateConfig", {})
    kept = _FORMAT.fullmatch(nodegroup.get("tags", {}).get(TAG, ""))
    max_size = nodegroup["scalingConfig"]["maxSize"]
    if kept and config.get("maxUnavailable") == max_size < int(kept[1]):
        return config | {"maxUnavailable": int(kept[1])}
    return config


def fitted(config: Json, max_size: int) -> tuple[Json, str | None]:
    """Return what of `config` EKS takes with this maximum, and the tag that keeps the rest."""
    if (wanted := config.get("maxUnavailable", 1)) <= max_size:
        return config, None
    return config | {"maxUnavailable": max_size}, f"v1.{wanted}"


def tag_on(pool: str, nodegroup: Mapping[str, Any]) -> str | None:
    """Return the tag, for a caller that is about to write."""
    tag: str | None = nodegroup.get("tags", {}).get(TAG)
    if tag is not None and not _FORMAT.fullmatch(tag):
        raise unknown_tag(pool, TAG, tag)
    return tag
