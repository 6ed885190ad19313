"""Pools whose machines come from Dynamic Workload Scheduler: flex-start and queued provisioning.

GKE creates one only empty and autoscaling. Whether it later lets autoscaling be turned off, or
the size be set, is not documented. So both are tried, and each has a way round a refusal.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nodepools import BlockedError, Finding, FindingCode, OperationFailedError
from nodepools.provider import Change, Mismatch, Poll, at, forbidden
from nodepools_gke.client import GkeClient

_NAMES_IT = re.compile(r"flex.?start|queued.?provisioning", re.IGNORECASE)


def is_flex_start(pool: Mapping[str, Any]) -> bool:
    return bool(at(pool, "config.flexStart")) or is_queued(pool)


def is_queued(pool: Mapping[str, Any]) -> bool:
    return bool(at(pool, "queuedProvisioning.enabled"))


def attempt(client: GkeClient, what: str, change: Change, other: Change | None = None) -> Change:
    """Offer `change`, and note `what` in `client.refused` if flex-start rules it out.

    `other` is then sent in its place. Without one, the core reads and asks again.
    """

    def send() -> Poll | None:
        try:
            return change.send()
        except OperationFailedError as error:
            if not _NAMES_IT.search(error.message):
                raise
            client.refused.add(what)
            if other is None:
                raise Mismatch(error.message) from error.__cause__
        return other.send()

    def failed_before() -> str | None:
        return change.failed_before() or (other.failed_before() if other else None)

    return replace(change, send=send, failed_before=failed_before)


def only_by_request(pool: object, consequence: str, fix: str) -> Finding:
    message = f"{pool} gets machines only through a ProvisioningRequest, so {consequence}."
    return forbidden(pool, message, fix, ever=True)


def cannot_grow(pool: object, fix: str) -> BlockedError:
    finding = only_by_request(pool, "it cannot be given any", fix)
    return BlockedError("A pool with queued provisioning cannot be grown.", findings=[finding])


def may_regrow(pool: object) -> Finding:
    why = f"GKE keeps autoscaling on for the flex-start pool {pool}, so pending pods can grow it."
    fix = "Scale down the workloads that would be pending."
    return Finding(FindingCode.MAY_REGROW, why, (str(pool),), fix)
