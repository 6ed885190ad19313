"""Clusters, pools and operations as the GKE API describes them."""

import base64
from typing import Any
from urllib.parse import urlsplit

from nodepools.testing.emulator import Json, merged
from nodepools_gke.emulator import model
from nodepools_gke.emulator.model import REGION, VERSION, ZONES, Group, NodePool
from nodepools_gke.emulator.project import Operation, Project


def zone_url(cloud: Project, zone: str) -> str:
    return f"https://www.googleapis.com/compute/v1/projects/{cloud.project}/zones/{zone}"


def group_url(cloud: Project, group: Group) -> str:
    return f"{zone_url(cloud, group.zone)}/instanceGroupManagers/{group.name}"


def describe_pool(cloud: Project, pool: NodePool) -> Json:
    live = {
        "config": {
            "machineType": pool.machine_type,
            "labels": pool.labels,
            "taints": model.taints_json(pool.taints),
        },
        "locations": [group.zone for group in pool.groups],
        "selfLink": f"{_location_url(cloud.project)}/clusters/{cloud.name}/nodePools/{pool.name}",
        "instanceGroupUrls": [group_url(cloud, group) for group in pool.groups],
        "autoscaling": pool.bounds,
        "status": pool.status,
        "statusMessage": pool.problem,
        "conditions": pool.problem and [{"canonicalCode": "INTERNAL", "message": pool.problem}],
    }
    body: Json = _sparse(merged(pool.settings, live))
    return body | {"etag": model.digest(body)[:32]}


def describe_cluster(cloud: Project) -> Json:
    host = urlsplit(cloud.kubernetes.server).netloc
    body = {
        "name": cloud.name,
        "location": REGION,
        "locations": list(ZONES),
        "selfLink": f"{_location_url(cloud.project)}/clusters/{cloud.name}",
        "currentMasterVersion": VERSION,
        "resourceLabels": cloud.cluster_tags,
        "endpoint": host,
        "masterAuth": {"clusterCaCertificate": base64.b64encode(cloud.kubernetes.ca_pem).decode()},
        "controlPlaneEndpointsConfig": {
            "dnsEndpointConfig": {"endpoint": "gke-sandbox.invalid", "allowExternalTraffic": False},
            "ipEndpointsConfig": {"enabled": True, "publicEndpoint": host},
        },
        "nodePools": [describe_pool(cloud, pool) for pool in cloud.pools.values()],
    }
    return {key: value for key, value in merged(body, cloud.cluster).items() if value}


def describe_operation(cloud: Project, operation: Operation) -> Json:
    location = _location_url(cloud.project_number)
    target = f"/nodePools/{operation.target}" if operation.target else ""
    body: Json = {
        "name": operation.name,
        "operationType": operation.kind,
        "status": "DONE" if operation.done else "RUNNING",
        "selfLink": f"{location}/operations/{operation.name}",
        "targetLink": f"{location}/clusters/{cloud.name}{target}",
        "startTime": operation.started,
    }
    if operation.done and operation.kind in ("UPDATE_CLUSTER", "UPGRADE_NODES"):
        body["progress"] = {"metrics": [{"name": "NODES_TOTAL", "intValue": str(operation.nodes)}]}
    return body | ({"error": operation.error} if operation.error else {})


def _location_url(project: str) -> str:
    return f"https://container.googleapis.com/v1/projects/{project}/locations/{REGION}"


def _sparse(value: Any) -> Any:
    """Leave out zeros, falses and empty lists, as protocol buffers do."""
    if not isinstance(value, dict):
        return value
    return {key: _sparse(item) for key, item in value.items() if item not in (None, 0, [])}
