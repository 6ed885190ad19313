"""The ConfigMap in which teardowns keep what they have taken, and their leases."""

from collections.abc import Callable
from functools import partial

from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.config_map import COLLECTION, access_refused, unreadable_key
from nodepools._kube import ApiError
from nodepools._kube.client import Object, answer_or_refusal
from nodepools._model.findings import Finding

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
    loss = "Other calls could neither put back what this one deletes, nor take turns with it"
    return access_refused(NAME, loss, refusal)


def unreadable(key: str) -> Finding:
    return unreadable_key(NAME, key)
