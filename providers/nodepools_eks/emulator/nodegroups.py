"""EKS's routes for node groups, their updates and their tags."""

import json

from nodepools.testing.emulator import EFFECTS, Json, Request, Response, Routes, Steps
from nodepools_eks.emulator import validation
from nodepools_eks.emulator.account import Account, read_taint
from nodepools_eks.emulator.clusters import page
from nodepools_eks.emulator.model import NodeGroup
from nodepools_eks.emulator.replies import eks_error, in_use, not_found

route = Routes()

_GROUPS = "/clusters/{cluster}/node-groups"
_BUSY = ("CREATING", "UPDATING", "DELETING")
_DEFAULT_SCALING = {"minSize": 1, "maxSize": 2, "desiredSize": 2}
_SETTINGS = ("updateConfig", "nodeRepairConfig", "warmPoolConfig")
_PARAMS = {
    "addOrUpdateLabels": "LabelsToAdd",
    "removeLabels": "LabelsToRemove",
    "addOrUpdateTaints": "TaintsToAdd",
    "removeTaints": "TaintsToRemove",
    "nodeRepairConfig": "NodeRepairConfig",
    "warmPoolConfig": "WarmPoolEnabled",
}
_MISSING_TO_A_READ = "No node group found for name: {name}."
_MISSING_TO_A_WRITE = "nodeGroup {name} not found for cluster {cluster}"


@route("GET", _GROUPS)
def list_nodegroups(cloud: Account, request: Request, cluster: str) -> Response:
    return page(request, "nodegroups", cloud.nodegroups)


@route("GET", _GROUPS + "/{name}")
def describe_nodegroup(cloud: Account, request: Request, cluster: str, name: str) -> Response:
    return _described(_pool(cloud, request, cluster, name))


@route("POST", _GROUPS)
def create_nodegroup(cloud: Account, request: Request, cluster: str) -> Response:
    body = {"scalingConfig": _DEFAULT_SCALING} | request.json()
    if (name := body["nodegroupName"]) in cloud.nodegroups:
        raise in_use(f"NodeGroup already exists with name {name} and cluster name {cluster}")
    if cloud.cluster["status"] != "ACTIVE":
        raise eks_error("InvalidRequestException", f"Cluster '{cluster}' is not in ACTIVE status")
    _refuse_during_cluster_update(cloud)
    validation.check_creation(body, cloud.cluster["version"], cloud.quirks)
    pool = cloud.new_pool(body)
    cloud.begin(pool, "CREATING", _creating(cloud, pool, cloud.next_failure()))
    return _described(pool)


def _creating(cloud: Account, pool: NodeGroup, failure: str | None) -> Steps:
    pool.has_group = False
    yield 20
    pool.has_group = True
    if failure:
        pool.issues = [{"code": "NodeCreationFailure", "message": failure}]
    else:
        cloud.set_size(pool, pool.size)
    yield 30
    yield from _settling(pool)
    pool.status = "CREATE_FAILED" if pool.issues else "ACTIVE"


def _settling(pool: NodeGroup) -> Steps:
    while any(machine.state in ("starting", "leaving") for machine in pool.machines):
        yield 10


@route("DELETE", _GROUPS + "/{name}")
def delete_nodegroup(cloud: Account, request: Request, cluster: str, name: str) -> Response:
    pool = _pool(cloud, request, cluster, name)
    _refuse_during_cluster_update(cloud)
    if pool.status in _BUSY and "delete-conflicts" in cloud.quirks:
        raise in_use(f"Nodegroup cannot be deleted as it is currently {pool.status}")
    if pool.status != "DELETING":
        cloud.begin(pool, "DELETING", _deleting(cloud, pool, cloud.next_failure()))
    return _described(pool)


def _deleting(cloud: Account, pool: NodeGroup, failure: str | None) -> Steps:
    yield 10
    pool.set_bounds(0, 0)
    pool.size = 0
    for machine in list(pool.machines):  # All at once, whatever their budgets say.
        cloud.terminate(pool, machine)
    yield from _settling(pool)
    pool.catch_up()
    pool.has_group = False
    yield 30
    if failure:
        issue = {"code": "Ec2SecurityGroupDeletionFailure", "message": failure}
        pool.status, pool.issues = "DELETE_FAILED", [issue | {"resourceIds": ["sg-00000001"]}]
    else:
        cloud.remove_pool(pool)


@route("POST", _GROUPS + "/{name}/update-config")
def update_config(cloud: Account, request: Request, cluster: str, name: str) -> Response:
    pool, body = _pool(cloud, request, cluster, name), request.json()
    _refuse_during_cluster_update(cloud)
    tolerated = pool.status == "DEGRADED" and "degraded-refuses-updates" not in cloud.quirks
    if pool.status != "ACTIVE" and not tolerated:
        raise in_use("Nodegroup cannot be updated as it is currently not in Active State")
    validation.check_update(body)
    if "scalingConfig" in body:
        validation.check_scaling(whole := pool.scaling_config | body["scalingConfig"])
        if "stale-desired-size" in cloud.quirks:
            body["scalingConfig"] = whole
    if "updates-check-max-unavailable" in cloud.quirks:
        most = (pool.scaling_config | body.get("scalingConfig", {}))["maxSize"]
        validation.check_max_unavailable(pool.settings | body, most)
    update: Json = {"id": cloud.new_uuid(), "status": "InProgress", "type": "ConfigUpdate"}
    # Only its time tells the latest update, and a virtual clock may not have moved.
    earlier = [each["createdAt"] + 0.001 for each in cloud.updates.values()]
    update["createdAt"] = max([cloud.timeline.time(), *earlier])
    update |= {"params": _params(body), "errors": []}
    cloud.updates[name, update["id"]] = update

    def updating(failure: str | None) -> Steps:
        yield 5
        if not failure:
            _apply(cloud, pool, body)
        yield from _settling(pool) if "updates-wait-for-machines" in cloud.quirks else [10]
        update["status"] = "Failed" if failure else "Successful"
        update["errors"] = [{"errorCode": "Unknown", "errorMessage": failure}] if failure else []
        pool.come_to_rest()

    cloud.begin(pool, "UPDATING", updating(cloud.next_failure()))
    return Response.json({"update": update})


