"""The routes: AKS's own, and the few of Authorization and Compute that bear on it."""

from collections.abc import Sequence
from urllib.parse import urlencode

from nodepools.testing.emulator import Json, Request, Response, Routes
from nodepools_aks.emulator import descriptions, validation
from nodepools_aks.emulator.cloud import Cloud
from nodepools_aks.emulator.errors import aks_error, arm_error, invalid, not_allowed
from nodepools_aks.emulator.model import (
    GROUP,
    LOCATION,
    SUBSCRIPTION_ID,
    AgentPool,
    Lock,
    Operation,
    Resource,
)

route = Routes(ignore_case=True)

_SERVICE = "providers/Microsoft.ContainerService"
_GROUP = f"{SUBSCRIPTION_ID}/resourceGroups/{{group}}"
_CLUSTER = f"{_GROUP}/{_SERVICE}/managedClusters/{{cluster}}"
_POOL = f"{_CLUSTER}/agentPools/{{pool}}"
_REGION = f"{SUBSCRIPTION_ID}/{_SERVICE}/locations/{LOCATION}"
_AUTHORIZATION = "/providers/Microsoft.Authorization"
_LOCKS = f"{_AUTHORIZATION}/locks"
_SCALE_SETS = f"{_GROUP}/providers/Microsoft.Compute/virtualMachineScaleSets"
_ACCOUNTS = f"{_GROUP}/providers/Microsoft.Storage/storageAccounts"

# Clusters


@route("GET", f"{SUBSCRIPTION_ID}/{_SERVICE}/managedClusters")
@route("GET", f"{_GROUP}/{_SERVICE}/managedClusters")
def list_clusters(cloud: Cloud, request: Request, group: str = GROUP) -> Response:
    here = cloud.listed_clusters() if group.lower() == GROUP.lower() else []
    return _page(cloud, request, [descriptions.cluster(each) for each in here])


@route("GET", _CLUSTER)
def get_cluster(cloud: Cloud, request: Request, **where: str) -> Response:
    _require_cluster(cloud, where)
    return Response.json(descriptions.cluster(cloud))


@route("DELETE", _CLUSTER)
def delete_cluster(cloud: Cloud, request: Request, **where: str) -> Response:
    if not _is_our_cluster(cloud, where):
        return Response(204)
    _check_conditions(cloud, request, cloud.cluster)
    operation = cloud.begin(cloud.cluster, "Deleting", "delete cluster", cloud.deleting_cluster())
    return _accepted(cloud, request, operation)


@route("POST", f"{_CLUSTER}/listClusterUserCredential")
def list_user_credentials(cloud: Cloud, request: Request, **where: str) -> Response:
    _require_cluster(cloud, where)
    return Response.json(descriptions.user_credentials(cloud))


@route("GET", f"{_REGION}/operations/{{name}}")
def get_operation(cloud: Cloud, request: Request, name: str) -> Response:
    if name not in cloud.operations:
        raise aks_error(404, "NotFound", f"Could not find the operation {name}.")
    return Response.json(descriptions.operation(cloud.operations[name]))


@route("GET", f"{_CLUSTER}/operations/latest")
@route("GET", f"{_POOL}/operations/latest")
def get_latest_operation(cloud: Cloud, request: Request, **where: str) -> Response:
    _require_cluster(cloud, where, as_parent=True)
    if not request.param("api-version").endswith("-preview"):
        raise arm_error(400, "InvalidApiVersionParameter", "The api-version is invalid.")
    subject = _require_pool(cloud, where) if "pool" in where else cloud.cluster
    if not subject.latest:
        raise aks_error(404, "NotFound", "Could not find the operation latest.")
    return Response.json(descriptions.latest_operation(cloud, subject.latest))


# Pools


@route("GET", f"{_CLUSTER}/agentPools")
def list_pools(cloud: Cloud, request: Request, **where: str) -> Response:
    _require_cluster(cloud, where, as_parent=True)
    pools = [descriptions.pool(cloud, each) for each in cloud.pools.values()]
    return _page(cloud, request, pools, ends_empty=True)


@route("GET", _POOL)
def get_pool(cloud: Cloud, request: Request, **where: str) -> Response:
    return Response.json(descriptions.pool(cloud, _require_pool(cloud, where)))


