"""EKS's routes for the cluster, and for all that it holds besides node groups."""

import base64
from collections.abc import Iterable

from nodepools.testing.emulator import Json, Request, Response, Routes
from nodepools_eks.emulator.account import Account
from nodepools_eks.emulator.model import ACCOUNT, ARN, REGION, SUBNETS
from nodepools_eks.emulator.replies import eks_error, in_use, not_found

route = Routes()


def is_here(request: Request) -> bool:
    """Whether it is signed for the one region that holds anything."""
    return f"/{REGION}/" in request.headers.get("Authorization", "")


def require_cluster(cloud: Account, request: Request) -> None:
    """Every route below a cluster needs it to exist, but for the list of capabilities."""
    match request.path.split("/"):
        case ["", "clusters", name, *below] if below != ["capabilities"]:
            if not (cloud.cluster_exists and name == cloud.name and is_here(request)):
                raise not_found(f"No cluster found for name: {name}.")


def page(request: Request, key: str, names: Iterable[str]) -> Response:
    rest = sorted(name for name in names if name > request.param("nextToken"))
    shown = rest[: int(request.param("maxResults", "100"))]
    return Response.json({key: shown, "nextToken": shown[-1] if shown != rest else None})


@route("GET", "/clusters")
def list_clusters(cloud: Account, request: Request) -> Response:
    names = [each.name for each in cloud.listed_clusters()]
    return page(request, "clusters", names if is_here(request) else [])


@route("GET", "/clusters/{cluster}")
def describe_cluster(cloud: Account, request: Request, cluster: str) -> Response:
    return Response.json({"cluster": _description(cloud)})


@route("DELETE", "/clusters/{cluster}")
def delete_cluster(cloud: Account, request: Request, cluster: str) -> Response:
    record = cloud.cluster
    if record["deletionProtection"] and record["status"] == "ACTIVE":
        raise eks_error("InvalidRequestException", "Cluster has deletion protection enabled.")
    if cloud.nodegroups:
        raise in_use("Cluster has nodegroups attached")
    if cloud.profiles:
        raise in_use("Cluster has Fargate profiles attached")
    if cloud.capabilities:
        raise in_use("Cluster has capabilities attached")
    if cloud.cluster_updates:
        raise in_use(f"Cannot delete because cluster {cluster} currently has an update in progress")
    if record["status"] != "DELETING":
        record["status"], failure = "DELETING", cloud.next_failure()

        def finish() -> None:
            if failure:
                issue = {"code": "InternalFailure", "message": failure}
                record.update(_description(cloud), status="FAILED", health={"issues": [issue]})
            elif cloud.cluster is record and cloud.cluster_exists:
                cloud.remove_cluster()

        cloud.later(180, finish)
    return Response.json({"cluster": _description(cloud)})


@route("GET", "/clusters/{cluster}/capabilities")
def list_capabilities(cloud: Account, request: Request, cluster: str) -> Response:
    exists = cloud.cluster_exists and cluster == cloud.name
    return Response.json({"capabilities": cloud.capabilities if exists else []})


@route("GET", "/clusters/{cluster}/access-entries")
def list_entries(cloud: Account, request: Request, cluster: str) -> Response:
    return page(request, "accessEntries", _entries(cloud))


@route("GET", "/clusters/{cluster}/access-entries/{principal}")
def describe_entry(cloud: Account, request: Request, cluster: str, principal: str) -> Response:
    if not (kind := _entries(cloud).get(principal)):
        raise not_found("The specified principalArn could not be found.")
    return Response.json({"accessEntry": {"principalArn": principal, "type": kind}})


@route("GET", "/clusters/{cluster}/fargate-profiles")
def list_profiles(cloud: Account, request: Request, cluster: str) -> Response:
    return page(request, "fargateProfileNames", cloud.profiles)


@route("GET", "/clusters/{cluster}/fargate-profiles/{name}")
def describe_profile(cloud: Account, request: Request, cluster: str, name: str) -> Response:
    return Response.json({"fargateProfile": _profile(cloud, name)})


@route("DELETE", "/clusters/{cluster}/fargate-profiles/{name}")
def delete_profile(cloud: Account, request: Request, cluster: str, name: str) -> Response:
    profile = _profile(cloud, name)
    for other, each in cloud.profiles.items():
        if each["status"] == "DELETING":
            raise in_use(f"Cannot delete Fargate Profile {name} while {other} is DELETING")
    profile["status"], failure = "DELETING", cloud.next_failure()

    def finish() -> None:
        if failure:
            issue = {"code": "InternalFailure", "message": failure}
            profile.update(status="DELETE_FAILED", health={"issues": [issue]})
        elif cloud.profiles.get(name) is profile:
            del cloud.profiles[name]

    cloud.later(120, finish)
    return Response.json({"fargateProfile": profile})


def _entries(cloud: Account) -> dict[str, str]:
    if "API" not in _description(cloud)["accessConfig"]["authenticationMode"]:
        raise eks_error("InvalidRequestException", "The authentication mode has no access entries.")
    return cloud.access_entries


def _profile(cloud: Account, name: str) -> Json:
    if name not in cloud.profiles:
        raise not_found(f"No Fargate Profile found with name: {name}.")
    return cloud.profiles[name]


def _description(cloud: Account) -> Json:
    description: Json = {
        "name": cloud.name,
        "arn": f"{ARN}:cluster/{cloud.name}",
        "roleArn": f"arn:aws:iam::{ACCOUNT}:role/sandbox-cluster",
        "resourcesVpcConfig": {"subnetIds": list(SUBNETS), "endpointPublicAccess": True},
        "accessConfig": {"authenticationMode": "API"},
        "certificateAuthority": {},
        "tags": cloud.cluster_tags,
    }
    if cloud.cluster["status"] not in ("CREATING", "FAILED"):
        authority = {"data": base64.b64encode(cloud.kubernetes.ca_pem).decode()}
        description |= {"endpoint": cloud.kubernetes.server, "certificateAuthority": authority}
    return description | cloud.cluster
