"""A cluster is not deleted without consent if data goes with it."""

import math

import pytest

from nodepools import BlockedError
from nodepools.events import Changed
from nodepools.testing._gateway import Injection
from tests.inside import emulated_pool, inside
from tests.providers.aks.names import NODE_GROUP_ID

STATEFUL_DIR = {
    "volumes": [{"name": "data", "emptyDir": {}}],
    "containers": [
        {"name": "app", "image": "app", "volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    ],
}


def local_to(node):
    host = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
    terms = {"nodeSelectorTerms": [{"matchExpressions": [host]}]}
    return {"local": {"path": "/mnt/a"}, "nodeAffinity": {"required": terms}}


def node_group(scene):
    return scene.box.open_cluster().describe().raw["properties"]["nodeResourceGroup"]


def arm_id(group, kind="disks"):
    return f"/subscriptions/1/resourcegroups/{group.lower()}/providers/Microsoft.Compute/{kind}/a"


def disk_in(group):
    return {"csi": {"driver": "disk.csi.azure.com", "volumeHandle": arm_id(group)}}


def share(handle, **attributes):
    csi = {"driver": "file.csi.azure.com", "volumeHandle": handle, "volumeAttributes": attributes}
    return {"csi": csi}


def test_a_local_volume_needs_the_consent_that_it_names(scene, codes):
    scene.box.add_workload("db", kind="StatefulSet", pod_spec=scene.volume(**local_to(scene.node)))
    (blocker,) = scene.refusal(allow={"local-data:other", "disks-deleted"})
    assert "allow={'local-data:default/db'}" in blocker.fix

    found = codes(scene.delete(allow={"local-data:default/db"}))
    assert ("local-data" in found, "volumes-remain" in found) == (True, False)


@pytest.mark.parametrize("waiver", ["local-data", "local-data:default/data", "*:default"])
def test_the_scopes_are_those_of_a_pool(on, waiver):
    scene = on("gke")
    scene.volume(hostPath={"path": "/mnt/a"})
    assert [each.code for each in scene.refusal()] == ["local-data"]
    assert scene.delete(allow={waiver}).done


@pytest.mark.parametrize("phase", ["Released", "Available"])
def test_a_local_volume_counts_in_any_phase(on, phase):
    scene = on("gke")
    gone = {"claimRef": {"namespace": "shop", "name": "old", "uid": "1"}}
    scene.volume(claim=None, **local_to(scene.node), **(gone if phase == "Released" else {}))
    assert scene.find("PersistentVolume", "disk")["status"]["phase"] == phase
    assert [each.code for each in scene.refusal(delete_volumes=True)] == ["local-data"]


def test_a_stopped_machine_keeps_its_volume_without_a_node(on):
    scene = on("aks")
    scene.box.add_pool("asleep", size=1, deallocate=True).scale_to_zero()
    (machine,) = emulated_pool(scene.box, "asleep").machines
    inside(scene.box).kubernetes.remove_node(machine.node)
    scene.volume(**local_to(machine.node))
    assert [each.code for each in scene.refusal()] == ["local-data"]


def test_a_volume_whose_machine_has_long_gone_is_no_loss(on, codes):
    scene = on("gke")
    scene.volume(**local_to("an-old-node"))
    assert codes(scene.delete()) == []


@pytest.mark.parametrize(("kind", "blocked"), [("StatefulSet", True), ("DaemonSet", False)])
def test_what_pods_keep_on_their_nodes_is_judged_as_for_a_pool(on, kind, blocked):
    scene = on("gke")
    scene.box.add_workload("db", kind=kind, pod_spec=STATEFUL_DIR)
    cluster = scene.box.open_cluster()
    assert cluster.plan("delete").blocked is blocked
    assert not cluster.plan("delete", allow={"local-data:default/db"}).blocked


def test_data_that_arrives_while_the_balancers_go_stops_the_call(on, codes):
    def add_volume(event):
        if isinstance(event, Changed) and not scene.find("PersistentVolume", "disk"):
            scene.create("PersistentVolume", "disk", spec=local_to(scene.node))

    scene = on("gke")
    scene.box.add_load_balancer("web")
    with pytest.raises(BlockedError) as refusal:
        scene.delete(on_event=add_volume)
    assert (codes(refusal.value), scene.box.writes()) == (["local-data", "put-back"], [])


@pytest.mark.parametrize(
    ("source", "lost"),
    [
        (disk_in, True),
        (lambda group: disk_in(f"{group}-2"), False),
        (lambda group: {"azureDisk": {"diskName": "a", "diskURI": arm_id(group)}}, True),
        (lambda group: share(f"{group.upper()}#account#share###default"), True),
        (lambda group: share("mine#account#share"), False),
        (lambda group: share("#account#share"), True),
        (lambda group: share("any-text", resourceGroup=group), True),
        (lambda group: share("any-text", resourceGroup="mine"), False),
        (lambda group: {"azureFile": {"secretName": "key", "shareName": "a"}}, True),
        (lambda group: {"nfs": {"server": "files", "path": "/"}}, False),
    ],
)
def test_aks_takes_what_is_in_the_node_resource_group(on, source, lost):
    scene = on("aks")
    scene.volume(**source(node_group(scene)))
    findings = scene.box.open_cluster().plan("delete", delete_volumes=True).findings
    assert [each.code for each in findings if each.blocking] == ["disks-deleted"] * lost


def test_a_retained_disk_needs_a_waiver_and_is_not_said_to_remain(on, codes):
    scene = on("aks")
    scene.volume(**disk_in(node_group(scene)))
    assert "delete_volumes" not in scene.refusal()[0].fix
    assert "volumes-remain" not in codes(scene.delete(allow={"disks-deleted:default"}))


def test_delete_volumes_consents_to_the_policy_delete_and_leaves_the_work_to_aks(on):
    scene = on("aks")
    scene.volume("Delete", **disk_in(node_group(scene)))
    assert "delete_volumes=True" in scene.refusal()[0].fix
    assert scene.delete(delete_volumes=True).changes == (
        f"{scene.box.cluster_id}: delete the cluster",
    )


def test_a_pods_own_disk_and_a_snapshot_go_with_the_group_too(on, told):
    scene = on("aks")
    group = node_group(scene)
    disk = {"name": "a", "azureDisk": {"diskName": "a", "diskURI": arm_id(group)}}
    scene.box.add_workload("old", pod_spec={"volumes": [disk]})
    for name, where in {"lost": group, "safe": "backups"}.items():
        spec = {"volumeSnapshotRef": {"namespace": "default", "name": name}}
        status = {"snapshotHandle": arm_id(where, "snapshots")}
        scene.create("VolumeSnapshotContent", name, spec=spec, status=status)

    blocked = [each.objects[0] for each in scene.refusal()]
    assert blocked == ["deployment/default/old", "volumesnapshotcontent/lost"]
    assert "/backups/" in told(scene.delete(allow={"disks-deleted"}), "volumes-remain")


DISK, SNAPSHOT = "Microsoft.Compute/disks/a", "Microsoft.Compute/snapshots/a"
ACCOUNT = "Microsoft.Storage/storageAccounts/f1"
SHARE = f"{ACCOUNT}/fileServices/default/shares/pvc-1"
OS_DISK = {"properties": {"osType": "Linux"}}
BY_DRIVER = {"tags": {"k8s-azure-created-by": "azure"}}
DRIVERS_ACCOUNT = BY_DRIVER | {"properties": {"primaryEndpoints": {"file": "https://f1.invalid/"}}}
NO_DATA = {"Microsoft.Compute/disks/os": OS_DISK, ACCOUNT: DRIVERS_ACCOUNT}


def id_of(end):
    return f"{NODE_GROUP_ID}/providers/{end}"


def deny(scene, path_end):
    denial = Injection("denied", math.inf, lambda each: each.request.path.endswith(path_end))
    inside(scene.box).gateway.injections.append(denial)


@pytest.fixture(params=["drain=False", "stopped", "failed", "silent"])
def blind(on, request):
    """An AKS cluster whose Kubernetes is out of sight, and the options that delete it so."""
    scene, why = on("aks"), request.param
    inside(scene.box).emulator.stores |= NO_DATA
    if why == "stopped":
        inside(scene.box).emulator.cluster.power = "Stopped"
    elif why == "failed":
        scene.box.break_cluster()
    elif why == "silent":
        scene.box.stop_api_server()
    allow = {"orphaned-load-balancers"} if why in ("silent", "failed") else set()
    return scene, {"drain": why != "drain=False", "allow": allow}


def test_unseen_a_group_without_data_needs_no_consent(blind, codes):
    scene, options = blind
    assert "disks-deleted" not in codes(scene.delete(**options))
    assert not scene.box.open_cluster().exists()


def test_unseen_what_azure_lists_blocks_by_name(blind):
    scene, options = blind
    inside(scene.box).emulator.stores |= {DISK: {}, SNAPSHOT: OS_DISK, SHARE: {}}
    (blocker,) = scene.refusal(**options)
    assert blocker.objects == (id_of(DISK), id_of(SNAPSHOT), id_of(SHARE))
    assert "disks/a, snapshots/a" in blocker.message
    options["allow"].add("disks-deleted")
    assert scene.delete(**options).done


def test_unseen_a_denied_listing_blocks(blind):
    scene, options = blind
    deny(scene, "/disks")
    (blocker,) = scene.refusal(**options)
    assert (blocker.code, "Compute/disks/read" in blocker.message) == ("disks-deleted", True)


@pytest.mark.parametrize(
    ("end", "fields"),
    [(DISK, {}), (DISK, OS_DISK | BY_DRIVER), (SNAPSHOT, {}), (SHARE, {}), (f"{ACCOUNT}x", {})],
)
def test_what_no_volume_names_any_more_blocks_too(on, end, fields):
    scene = on("aks")
    inside(scene.box).emulator.stores |= NO_DATA | {end: fields}
    (blocker,) = scene.refusal(delete_volumes=True)
    assert (blocker.code, blocker.objects) == ("disks-deleted", (id_of(end),))
    assert scene.delete(allow={"disks-deleted"}).done


@pytest.mark.parametrize(
    ("end", "source"),
    [
        (DISK, {"csi": {"driver": "disk.csi.azure.com", "volumeHandle": id_of(DISK).lower()}}),
        (DISK, {"azureDisk": {"diskName": "a", "diskURI": id_of(DISK)}}),
        (SHARE, share("#f1#pvc-1###default")),
        (SHARE, share("any-text", shareName="pvc-1")),
        (SHARE, {"azureFile": {"secretName": "key", "shareName": "pvc-1"}}),
    ],
)
def test_what_a_volume_names_is_judged_as_that_volume(on, end, source):
    scene = on("aks")
    inside(scene.box).emulator.stores |= NO_DATA | {end: {}}
    scene.volume("Delete", **source)
    assert not scene.box.open_cluster().plan("delete", delete_volumes=True).blocked


def test_an_account_whose_shares_are_hidden_counts_whole(on):
    scene = on("aks")
    inside(scene.box).emulator.stores |= NO_DATA
    deny(scene, "/shares")
    assert [each.objects for each in scene.refusal()] == [(id_of(ACCOUNT),)]


def test_with_kubernetes_a_denied_listing_only_warns(on, told):
    scene = on("aks")
    deny(scene, "/storageAccounts")
    assert "storageAccounts/read" in told(scene.delete(), "missing-right")


def test_elsewhere_drain_false_is_consent_as_it_is_for_a_pool(on, told):
    assert "data on its nodes" in told(on("gke").delete(drain=False), "orphaned-load-balancers")


def test_a_waiver_for_balancers_that_cannot_be_listed_does_not_cover_data(on):
    scene = on("gke")
    scene.volume(**local_to(scene.node))
    resources = ["nodes", "pods", "persistentvolumes"]
    cluster = scene.as_user([{"apiGroups": [""], "resources": resources, "verbs": ["list"]}])
    blockers = scene.refusal(cluster, allow={"orphaned-load-balancers"})
    assert [each.code for each in blockers] == ["local-data"]


def test_a_volume_of_a_pool_that_is_stopped_as_a_whole(on):
    scene = on("aks")
    scene.box.add_pool("cold", stopped=True)
    scene.volume(**local_to("aks-cold-1-vmss000000"))
    assert [each.code for each in scene.refusal()] == ["local-data"]


def test_a_volume_that_is_replicated_over_the_nodes(on):
    scene = on("gke")
    scene.volume(csi={"driver": "driver.longhorn.io", "volumeHandle": "pvc-1"})
    assert [each.code for each in scene.refusal()] == ["local-data"]


def test_pods_that_cannot_be_listed_may_keep_data(on):
    scene = on("gke")
    resources = ["nodes", "persistentvolumes", "services", "ingresses"]
    rules = [{"apiGroups": ["", "networking.k8s.io"], "resources": resources, "verbs": ["list"]}]
    assert [each.code for each in scene.refusal(scene.as_user(rules))] == ["local-data"]


@pytest.mark.parametrize("cloud", ["eks", "gke", "aks", "ack"])
def test_a_failed_cluster_that_has_machines_is_not_deleted_unseen(on, cloud):
    scene = on(cloud)
    scene.box.break_cluster()
    assert [each.code for each in scene.refusal()] == ["orphaned-load-balancers"]


def test_data_that_stops_a_later_step_brings_the_load_balancers_back(on):
    scene = on("gke")
    scene.box.add_load_balancer("web")
    scene.box.advance(60)
    assert not scene.delete(wait=False).done
    scene.box.advance(120)
    scene.volume(**local_to(scene.node))
    assert scene.box.load_balancers() == set()
    with pytest.raises(BlockedError, match="local-data"):
        scene.delete()
    scene.box.advance(120)
    assert scene.box.load_balancers() == {"default/web"}