@route("PUT", _POOL)
def put_pool(cloud: Cloud, request: Request, **where: str) -> Response:
    name, pool = where["pool"], _find_pool(cloud, where)
    _check_conditions(cloud, request, pool)
    _check_idle(cloud, pool)
    goal = validation.accepted(name, request.json(), pool, cloud.quirks)
    if pool:
        if goal["mode"] not in ("System", "ManagedSystem"):
            _check_not_last_system_pool(cloud, pool)
        state = "Updating" if goal.get("count", pool.size) == pool.size else "Scaling"
        operation = cloud.begin(pool, state, "update node pool", cloud.updating(pool, goal))
    else:
        new = cloud.new_pool(name, goal)
        operation = cloud.begin(new, "Creating", "create node pool", cloud.creating(new))
    body = descriptions.pool(cloud, cloud.pools[name])
    return Response.json(body, 200 if pool else 201, _link(cloud, request, operation))


@route("DELETE", _POOL)
def delete_pool(cloud: Cloud, request: Request, **where: str) -> Response:
    if not (pool := _find_pool(cloud, where)):
        return Response(204)
    _check_conditions(cloud, request, pool)
    _check_idle(cloud, None)  # The pool's own operation is preempted.
    _check_not_last_system_pool(cloud, pool)
    drain = request.param("ignore-pod-disruption-budget").lower() != "true"
    steps = cloud.deleting_pool(pool, drain=drain)
    return _accepted(cloud, request, cloud.begin(pool, "Deleting", "delete node pool", steps))


@route("GET", f"{_POOL}/machines")
def list_machines(cloud: Cloud, request: Request, **where: str) -> Response:
    pool = _require_pool(cloud, where)
    hidden = "stopped" if "hides-deallocated" in cloud.quirks else None
    machines = [descriptions.machine(cloud, pool, m) for m in pool.machines if m.state != hidden]
    if not (pool.machines or pool.size) and "no-empty-scale-sets" in cloud.quirks:
        raise aks_error(404, "NotFound", f"Could not find a scale set for agent pool {pool.name}.")
    return _page(cloud, request, machines)


@route("POST", f"{_POOL}/deleteMachines")
def delete_machines(cloud: Cloud, request: Request, **where: str) -> Response:
    pool = _require_pool(cloud, where)
    _check_idle(cloud, pool)
    names = request.json().get("machineNames", ())
    machines = [each for each in pool.machines if each.node in names]
    if not machines:
        raise invalid(
            "Cannot find any valid machines to delete. Please check your input machine names."
        )
    if pool.is_system and set(pool.active) <= set(machines):
        raise not_allowed("Cannot delete all the machines of a system agent pool.")
    steps = cloud.deleting_machines(pool, machines)
    return _accepted(cloud, request, cloud.begin(pool, "Scaling", "delete machines", steps))


# Other services


@route("GET", SUBSCRIPTION_ID + _LOCKS)
@route("GET", _GROUP + _LOCKS)
@route("GET", _CLUSTER + _LOCKS)
def list_locks(cloud: Cloud, request: Request, **where: str) -> Response:
    scope = request.path[: -len(_LOCKS)]
    locks = [each for each in cloud.locks if each.covers(scope)]
    if "no-inherited-locks" in cloud.quirks:
        locks = [each for each in locks if each.scope.lower() == scope.lower()]
    if request.param("$filter") != "atScope()":
        locks += [e for e in cloud.locks if e not in locks and Lock(scope, "").covers(e.scope)]
    return _page(cloud, request, [descriptions.lock(each) for each in locks])


@route("GET", f"{_CLUSTER}{_AUTHORIZATION}/permissions")
@route("GET", f"{_POOL}{_AUTHORIZATION}/permissions")
def list_permissions(cloud: Cloud, request: Request, **where: str) -> Response:
    return _page(cloud, request, [{"actions": ["*"], "notActions": []}])


@route("GET", _SCALE_SETS)
def list_scale_sets(cloud: Cloud, request: Request, group: str) -> Response:
    pools = [each for each in cloud.pools.values() if each.has_scale_set]
    return _page(cloud, request, [descriptions.scale_set(each) for each in pools])


@route("GET", f"{_SCALE_SETS}/{{name}}/virtualMachines")
def list_virtual_machines(cloud: Cloud, request: Request, group: str, name: str) -> Response:
    pool = next((each for each in cloud.pools.values() if each.scale_set == name.lower()), None)
    if not pool:
        message = f"The parent resource 'virtualMachineScaleSets/{name}' could not be found."
        raise arm_error(404, "ParentResourceNotFound", message)
    expand = request.param("$expand") == "instanceView"
    machines = [descriptions.virtual_machine(pool, m, with_status=expand) for m in pool.machines]
    return _page(cloud, request, machines)


