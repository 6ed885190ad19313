"""The operations of GKE and of Compute Engine: starting one, following it, finding the last."""

from collections.abc import Iterable
from datetime import datetime
from functools import partial

from nodepools.provider import Change, Json, Poll, ResourceId, follow, unless_refused, well_formed
from nodepools_gke.client import GkeClient, named
from nodepools_gke.ids import resource_name

_TYPES = {
    "create_node_pool": "CREATE_NODE_POOL",
    "delete_cluster": "DELETE_CLUSTER",
    "delete_node_pool": "DELETE_NODE_POOL",
    "set_node_pool_autoscaling": "UPDATE_CLUSTER",
    "set_node_pool_management": "SET_NODE_POOL_MANAGEMENT",
    "set_node_pool_size": "SET_NODE_POOL_SIZE",
    "update_node_pool": "UPGRADE_NODES",
}
_NOT_FOUND = 5


def gke_change(
    client: GkeClient, subject: ResourceId, description: str, method: str, **request: object
) -> Change:
    """Offer a call of one of the SDK's methods on `subject`."""
    send = partial(start, client, subject, method, name=resource_name(subject), **request)
    return Change(description, send, failed_before=partial(last_failure, client, subject, method))


def start(client: GkeClient, subject: ResourceId, method: str, /, **request: object) -> Poll:
    return poll_of(client, subject, client.call(method, subject, **request))


def poll_of(client: GkeClient, subject: ResourceId, started: Json) -> Poll:
    name = named(started, subject)["name"]

    def outcome() -> str | None:
        path = f"{_location(subject)}/operations/{name}"
        return _outcome(named(client.call("get_operation", subject, name=path), subject))

    return follow(f"GKE's {name} on {subject}", outcome)


def last_failure(client: GkeClient, subject: ResourceId, *methods: str) -> str | None:
    """Return why the latest operation on `subject` failed, if one of `methods` started it."""
    listing = unless_refused(client.call, "list_operations", subject, parent=_location(subject))
    # Links have the project's number, and `zones/` or `locations/`.
    cluster = "/{}/clusters/{}".format(*subject.parts[1:])
    target = f"{cluster}/nodePools/{subject.pool}" if subject.pool else cluster

    def counts(operation: Json) -> bool:
        begins_afresh = operation.get("operationType") == "CREATE_CLUSTER"
        link: str = operation.get("targetLink", "")
        return link.endswith(cluster if begins_afresh else target)

    with well_formed(f"the operations on {subject}"):
        latest = _latest(filter(counts, (listing or {}).get("operations", ())), "startTime")
        if _is_upgrade(latest):
            return None
    if latest.get("operationType") not in [_TYPES[method] for method in methods]:
        return None
    return _outcome(latest) or None


def group_change(
    client: GkeClient,
    description: str,
    group: str,
    uid: str,
    method: str,
    body: object = None,
    **query: str,
) -> Change:
    """Offer a call of one of Compute Engine's methods on the instance group at a path."""
    path = f"{group.rsplit('/', 2)[0]}/operations"

    def send() -> Poll:
        name = named(client.compute("POST", f"{group}/{method}", body, **query), group)["name"]
        title = f"Compute Engine's {name} on {group}/{method}"
        return follow(title, lambda: _compute_outcome(client.compute("GET", f"{path}/{name}")))

    def failed_before() -> str | None:
        listing = unless_refused(client.items, "GET", path, filter=f"targetId={uid}") or ()
        with well_formed(f"the operations on {group}"):
            latest = _latest(listing, "insertTime")
        if latest.get("operationType") != f"compute.instanceGroupManagers.{method}":
            return None
        return _compute_outcome(latest) or None

    return Change(description, send, failed_before=failed_before)


def _is_upgrade(operation: Json) -> bool:
    """An upgrade has the same type as our updates, but they recreate no node."""
    metrics = operation.get("progress", {}).get("metrics", ())
    return operation.get("operationType") == "UPGRADE_NODES" and any(
        each.get("name") == "NODES_TOTAL" and int(each.get("intValue", 0)) for each in metrics
    )


def _location(subject: ResourceId) -> str:
    return resource_name(ResourceId(subject.scheme, subject.parts[:2]))


def _latest(operations: Iterable[Json], time: str) -> Json:
    """Neither API lists them in order. A name begins with the time too, and settles a tie."""
    return max(
        (each for each in operations if each.get(time)),
        key=lambda each: (datetime.fromisoformat(each[time]), each["name"]),
        default={},
    )


def _outcome(operation: Json) -> str | None:
    if operation.get("status") != "DONE":
        return None
    error = operation.get("error", {})
    deletes = str(operation.get("operationType")).startswith("DELETE_")
    if deletes and error.get("code") == _NOT_FOUND:  # Its target went away. A read will tell.
        return ""
    reason: str = error.get("message") or operation.get("statusMessage", "")
    return reason or (f"error code {error['code']}" if error.get("code") else "")


def _compute_outcome(operation: Json) -> str | None:
    if operation.get("status") != "DONE":
        return None
    with well_formed(f"Compute Engine's {operation.get('name')}"):
        errors = operation.get("error", {}).get("errors", ())
        return "; ".join(each.get("message") or each["code"] for each in errors)
