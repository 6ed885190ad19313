"""Which volumes go with a cluster, which outlive it, and how to delete those."""

import re
from collections.abc import Sequence

from nodepools._engine import objects
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.objects import Collection, Item
from nodepools._engine.teardown.contents import PODS, VOLUMES, annotation
from nodepools._engine.teardown.sweep import Sweep
from nodepools._kube.client import Object
from nodepools._kube.storage import Volume
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.values import counted, listed
from nodepools._model.wording import Advice, Option
from nodepools.provider import ClusterState

_CLAIMS = Collection("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
_WORKLOADS = (
    Collection("apps/v1", "Deployment", "deployments"),
    Collection("apps/v1", "ReplicaSet", "replicasets"),
    Collection("apps/v1", "StatefulSet", "statefulsets"),
    Collection("apps/v1", "DaemonSet", "daemonsets"),
    Collection("batch/v1", "CronJob", "cronjobs"),
    Collection("batch/v1", "Job", "jobs"),
)
_AFTERWARDS = "Delete them in the cloud, once their data is no longer needed."
_AZURE_SHARES = ("file.csi.azure.com", "blob.csi.azure.com")
_ON_THE_NODES = re.compile(r"longhorn|mayastor|cstor|linstor|^rook-ceph\.")
"""Drivers whose volumes outlive any one node, but not all of them."""


def is_along(cluster: ClusterState, cloud_id: str) -> bool:
    """Whether the cloud deletes what has this id with the cluster."""
    return any(part.casefold() in cloud_id.casefold() for part in cluster.deletes_along)


def source_goes_along(cluster: ClusterState, source: Object, group: str = "") -> bool | None:
    """Judge a PersistentVolume's spec or a pod's volume. None if it does not say where it is."""
    csi = source.get("csi") or {}
    handle = csi.get("volumeHandle") or (source.get("azureDisk") or {}).get("diskURI") or ""
    if is_along(cluster, handle):
        return True
    if not (
        cluster.deletes_along and ("azureFile" in source or csi.get("driver") in _AZURE_SHARES)
    ):
        return False
    # A share's handle is GROUP#ACCOUNT#SHARE or free text. With no group, its driver takes the
    # node resource group, unless a secret leads it to some account.
    attributes = {key.lower(): text for key, text in (csi.get("volumeAttributes") or {}).items()}
    in_handle = handle.partition("#")[0] if handle.count("#") > 1 else ""
    group = in_handle or attributes.get("resourcegroup") or group
    return is_along(cluster, f"/resourceGroups/{group}/") if group else None


def names_in(cluster: ClusterState, source: Object) -> set[str]:
    """Return the disk, account, share or container that a volume which goes along names."""
    if source_goes_along(cluster, source) is False:
        return set()
    csi = source.get("csi") or {}
    attributes = {key.lower(): text for key, text in (csi.get("volumeAttributes") or {}).items()}
    names = [
        *(csi.get("volumeHandle") or "").split("#")[:3],
        *(attributes.get(key) for key in ("storageaccount", "sharename", "containername")),
        (source.get("azureDisk") or {}).get("diskURI"),
        (source.get("azureFile") or {}).get("shareName"),
    ]
    return {name.casefold() for name in names if name}


def is_named(cloud_id: str, names: set[str]) -> bool:
    """Volumes give a disk's whole id, and only the name of an account, a share or a container."""
    cloud_id = cloud_id.casefold()
    return (cloud_id.rpartition("/")[2] if "/storageaccounts/" in cloud_id else cloud_id) in names


def goes_along(cluster: ClusterState, volume: Item) -> bool | None:
    group = annotation(volume, "kubernetes.io/azure-file-resource-group")
    return source_goes_along(cluster, volume["spec"], group)


def is_local(volume: Item) -> bool:
    is_replicated = _ON_THE_NODES.search(volume["spec.csi.driver"] or "")
    return bool(is_replicated) or Volume.parse(volume.body).local


def has_delete_policy(volume: Item) -> bool:
    return bool(volume["spec.persistentVolumeReclaimPolicy"] == "Delete")


def needs_deleting(cluster: ClusterState, volume: Item) -> bool:
    """What goes with the cluster is left until then: the cloud may yet refuse."""
    reclaimed = has_delete_policy(volume) and bool(volume["spec.claimRef.uid"])
    return reclaimed and not (is_local(volume) or goes_along(cluster, volume))


def surviving(cluster: ClusterState, volumes: Sequence[Item], *, deleting: bool) -> list[Finding]:
    staying = [
        each
        for each in volumes
        if not (is_local(each) or goes_along(cluster, each))
        and not (deleting and needs_deleting(cluster, each))
    ]
    if not staying:
        return []
    disk_ids = [each["spec.csi.volumeHandle"] or each["metadata.name"] for each in staying]
    fix = _AFTERWARDS
    if any(needs_deleting(cluster, each) for each in staying):
        fix = Advice(
            "Pass ", Option("delete_volumes", True), ", or delete them in the cloud afterwards."
        )
    message = f"{counted(len(staying), 'volume')} may outlive the cluster and stay billed"
    message += f": {listed(disk_ids, most=len(disk_ids))}."
    return [Finding(FindingCode.VOLUMES_REMAIN, message, tuple(map(str, staying)), fix)]


def surviving_snapshots(cluster: ClusterState, snapshots: Sequence[Item]) -> list[Finding]:
    staying = {str(each): snapshot_id(each) for each in snapshots}
    staying = {name: id for name, id in staying.items() if id and not is_along(cluster, id)}
    if not staying:
        return []
    message = f"{counted(len(staying), 'snapshot')} may outlive the cluster and stay billed"
    message += f": {listed(staying.values(), most=len(staying))}."
    return [Finding(FindingCode.VOLUMES_REMAIN, message, tuple(staying), _AFTERWARDS)]


async def survey(cluster: ClusterScope) -> Sweep:
    """A claim goes only after its pods, and these would come back unless their workloads go."""
    volumes = await objects.items(cluster, VOLUMES)
    going = {each["metadata.name"]: each for each in volumes if needs_deleting(cluster.state, each)}
    spared = {volume["metadata.name"] for volume in volumes} - going.keys()
    claims = await objects.items(cluster, _CLAIMS)
    claims = [claim for claim in claims if claim["spec.volumeName"] not in spared]
    names = {(claim.namespace, claim["metadata.name"]) for claim in claims}
    holders = [pod for pod in await objects.items(cluster, PODS) if _claims(pod) & names]
    workloads = await _workloads_of(cluster, holders)
    return Sweep([*workloads, *claims, *holders], [*claims, *going.values()])


async def _workloads_of(cluster: ClusterScope, pods: Sequence[Item]) -> list[Item]:
    """Return the pods' owners and theirs, the outermost first."""
    by_uid: dict[str, Item] = {}
    for collection in _WORKLOADS if pods else ():
        listing = await objects.items(cluster, collection, metadata_only=True)
        by_uid |= {item.uid: item for item in listing}
    found: list[Item] = []
    while uids := {owner["uid"] for item in pods for owner in item.owners} & by_uid.keys():
        pods = [by_uid.pop(uid) for uid in sorted(uids)]
        found = [*pods, *found]
    return found


def _claims(pod: Item) -> set[tuple[str, str]]:
    names = set()
    for volume in pod["spec.volumes"] or ():
        if claim := volume.get("persistentVolumeClaim"):
            names.add(claim["claimName"])
        elif "ephemeral" in volume:
            names.add(f"{pod['metadata.name']}-{volume['name']}")
    return {(pod.namespace, name) for name in names}


def snapshot_id(snapshot: Item) -> str:
    return str(snapshot["status.snapshotHandle"] or snapshot["spec.source.snapshotHandle"] or "")