@route("GET", f"{_GROUP}/providers/Microsoft.Compute/disks")
@route("GET", f"{_GROUP}/providers/Microsoft.Compute/snapshots")
@route("GET", _ACCOUNTS)
@route("GET", f"{_ACCOUNTS}/{{account}}/fileServices/default/shares")
@route("GET", f"{_ACCOUNTS}/{{account}}/blobServices/default/containers")
@route("GET", f"{_CLUSTER}{_AUTHORIZATION}/denyAssignments")
def list_nothing(cloud: Cloud, request: Request, **where: str) -> Response:
    return _page(cloud, request, [])


# Checks


def _is_our_cluster(cloud: Cloud, where: Json) -> bool:
    names = where["group"].lower(), where["cluster"].lower()
    return cloud.cluster_exists and names == (GROUP.lower(), cloud.name.lower())


def _require_cluster(cloud: Cloud, where: Json, *, as_parent: bool = False) -> None:
    if _is_our_cluster(cloud, where):
        return
    resource = f"Microsoft.ContainerService/managedClusters/{where['cluster']}"
    if as_parent and "parent-not-found" in cloud.quirks:
        message = f"The parent resource '{resource}' could not be found."
        raise arm_error(404, "ParentResourceNotFound", message)
    message = f"The Resource '{resource}' under resource group '{where['group']}' was not found."
    raise arm_error(404, "ResourceNotFound", message)


def _find_pool(cloud: Cloud, where: Json) -> AgentPool | None:
    _require_cluster(cloud, where, as_parent=True)
    return cloud.pools.get(where["pool"])


def _require_pool(cloud: Cloud, where: Json) -> AgentPool:
    if pool := _find_pool(cloud, where):
        return pool
    message = f"Could not find the agentpool: {where['pool']} in {cloud.names.cluster_id}."
    raise aks_error(404, "NotFound", message, "GetAgentPool_NotFound")


def _check_conditions(cloud: Cloud, request: Request, subject: Resource | None) -> None:
    wanted = request.headers.get("If-Match", "")
    wanted = wanted if "literal-etags" in cloud.quirks else wanted.strip('"')
    mismatch = wanted and not (subject and wanted in ("*", subject.etag))
    if mismatch or (subject and request.headers.get("If-None-Match") == "*"):
        raise aks_error(412, "PreconditionFailed", "The condition of the request was not met.")


def _check_idle(cloud: Cloud, pool: AgentPool | None) -> None:
    if pool and pool.state == "Deleting":
        raise not_allowed(
            f"Unable to perform 'Scaling' operation on '{pool.name}' "
            f"since deletion was issued on '{pool.name}'."
        )
    for subject in filter(None, (cloud.cluster, pool)):
        if operation := subject.operation:
            message = (
                f"Operation is not allowed because there's an in progress {operation.title} "
                f"operation (operation ID: {operation.id}) started on UTC {operation.started}."
            )
            if "old-wording" in cloud.quirks:
                busy = f"Another operation ({subject.state}) is in progress"
                message = f"Operation is not allowed: {busy}"
            raise not_allowed(message, 409)


def _check_not_last_system_pool(cloud: Cloud, pool: AgentPool) -> None:
    others = (each for each in cloud.pools.values() if each is not pool)
    if pool.is_system and not any(each.is_system and each.state != "Deleting" for each in others):
        raise not_allowed("There has to be at least one system agent pool.")


# Replies


def _link(cloud: Cloud, request: Request, operation: Operation) -> dict[str, str]:
    signature = f"signed-{cloud.new_uuid()}"
    query = urlencode({"api-version": request.param("api-version"), "s": signature})
    return {"Azure-AsyncOperation": f"{cloud.url}{_REGION}/operations/{operation.id}?{query}"}


def _accepted(cloud: Cloud, request: Request, operation: Operation) -> Response:
    return Response(202, b"", _link(cloud, request, operation))


def _page(
    cloud: Cloud, request: Request, items: Sequence[Json], *, ends_empty: bool = False
) -> Response:
    short = "short-pages" in cloud.quirks
    start = int(request.param("$skipToken", "0"))
    end = start + (2 if short else 100)
    page: Json = {"value": items[start:end]}
    if len(items) > (start if short or ends_empty else end):
        query = {name: request.param(name) for name in request.query} | {"$skipToken": str(end)}
        page["nextLink"] = f"{cloud.url}{request.path}?{urlencode(query)}"
    return Response.json(page)