@route("GET", "/clusters/{cluster}/updates")
def list_updates(cloud: Account, request: Request, cluster: str) -> Response:
    """They come in the order of their ids, which says nothing of their age."""
    pool = _pool(cloud, request, cluster, request.param("nodegroupName"))
    ids = [update for name, update in cloud.updates if name == pool.name]
    return page(request, "updateIds", ids)


@route("GET", "/clusters/{cluster}/updates/{update}")
def describe_update(cloud: Account, request: Request, cluster: str, update: str) -> Response:
    name = request.param("nodegroupName")
    if name not in cloud.nodegroups or (name, update) not in cloud.updates:
        raise not_found(f"No update found for ID: {update}")
    return Response.json({"update": cloud.updates[name, update]})


@route("POST", "/tags/{arn}")
def tag_resource(cloud: Account, request: Request, arn: str) -> Response:
    pool, tags = _taggable(cloud, arn), request.json()["tags"]
    validation.check_tags(tags, pool.tags, "BadRequestException")
    pool.tags.update(tags)
    return Response.json({})


@route("DELETE", "/tags/{arn}")
def untag_resource(cloud: Account, request: Request, arn: str) -> Response:
    pool = _taggable(cloud, arn)
    for key in request.query["tagKeys"]:
        pool.tags.pop(key, None)
    return Response.json({})


def _pool(cloud: Account, request: Request, cluster: str, name: str) -> NodeGroup:
    if name not in cloud.nodegroups:
        message = _MISSING_TO_A_READ if request.method == "GET" else _MISSING_TO_A_WRITE
        raise not_found(message.format(name=name, cluster=cluster))
    return cloud.nodegroups[name]


def _taggable(cloud: Account, arn: str) -> NodeGroup:
    for pool in cloud.nodegroups.values():
        if pool.arn == arn:
            return pool
    raise eks_error("NotFoundException", f"No resource found for {arn}")


def _refuse_during_cluster_update(cloud: Account) -> None:
    if cloud.cluster_updates and "cluster-locks-pools" in cloud.quirks:
        raise in_use(f"Cluster {cloud.name} currently has an update in progress")


def _apply(cloud: Account, pool: NodeGroup, body: Json) -> None:
    pool.settings |= {key: body[key] for key in _SETTINGS if key in body}
    labels, taints = body.get("labels", {}), body.get("taints", {})
    pool.labels.update(labels.get("addOrUpdateLabels", {}))
    for key in labels.get("removeLabels", ()):
        pool.labels.pop(key, None)
    added = [read_taint(each) for each in taints.get("addOrUpdateTaints", ())]
    gone = [*added, *map(read_taint, taints.get("removeTaints", ()))]
    by_key = "taints-by-key" in cloud.quirks
    pool.taints = added + [
        old
        for old in pool.taints
        if not any(old.key == each.key and (by_key or old.effect == each.effect) for each in gone)
    ]
    if labels or taints:
        cloud.update_nodes(pool)
    if config := body.get("scalingConfig"):
        least, most = config.get("minSize", pool.bounds[0]), config.get("maxSize", pool.bounds[1])
        pool.set_bounds(least, most)
        cloud.set_size(pool, min(max(config.get("desiredSize", pool.size), least), most))
        pool.catch_up()


def _params(body: Json) -> list[Json]:
    plain = body.get("scalingConfig", {}) | body.get("updateConfig", {})
    params = {key[0].upper() + key[1:]: str(value) for key, value in plain.items()}
    parts = body | body.get("labels", {}) | body.get("taints", {})
    params |= {kind: json.dumps(parts[key]) for key, kind in _PARAMS.items() if key in parts}
    return [{"type": kind, "value": value} for kind, value in params.items()]


def _described(pool: NodeGroup) -> Response:
    effects = {ours: theirs for theirs, ours in EFFECTS.items()}
    taints = [
        {"key": t.key, "value": t.value or None, "effect": effects[t.effect]} for t in pool.taints
    ]
    description = pool.settings | {
        "nodegroupName": pool.name,
        "nodegroupArn": pool.arn,
        "clusterName": pool.cluster,
        "createdAt": pool.created_at,
        "status": pool.status,
        "scalingConfig": pool.scaling_config,
        "labels": pool.labels,
        "taints": taints or None,
        "tags": pool.tags,
        "health": {"issues": pool.issues},
    }
    if pool.has_group or pool.status != "CREATING":
        description["resources"] = {"autoScalingGroups": [{"name": pool.group_name}]}
    return Response.json({"nodegroup": description})
