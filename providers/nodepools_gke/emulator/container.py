"""The GKE API. It refuses an operation that conflicts with another, and never queues one."""

from collections.abc import Callable
from functools import partial
from typing import Any

from nodepools.testing.emulator import Failure, Json, Refusal, Request, Response, Routes, Steps
from nodepools_gke.emulator import model
from nodepools_gke.emulator.descriptions import describe_cluster, describe_operation, describe_pool
from nodepools_gke.emulator.errors import gke_error, invalid
from nodepools_gke.emulator.model import REGION, NodePool
from nodepools_gke.emulator.project import STOCKOUT, Operation, Project

_LOCATION = "/v1/projects/{project}/locations/{location}"
_CLUSTER = _LOCATION + "/clusters/{cluster}"
_POOL = _CLUSTER + "/nodePools/{pool}"

_STOCKOUT_SECONDS = 2100
_BUDGET_MINUTES = 60
_UPDATABLE = ("labels", "taints", "tags", "upgradeSettings", "resourceLabels", "nodeVersion")

route = Routes()


@route("GET", _LOCATION + "/clusters")
def list_clusters(cloud: Project, request: Request, project: str, location: str) -> Response:
    _authorise(cloud, "container.clusters.list", project)
    here = cloud.listed_clusters() if location in ("-", REGION) else []
    reply = {"clusters": list(map(describe_cluster, here)), "missingZones": cloud.missing_zones}
    return Response.json({key: value for key, value in reply.items() if value})


@route("POST", "/v1/projects/{project}:testIamPermissions")
def held_permissions(cloud: Project, request: Request, project: str) -> Response:
    """Resource Manager's one route that we need."""
    held = [each for each in request.json()["permissions"] if each not in cloud.denied]
    known = project in (cloud.project, cloud.project_number)
    return Response.json({"permissions": held} if held and known else {})


@route("GET", _LOCATION + "/serverConfig")
def server_config(cloud: Project, request: Request, project: str, location: str) -> Response:
    _authorise(cloud, "container.clusters.list", project)
    return Response.json({"validNodeVersions": model.valid_versions()})


@route("GET", _LOCATION + "/operations")
def list_operations(cloud: Project, request: Request, project: str, location: str) -> Response:
    _authorise(cloud, "container.operations.list", project)
    unordered = sorted(cloud.operations.values(), key=lambda each: model.digest(each.name))
    found = [describe_operation(cloud, each) for each in unordered if location in ("-", REGION)]
    return Response.json({"operations": found} if found else {})


@route("GET", _LOCATION + "/operations/{name}")
def get_operation(
    cloud: Project, request: Request, project: str, location: str, name: str
) -> Response:
    _authorise(cloud, "container.operations.get", project)
    if location != REGION or name not in cloud.operations:
        raise _not_found(cloud, f"operation {name}")
    return _started(cloud, cloud.operations[name])


@route("GET", _CLUSTER)
def get_cluster(cloud: Project, request: Request, **where: str) -> Response:
    _find_cluster(cloud, "get", where)
    return Response.json(describe_cluster(cloud))


@route("DELETE", _CLUSTER)
def delete_cluster(cloud: Project, request: Request, **where: str) -> Response:
    _find_cluster(cloud, "delete", where)
    cloud.check_free(None, whole_cluster=True)
    operation = cloud.begin("DELETE_CLUSTER", None, "STOPPING")

    def deleting() -> Steps:
        yield 30
        cloud.kubernetes.stop()
        yield 270
        cloud.end(operation)
        cloud.remove_cluster()

    return _run(cloud, operation, deleting(), "ERROR")


@route("GET", _CLUSTER + "/nodePools")
def list_pools(cloud: Project, request: Request, **where: str) -> Response:
    _find_standard_cluster(cloud, "get", where)
    pools = [describe_pool(cloud, pool) for pool in cloud.pools.values()]
    return Response.json({"nodePools": pools} if pools else {})


@route("GET", _POOL)
def get_pool(cloud: Project, request: Request, **where: str) -> Response:
    return Response.json(describe_pool(cloud, _find_pool(cloud, "get", where)))


