import pytest

from nodepools import BlockedError, InvalidInputError, PoolSpec, Taint
from nodepools_aks.emulator.model import SUBNET_ID, VERSION
from tests.inside import emulated_pool, exchanges

PODS = SUBNET_ID.replace("Nodes", "Pods")


@pytest.mark.parametrize(
    "fields",
    [
        {"spot": False, "labels": {}, "taints": []},
        {"zones": ["eastus-2", "1", "3"]},
        {"native": {"podSubnetID": PODS.upper()}},
        {"native": {"podSubnetId": PODS, "osSku": "ubuntu", "enableFips": False}},
        {"native": {"upgrade_settings": {"max_surge": "10%"}}},
        {"native": {"properties": {"mode": "user", "maxPods": 110}}},
        {"native": {"scaleDownMode": "Delete", "spotMaxPrice": -1}},
        {"native": {"tags": {"OWNER": "Data"}}},
    ],
    ids=str,
)
def test_another_spelling_or_an_unechoed_default_is_no_difference(box, fields):
    blue = box.add_pool("blue", tags={"Owner": "Data"}, properties={"podSubnetID": PODS})
    assert blue.diff(PoolSpec("Blue", **fields)) == ()


def test_tag_values_keep_their_case(box):
    blue = box.add_pool("blue", tags={"Owner": "Data"})
    (difference,) = blue.diff(PoolSpec("blue", native={"tags": {"owner": "data"}}))
    assert (difference.field, difference.in_place) == ("native.tags.owner", True)


def test_native_fields_change_in_place_and_leave_the_rest(box):
    box.add_pool("blue", tags={"Owner": "Data", "Cost": "7"})
    nodes = box.machines("blue")
    tags, upgrades = {"owner": "Web", "Tier": "1"}, {"drainTimeoutInMinutes": 5}
    native = {"tags": tags, "mode": "system", "upgradeSettings": upgrades}
    box.open_cluster().ensure_pool(PoolSpec("blue", native=native))
    truth = emulated_pool(box, "blue")
    assert truth.tags == {"Owner": "Web", "Cost": "7", "Tier": "1"}
    assert truth.settings["upgradeSettings"] == {"maxSurge": "10%", **upgrades}
    assert (truth.is_system, box.machines("blue"), len(box.writes())) == (True, nodes, 1)


@pytest.mark.parametrize("native", [{"orchestratorVersion": "1.34"}, {"maxPods": 30}], ids=str)
def test_what_would_reimage_nodes_is_refused(box, native):
    box.add_pool("blue")
    with pytest.raises(BlockedError, match="needs-replacement"):
        box.open_cluster().ensure_pool(PoolSpec("blue", native=native))
    assert box.writes() == []


@pytest.mark.parametrize("quirk", [None, "keeps-omitted"])
def test_the_last_label_and_taint_can_be_removed(box, quirk):
    box.add_pool("blue", labels={"a": "b"}, taints=[Taint("gpu")])
    box.open_cluster().ensure_pool(PoolSpec("blue", labels={}, taints=[]))
    assert (emulated_pool(box, "blue").labels, emulated_pool(box, "blue").taints) == ({}, [])


def test_the_label_and_taint_of_a_spot_pool_are_kept_and_not_compared(box):
    spec = PoolSpec("blue", size=1, spot=True, labels={"a": "b"}, taints=["gpu:NoSchedule"])
    box.open_cluster().ensure_pool(spec)
    assert box.open_pool("blue").diff(spec) == ()
    box.open_cluster().ensure_pool(PoolSpec("blue", labels={}, taints=[]))
    sent = [each for each in exchanges(box) if each.write][-1].request.json()["properties"]
    assert sent["nodeLabels"] == {"kubernetes.azure.com/scalesetpriority": "spot"}
    assert sent["nodeTaints"] == ["kubernetes.azure.com/scalesetpriority=spot:NoSchedule"]


@pytest.mark.parametrize("spot", [False, True])
def test_a_clone_keeps_the_settings_that_suit_it(box, spot):
    old = box.add_pool("old", size=1, spot=not spot, tags={"a": "b"}, properties={"maxPods": 50})
    old.replace(PoolSpec("new", spot=spot), old="keep")
    new = emulated_pool(box, "new")
    assert (new.settings["maxPods"], new.tags["a"], bool(new.taints)) == (50, "b", spot)
    assert ("scaleSetEvictionPolicy" in new.settings) == spot


