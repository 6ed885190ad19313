"""The three changes that a drain makes: a guarded patch, an eviction, a deletion."""

from enum import Enum, auto
from typing import NamedTuple

from nodepools._kube.client import ApiError, KubeClient, Object
from nodepools._kube.pods import Pod
from nodepools._model.errors import UnreachableError


class Patched(NamedTuple):
    applied: bool
    current: Object | None
    """The object as it now stands, or None if it is gone."""


def patch_if_unchanged(client: KubeClient, path: str, version: int, patch: Object) -> Patched:
    """Patch an object, unless someone has changed it since `version`."""
    metadata = {**patch["metadata"], "resourceVersion": str(version)}
    try:
        try:
            return Patched(True, client.request("PATCH", path, body=patch | {"metadata": metadata}))
        except ApiError as error:
            if error.status != 409:
                raise
            return Patched(False, client.request("GET", path))
    except ApiError as error:
        if not error.says_absent:
            raise
        return Patched(False, None)


class Outcome(Enum):
    ACCEPTED = auto()
    GONE = auto()
    """The pod is gone already, or its namespace is taking it along."""
    BUDGET = auto()
    """Its budget has no room at present."""
    REFUSED = auto()
    """A webhook or the server says no, for now."""
    UNKNOWN = auto()
    """It failed in a way that leaves open whether it took effect."""


class Answer(NamedTuple):
    outcome: Outcome
    said: str = ""


def evict(client: KubeClient, pod: Pod, grace_period: int | None) -> Answer:
    """Ask for this very pod to leave, and not a successor of the same name."""
    return _evict(client, pod, _options(pod, grace_period))


def evict_if_unchanged(client: KubeClient, pod: Pod, grace_period: int | None = None) -> Answer:
    """Evict a pod that serves nobody, unless it has since been given a node or turned Ready."""
    options = _options(pod, grace_period)
    options["preconditions"]["resourceVersion"] = str(pod.version)
    return _evict(client, pod, options)


def delete(client: KubeClient, pod: Pod, grace_period: int | None) -> Answer:
    """Shut a pod down as an eviction would, but without asking its budgets."""
    return _ask(client, "DELETE", pod.path, _options(pod, grace_period))


def _evict(client: KubeClient, pod: Pod, options: Object) -> Answer:
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": pod.namespace, "name": pod.name},
        "deleteOptions": options,
    }
    return _ask(client, "POST", f"{pod.path}/eviction", eviction)


def _options(pod: Pod, grace_period: int | None) -> Object:
    options: Object = {"preconditions": {"uid": pod.uid}}
    return options | ({"gracePeriodSeconds": grace_period} if grace_period else {})


def _ask(client: KubeClient, method: str, path: str, body: Object) -> Answer:
    try:
        client.request(method, path, body=body)
    except ApiError as error:
        return _understood(error)
    except UnreachableError as error:
        # The server's own 5xx may concern this pod alone, and must not hold up the others.
        if isinstance(error.__cause__, ApiError):
            return _understood(error.__cause__)
        raise
    return Answer(Outcome.ACCEPTED)


def _understood(error: ApiError) -> Answer:
    said = error.said
    listed = (error.body.get("details") or {}).get("causes") or ()
    causes = {each.get("reason"): each.get("message", "") for each in listed}
    replaced = error.status == 409 and "UID in" in said
    if error.says_absent or replaced or "NamespaceTerminating" in causes:
        return Answer(Outcome.GONE)
    if "DisruptionBudget" in causes:
        return Answer(Outcome.BUDGET, causes["DisruptionBudget"])
    if error.status == 400 and "denied" not in said:
        raise error
    if error.status >= 500 and not any(word in said for word in ("DisruptionBudget", "webhook")):
        return Answer(Outcome.UNKNOWN, said)
    return Answer(Outcome.REFUSED, said)
