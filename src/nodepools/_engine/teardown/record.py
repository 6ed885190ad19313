"""The ConfigMap in which teardowns keep what they have taken, and their leases."""

import re
from collections.abc import Callable
from functools import partial

from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.config_map import COLLECTION
from nodepools._kube import ApiError
from nodepools._kube.client import RBAC_DENIAL, Object, answer_or_refusal
from nodepools._model.findings import Finding, FindingCode

NAME = "nodepools-teardown"
PATH = f"{COLLECTION}/{NAME}"
ABANDONED_AFTER = 24 * 3600.0
"""By then, whatever is still missing may be meant to be."""


def request(
    cluster: ClusterScope, method: str, path: str, body: object = None
) -> Callable[[], Object | ApiError]:
    """Return a request that yields the server's answer, or its refusal."""
    return partial(answer_or_refusal, partial(cluster.kube.request, method, path, body=body))


def refused(refusal: ApiError) -> Finding:
    message = "Other calls could neither put back what this one deletes, nor take turns with it"
    if not re.search(RBAC_DENIAL, refusal.said):
        return Finding(FindingCode.MISSING_RIGHT, f"{message}: {refusal.said}")
    fix = f"Grant get, create and patch on the ConfigMap kube-system/{NAME}."
    return Finding(FindingCode.MISSING_RIGHT, f"{message}.", fix=fix)


def unreadable(key: str) -> Finding:
    message = f"{key} in the ConfigMap {NAME} is damaged, or from a newer nodepools."
    where, fix = (f"configmap/kube-system/{NAME}",), "Upgrade nodepools, or remove that key."
    return Finding(FindingCode.UNREADABLE_RECORD, message, where, fix, blocking=True)