SECURITY = {
    "enableEncryptionAtHost": True,
    "enableFIPS": True,
    "hostGroupID": "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/hostGroups/h",
    "networkProfile": {"applicationSecurityGroups": ["web"]},
    "securityProfile": {"enableSecureBoot": True, "enableVTPM": True, "sshAccess": "Disabled"},
}
A100 = "Standard_NC24ads_A100_v4"


@pytest.mark.parametrize(
    ("properties", "unsuited", "suited"),
    [
        ({"gpuProfile": {"driver": "Install"}}, {"machine_type": "Standard_D4s_v5"}, {}),
        (
            {"gpuInstanceProfile": "MIG3g"},
            {"machine_type": "Standard_NC4as_T4_v3"},
            {"machine_type": "Standard_NC40ads_H100_v5"},
        ),
        (
            {"kubeletDiskType": "Temporary"},
            {"machine_type": "Standard_D4s_v5"},
            {"machine_type": "Standard_D4ds_v5"},
        ),
        ({"capacityReservationGroupID": "crg"}, {"machine_type": "Standard_D4s_v5"}, {}),
        ({"proximityPlacementGroupID": "ppg"}, {"zones": ["2"]}, {"zones": ["3", "2", "1"]}),
        ({"scaleDownMode": "Deallocate"}, {"spot": True}, {"spot": False}),
        ({"osSKU": "AzureLinux"}, {"native": {"osType": "Windows"}}, {}),
    ],
    ids=lambda each: next(iter(each), "same"),
)
def test_a_clone_drops_what_does_not_suit_it_and_no_security(box, properties, unsuited, suited):
    old = box.add_pool("old", size=0, machine_type=A100, properties=properties | SECURITY)
    for name, fields in {"other": unsuited, "same": suited}.items():
        old.replace(PoolSpec(name, **fields), old="keep")
        settings = emulated_pool(box, name).settings
        assert (properties.items() <= settings.items()) == (name == "same")
        assert SECURITY.items() <= settings.items()


@pytest.mark.parametrize(
    ("properties", "native", "version"),
    [
        ({}, {}, VERSION),
        ({}, {"orchestratorVersion": "1.32"}, "1.32"),
        ({"osType": "Windows", "osSKU": "Windows2019"}, {}, "1.31"),
    ],
)
def test_a_clone_follows_the_control_plane(box, properties, native, version):
    snapshot = {"orchestratorVersion": "1.31", "creationData": {"sourceResourceId": "snapshot"}}
    old = box.add_pool("old", size=0, properties=snapshot | properties)
    old.replace(PoolSpec("new", native=native))
    settings = emulated_pool(box, "new").settings
    assert (settings["orchestratorVersion"], "creationData" in settings) == (version, False)


def test_a_pool_on_a_withdrawn_version_can_be_replaced(box):
    old = box.add_pool("old", size=1)
    emulated_pool(box, "old").settings["orchestratorVersion"] = "1.27.7"
    assert old.replace(PoolSpec("new"), old="delete").done


def test_a_clone_on_another_machine_type_lets_aks_choose_its_disk(box):
    old = box.add_pool("old", size=1, properties={"osDiskType": "Ephemeral"})
    old.replace(PoolSpec("new", machine_type="Standard_B2s"), old="keep")
    new = emulated_pool(box, "new")
    assert (new.machine_type, new.settings["osDiskType"]) == ("Standard_B2s", "Managed")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"subnets": ["nodes"]}, "ARM id"),
        ({"subnets": [SUBNET_ID, PODS]}, "one subnet"),
        ({"native": {"count": 3}}, "PoolSpec.size"),
        ({"native": {"vnet_subnet_id": SUBNET_ID}}, "PoolSpec.subnets"),
        ({"native": {"nodeImageVersion": "x"}}, "for AKS to set"),
        ({"native": {"localDNSProfile": {"state": "Enabled"}}}, "for AKS to set"),
        ({"native": {"upgradeSettings": {"surge": 1}}}, "no property native.upgradeSettings.surge"),
        ({"native": {"tags": ["a"]}}, "takes a dict"),
        ({"native": {"tags": {"cost": 7}}}, "strings"),
        ({"native": {"tags": {"NodePools-record": "x"}}}, "are ours"),
        ({"native": {"osType": "windows"}}, "at most 6"),
        ({"native": {"type": "VirtualMachines"}}, "VirtualMachineScaleSets"),
        ({"native": {"mode": "System"}, "size": 0}, "needs a machine"),
    ],
)
def test_a_spec_that_aks_cannot_take_is_refused_unsent(box, fields, cause):
    with pytest.raises(InvalidInputError, match=cause):
        box.open_cluster().ensure_pool(PoolSpec("windows", **fields))
    assert box.writes() == []
