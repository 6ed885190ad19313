"""What `replace` carries over."""

import pytest

from nodepools import Autoscaling, PoolSpec, Taint
from tests.inside import emulated_pool, exchanges

GPU_TAINT = Taint("nvidia.com/gpu", "present")
DRIVER = {"gpuDriverInstallationConfig": {"gpuDriverVersion": "LATEST"}}
T4 = {"accelerators": [{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": "1", **DRIVER}]}
PROTECTIONS = {
    "bootDiskKmsKey": "projects/p/locations/l/keyRings/r/cryptoKeys/k",
    "shieldedInstanceConfig": {"enableSecureBoot": True},
    "workloadMetadataConfig": {"mode": "GKE_METADATA"},
    "serviceAccount": "nodes@example.com",
    "tags": ["locked-down"],
}


def cloned(box, blue, **fields):
    result = blue.replace(PoolSpec("green", **fields), old="keep")
    return box.open_pool("green").describe().raw, {each.code: each for each in result.findings}


@pytest.mark.parametrize(
    ("before", "disk", "after", "expected"),
    [
        ("e2-medium", "pd-balanced", "n4-standard-4", "hyperdisk-balanced"),
        ("n2-standard-4", "pd-ssd", "c4a-standard-4", "hyperdisk-balanced"),
        ("n2-standard-4", "pd-ssd", "c3-standard-4", "pd-ssd"),
        ("n1-standard-4", "pd-standard", "c3-standard-4", "pd-balanced"),
        ("n4-standard-4", "hyperdisk-balanced", "n2-standard-4", "pd-balanced"),
    ],
)
def test_the_boot_disk_suits_the_new_machine(box, before, disk, after, expected):
    boot = {"provisionedIops": "4000"} if disk.startswith("hyper") else {}
    config = PROTECTIONS | {"diskType": disk, "bootDisk": boot}
    blue = box.add_pool("blue", machine_type=before, config=config)
    raw, findings = cloned(box, blue, machine_type=after)
    assert ("not-inherited" in findings) == bool(boot)
    assert raw["config"]["diskType"] == expected
    assert PROTECTIONS.items() <= raw["config"].items()


def test_what_the_new_machine_cannot_have_is_left_out_and_named(box):
    bound = T4 | {
        "minCpuPlatform": "Intel Skylake",
        "ephemeralStorageLocalSsdConfig": {"localSsdCount": 2},
        "reservationAffinity": {"consumeReservationType": "SPECIFIC_RESERVATION", "values": ["r"]},
    }
    blue = box.add_pool("blue", machine_type="n1-standard-4", taints=[GPU_TAINT], config=bound)
    raw, findings = cloned(box, blue, machine_type="e2-standard-4")
    assert not raw["config"].keys() & {*bound, "taints"}
    assert "accelerators" in findings["not-inherited"].message


def test_gpus_follow_the_machine_type_and_keep_their_driver(box):
    blue = box.add_pool("blue", machine_type="n1-standard-4", config=T4)
    raw, _ = cloned(box, blue, machine_type="g2-standard-24")
    assert raw["config"]["accelerators"] == [
        {"acceleratorType": "nvidia-l4", "acceleratorCount": "2", **DRIVER}
    ]


@pytest.mark.parametrize("config", [T4, {}], ids=["gpus", "none"])
def test_a_gpu_taint_that_gke_would_not_add_again_is_copied(box, config):
    blue = box.add_pool("blue", machine_type="n1-standard-4", taints=[GPU_TAINT], config=config)
    cloned(box, blue)
    assert emulated_pool(box, "green").taints == [GPU_TAINT]


@pytest.mark.parametrize("config", [T4, T4 | {"sandboxConfig": {"type": "GVISOR"}}, {}])
def test_a_gpu_taint_that_a_spec_names_is_set(box, config):
    blue = box.add_pool("blue", machine_type="n1-standard-4", config=config)
    spec = PoolSpec("blue", taints=[GPU_TAINT])
    assert [each.field for each in blue.diff(spec)] == ["taints"]
    blue.cluster.ensure_pool(spec)
    assert GPU_TAINT in emulated_pool(box, "blue").taints
    assert not blue.diff(spec)
    assert bool(blue.diff(PoolSpec("blue", taints=[]))) == (not config)


def test_a_gpu_taint_that_gke_adds_is_no_difference(box):
    box.add_pool("system")
    spec = PoolSpec("blue", size=3, machine_type="n1-standard-4", taints=[], native={"config": T4})
    box.open_cluster().ensure_pool(spec)
    assert emulated_pool(box, "blue").taints == [GPU_TAINT]
    assert not box.open_pool("blue").diff(spec)


def test_the_version_is_the_clusters_unless_one_is_given(box):
    blue = box.add_pool("blue")
    emulated_pool(box, "blue").settings["version"] = "1.30.1-gke.1"
    pinned = PoolSpec("green", native={"version": "1.32.1-gke.1"})
    (upgrade,) = blue.plan("replace", pinned).findings
    assert "gets Kubernetes 1.32.1-gke.1," in upgrade.message
    raw, findings = cloned(box, blue)
    assert raw["version"] == blue.cluster.describe().version
    assert "1.30.1-gke.1" in findings["newer-version"].message


def test_a_pod_range_stays_with_its_subnet(box):
    raw, _ = cloned(box, box.add_pool("blue"), subnets=["other"])
    assert raw["networkConfig"]["podRange"] == "other-pods"


def test_a_coming_upgrade_is_not_echoed(box):
    blue = box.add_pool("blue")
    emulated_pool(box, "blue").settings["management"]["upgradeOptions"] = {"description": "Soon"}
    assert cloned(box, blue)[0]["management"] == {"autoUpgrade": True, "autoRepair": True}


def test_a_clone_is_not_gkes_to_delete(box):
    options = {"autoscaling": Autoscaling(0, 9), "per_zone": True, "autoprovisioned": True}
    raw, _ = cloned(box, box.add_pool("blue", **options))
    assert raw["autoscaling"] == {"enabled": True, "maxNodeCount": 3, "locationPolicy": "BALANCED"}


def test_settings_that_are_newer_than_the_sdk_are_kept(box):
    newer = {"futureLockdown": {"enabled": True}}
    config = newer | {
        "shieldedInstanceConfig": newer,
        "accelerators": [T4["accelerators"][0] | newer],
    }
    blue = box.add_pool("blue", machine_type="n1-standard-4", labels={"a": "b"}, config=config)
    cloned(box, blue, labels={})
    green = emulated_pool(box, "green")
    assert config.items() <= green.settings["config"].items()
    assert "a" not in green.labels
    exchanges(box).clear()  # Those messages are outside the model on purpose.


def test_a_tpu_slice_gets_its_maximum_for_each_zone(box):
    spec = PoolSpec(
        "slice",
        machine_type="ct5p-hightpu-4t",
        zones=["us-central1-a"],
        size=4,
        autoscaling=Autoscaling(0, 4),
        native={"placementPolicy": {"tpuTopology": "2x2x4"}},
    )
    box.open_cluster().ensure_pool(spec)
    assert box.open_pool("slice").describe().raw["autoscaling"]["maxNodeCount"] == 4
