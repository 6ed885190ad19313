"""Pools whose machines come from Dynamic Workload Scheduler: flex-start and queued provisioning.

GKE creates one only empty and autoscaling. Whether it later lets autoscaling be turned off, or
the size be set, is not documented. So both are tried, and each has a way round a refusal.
"""

import re
from collections.abc import Mapping
from typing import Any

from nodepools import BlockedError, Finding, FindingCode, OperationFailedError
from nodepools.provider import Impossible

_NAMES_IT = re.compile(r"flex.?start|queued.?provisioning", re.IGNORECASE)


def is_flex_start(pool: Mapping[str, Any]) -> bool:
    return bool(pool.get("config", {}).get("flexStart")) or is_queued(pool)


def is_queued(pool: Mapping[str, Any]) -> bool:
    return bool(pool.get("queuedProvisioning", {}).get("enabled"))


def explains(refusal: OperationFailedError) -> bool:
    return bool(_NAMES_IT.search(refusal.message))


def only_by_request(pool: object, consequence: str, fix: str) -> Finding:
    message = f"{pool} gets machines only through a ProvisioningRequest, so {consequence}."
    return Impossible(FindingCode.CLOUD_FORBIDS, message, (str(pool),), fix, blocking=True)


def cannot_grow(pool: object, fix: str) -> BlockedError:
    finding = only_by_request(pool, "it cannot be given any", fix)
    return BlockedError("A pool with queued provisioning cannot be grown.", findings=[finding])


def may_regrow(pool: object) -> Finding:
    return Finding(
        FindingCode.MAY_REGROW,
        f"GKE keeps autoscaling on for the flex-start pool {pool}, so pending pods can grow it.",
        (str(pool),),
        "Scale down the workloads that would be pending.",
    )