@route("POST", _CLUSTER + "/nodePools")
def create_pool(cloud: Project, request: Request, **where: str) -> Response:
    _find_standard_cluster(cloud, "update", where)
    body = request.json().get("nodePool", {})
    model.check_new_pool(body)
    if body["name"] in cloud.pools:
        raise gke_error("ALREADY_EXISTS", f'Already exists: node pool "{body["name"]}".')
    cloud.check_free(None)
    pool = cloud.new_pool(body)
    # Only now, and only if other pods have somewhere else to go.
    mixed = not all(each.has_gpus for each in cloud.pools.values())
    if pool.has_gpus and mixed and model.GPU_TAINT not in pool.taints:
        pool.taints.append(model.GPU_TAINT)
    operation = cloud.begin("CREATE_NODE_POOL", pool, "PROVISIONING")
    return _run(cloud, operation, _resizing(cloud, pool, body.get("initialNodeCount", 0)), "ERROR")


@route("POST", _POOL + ":setSize")
def set_size(cloud: Project, request: Request, **where: str) -> Response:
    pool, count = _find_pool(cloud, "update", where), request.json().get("nodeCount", 0)
    if count < 0:
        raise invalid("Node_count must be at least 0.")
    if count and model.is_queued(pool.settings):
        raise invalid("Queued provisioning node pools get nodes only by ProvisioningRequest.")
    if "flex-start-refuses-resize" in cloud.quirks and model.is_flex_start(pool.settings):
        raise invalid("Flex start node pools cannot be resized manually.")
    cloud.check_free(pool)

    def setting() -> Steps:
        zones = [pool.standing(group) for group in pool.groups]
        victims = [machine for zone in zones for machine in zone[: max(len(zone) - count, 0)]]
        yield 5
        yield from cloud.waiting_for_budgets(victims, _BUDGET_MINUTES)
        pool.settings["initialNodeCount"] = count
        yield from _resizing(cloud, pool, count)

    return _run(cloud, cloud.begin("SET_NODE_POOL_SIZE", pool), setting(), "RUNNING_WITH_ERROR")


@route("POST", _POOL + ":setAutoscaling")
def set_autoscaling(cloud: Project, request: Request, **where: str) -> Response:
    pool, bounds = _find_pool(cloud, "update", where), request.json().get("autoscaling")
    if bounds is None:
        raise invalid("Autoscaling must be specified.")
    model.check_bounds(bounds)
    stays_on = "flex-start-stays-autoscaled" in cloud.quirks and model.is_flex_start(pool.settings)
    if stays_on and not bounds.get("enabled"):
        raise invalid(model.NEEDS_AUTOSCALING)
    if "remembers-bounds" in cloud.quirks and not bounds.get("enabled"):
        bounds = pool.bounds | {"enabled": False}
    whole_cluster = "autoscaling-locks-cluster" in cloud.quirks
    cloud.check_free(pool, whole_cluster=whole_cluster)
    operation = cloud.begin("UPDATE_CLUSTER", None if whole_cluster else pool)
    operation.target = pool.name
    return _run(cloud, operation, _after(20, partial(pool.set_bounds, bounds)))


@route("POST", _POOL + ":setManagement")
def set_management(cloud: Project, request: Request, **where: str) -> Response:
    pool, management = _find_pool(cloud, "update", where), request.json().get("management", {})
    cloud.check_free(pool)
    operation = cloud.begin("SET_NODE_POOL_MANAGEMENT", pool)
    return _run(cloud, operation, _after(5, partial(pool.settings.update, management=management)))


@route("PUT", _POOL)
def update_pool(cloud: Project, request: Request, **where: str) -> Response:
    pool, body = _find_pool(cloud, "update", where), request.json()
    if len(kinds := [kind for kind in _UPDATABLE if kind in body]) != 1:
        raise invalid(f"Exactly one of {list(_UPDATABLE)} must be specified.")
    change = _planned_update(cloud, pool, kinds[0], body[kinds[0]])
    cloud.check_free(pool)
    if body.get("etag") not in (None, describe_pool(cloud, pool)["etag"]):
        raise gke_error("ABORTED", "The etag does not match the node pool's current one.")
    steps = _after(10 + 2 * pool.size, change, partial(cloud.update_nodes, pool))
    return _run(cloud, cloud.begin("UPGRADE_NODES", pool), steps)


@route("DELETE", _POOL)
def delete_pool(cloud: Project, request: Request, **where: str) -> Response:
    pool = _find_pool(cloud, "update", where)
    cloud.check_free(pool)
    operation = cloud.begin("DELETE_NODE_POOL", pool, "STOPPING")

    def deleting() -> Steps:
        yield 15
        for group in pool.groups:  # With no regard for budgets.
            cloud.set_target(pool, group, 0)
        yield 75
        for group in pool.groups:
            group.exists = False
        yield 30
        cloud.end(operation)
        cloud.remove_pool(pool)

    return _run(cloud, operation, deleting(), "ERROR")


def _planned_update(cloud: Project, pool: NodePool, kind: str, given: Any) -> Callable[[], None]:
    manages = "forgets-added-labels" not in cloud.quirks
    config = pool.settings["config"]

    def recreate_nodes(settings: Json, **changes: object) -> None:
        settings.update(changes)
        for group in pool.groups:
            for machine in pool.standing(group):
                cloud.terminate(pool, machine)
            cloud.set_target(pool, group, group.target)

    match kind:
        case "labels":
            labels = given.get("labels", {})
            model.check_labels(labels)
            model.check_not_managed(kind, labels if manages else ())
            return partial(pool.set_labels, labels | (pool.added_labels if manages else {}))
        case "taints":
            taints = model.read_taints(given.get("taints", []))
            model.check_not_managed(kind, [taint.key for taint in taints if manages])
            return partial(setattr, pool, "taints", taints + (pool.added_taints if manages else []))
        case "tags":
            return partial(config.update, tags=given.get("tags", []))
        case "upgradeSettings":
            return partial(pool.settings.update, upgradeSettings=given)
        case "resourceLabels":
            return partial(recreate_nodes, config, resourceLabels=given.get("labels", {}))
        case _:
            return partial(recreate_nodes, pool.settings, version=given)


def _resizing(cloud: Project, pool: NodePool, count: int) -> Steps:
    for group in pool.groups:
        cloud.set_target(pool, group, count)
    for _ in range(_STOCKOUT_SECONDS // 10):
        yield 10
        unborn = any(group.unborn for group in pool.groups)
        if not unborn and all(machine.state == "running" for machine in pool.machines):
            return
    raise Failure(f"Google Compute Engine: [GCE_STOCKOUT] {STOCKOUT}")


def _after(seconds: float, *changes: Callable[[], None]) -> Steps:
    yield seconds
    for change in changes:
        change()


def _run(cloud: Project, operation: Operation, steps: Steps, failed: str = "RUNNING") -> Response:
    """`failed` is the status in which a failure leaves the pool or the cluster."""

    def end(failure: Failure | None) -> None:
        cloud.end(operation, failure.message, failed) if failure else cloud.end(operation)

    cloud.run(cloud.unless_failing(30, steps), lambda: not operation.done, end)
    return _started(cloud, operation)


def _started(cloud: Project, operation: Operation) -> Response:
    return Response.json(describe_operation(cloud, operation))


def _authorise(cloud: Project, permission: str, project: str) -> None:
    if project not in (cloud.project, cloud.project_number) or permission in cloud.denied:
        message = f'Required "{permission}" permission(s) for "projects/{project}".'
        raise gke_error("PERMISSION_DENIED", message)


def _find_cluster(cloud: Project, verb: str, where: dict[str, str]) -> None:
    _authorise(cloud, f"container.clusters.{verb}", where["project"])
    if not cloud.cluster_exists or (where["location"], where["cluster"]) != (REGION, cloud.name):
        path = "projects/{project}/locations/{location}/clusters/{cluster}".format_map(where)
        raise _not_found(cloud, path)


def _find_standard_cluster(cloud: Project, verb: str, where: dict[str, str]) -> None:
    _find_cluster(cloud, verb, where)
    if "autopilot" in cloud.cluster:
        raise invalid("Autopilot node pools cannot be accessed or modified.")


def _find_pool(cloud: Project, verb: str, where: dict[str, str]) -> NodePool:
    _find_standard_cluster(cloud, verb, where)
    if where["pool"] not in cloud.pools:
        raise _not_found(cloud, f'node pool "{where["pool"]}" not found')
    return cloud.pools[where["pool"]]


def _not_found(cloud: Project, what: str) -> Refusal:
    message = f"Not found: {what}."
    terse = "terse-errors" in cloud.quirks
    return gke_error("NOT_FOUND", "Requested entity was not found." if terse else message)
