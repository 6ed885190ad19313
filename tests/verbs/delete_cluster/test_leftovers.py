"""What Kubernetes made in the cloud is removed first, or named."""

import json

import pytest

from nodepools import State
from tests.inside import inside

ALB = "ingress.k8s.aws/resources"
BINDING = "elbv2.k8s.aws/resources"
MACHINE = "karpenter.sh/termination"
GROUP = "networking.gke.io/neg-finalizer"
INSTANCE = "aws:///eu-west-1a/i-07"


def run_controller(scene, name, **options):
    labels = {"app.kubernetes.io/name": name}
    scene.box.add_workload("operator", namespace="kube-system", labels=labels, **options)


def add_karpenter(scene, group="karpenter.k8s.aws", labels=()):
    """A NodePool with one machine, which runs an app that may never be evicted."""
    reference = {"nodeClassRef": {"group": group}, "requirements": []}
    held = {"finalizers": [MACHINE], "labels": {"karpenter.sh/nodepool": "spot", **dict(labels)}}
    scene.create("NodePool", "spot", spec={"template": {"spec": reference}})
    scene.create("NodeClaim", "spot-1", held, spec=reference, status={"providerID": INSTANCE})
    room = {"cpu": "4", "memory": "8Gi", "pods": "9"}
    status = {"allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    scene.create("Node", "spot-1", held, spec={"providerID": INSTANCE}, status=status)
    scene.box.add_workload("db", min_available=1, node_selector={"karpenter.sh/nodepool": "spot"})


@pytest.fixture
def eks(on):
    return on("eks")


@pytest.mark.parametrize("state", ["parked", "partly parked", "uninstalled"])
def test_an_ingress_that_nothing_would_free_is_refused_at_once(eks, state, told):
    eks.create("Ingress", "shop", {"finalizers": [ALB]}, spec={})
    eks.box.add_load_balancer("web")
    if state != "uninstalled":
        run_controller(
            eks, "aws-load-balancer-controller", node_selector={"kubernetes.io/hostname": eks.node}
        )
        eks.blue.scale_to_zero()
    if state == "partly parked":
        eks.box.add_pool("green", size=1)

    (blocker,) = eks.refusal()
    assert (blocker.code, blocker.objects) == ("orphaned-load-balancers", ("ingress/default/shop",))

    result = eks.delete(allow={"orphaned-load-balancers"})
    assert "ingress/default/shop" in told(result, "orphaned-load-balancers")
    assert eks.box.load_balancers() == {"default/shop"}


def test_a_running_controller_frees_it(eks):
    eks.create("Ingress", "shop", {"finalizers": [ALB]}, spec={})
    run_controller(eks, "aws-load-balancer-controller")
    cleaned = eks.controller("Ingress", ALB)
    assert (eks.delete().done, cleaned) == (True, ["shop"])


def test_a_parked_cluster_goes_if_its_cloud_runs_the_controllers(on):
    scene = on("gke")
    scene.create("Ingress", "shop", {"finalizers": ["networking.gke.io/ingress-finalizer-V2"]})
    scene.controller("Ingress", "networking.gke.io/ingress-finalizer-V2")
    scene.box.add_load_balancer("web")
    scene.blue.scale_to_zero()
    assert (scene.delete().done, scene.box.load_balancers()) == (True, set())


def test_volumes_whose_driver_is_parked_are_refused_at_once(eks):
    eks.volume("Delete", csi={"driver": "ebs.csi.aws.com", "volumeHandle": "vol-1"})
    eks.blue.scale_to_zero()
    assert [each.code for each in eks.refusal(delete_volumes=True)] == ["volumes-remain"]
    assert eks.delete().done


def test_karpenters_machines_go_first_whatever_their_budgets(eks, codes):
    def is_empty(node):
        eks.api("PATCH", "/api/v1/nodes/spot-1", {"spec": {"unschedulable": True}})
        return not inside(eks.box).kubernetes.pods_on("spot-1")

    run_controller(eks, "karpenter")
    add_karpenter(eks)
    eks.create("EC2NodeClass", "default", spec={})
    ended = eks.controller("Node", MACHINE, is_empty)
    eks.controller("NodeClaim", MACHINE, lambda _: ended)

    result = eks.delete()

    kinds = [change.partition("/")[0] for change in result.changes]
    assert [*dict.fromkeys(kinds)] == [
        "nodepool",
        "nodeclaim",
        "node",
        "pod",
        "ec2nodeclass",
        "eks:",
    ]
    assert (ended, "still-billed" in codes(result)) == (["spot-1"], False)


def test_a_role_that_cannot_remove_them_is_told_their_ids(eks, told):
    run_controller(eks, "karpenter")
    add_karpenter(eks)
    assert INSTANCE in told(eks.as_user().delete(), "still-billed")


@pytest.mark.parametrize("on_its_own", [False, True])
def test_without_a_karpenter_to_end_them_they_block(eks, on_its_own):
    add_karpenter(eks)
    if on_its_own:
        run_controller(eks, "karpenter", node_selector={"karpenter.sh/nodepool": "spot"})
    assert INSTANCE in eks.refusal()[0].message
    changes = eks.delete(allow={"orphaned-load-balancers"}).changes
    assert all(change.startswith(eks.box.cluster_id) for change in changes)


def test_a_node_that_karpenter_has_let_go_of_is_named(eks, told):
    labels = {"labels": {"karpenter.sh/nodepool": "spot"}}
    eks.create("Node", "spot-1", labels, spec={"providerID": INSTANCE})
    assert INSTANCE in told(eks.delete(), "still-billed")


def test_auto_modes_machines_are_left_to_eks(eks):
    add_karpenter(eks, "eks.amazonaws.com", {"eks.amazonaws.com/compute-type": "auto"})
    plan = eks.box.open_cluster().plan("delete")
    assert (plan.blocked, [step for step in plan.steps if "spot" in step]) == (False, [])


def test_target_group_bindings_and_alb_configs_go_after_the_balancers(eks):
    run_controller(eks, "aws-load-balancer-controller")
    eks.create("TargetGroupBinding", "web", {"finalizers": [BINDING]}, spec={})
    eks.create("AlbConfig", "edge", spec={})
    eks.box.add_load_balancer("web")
    cleaned = eks.controller("TargetGroupBinding", BINDING)
    kinds = [change.partition("/")[0] for change in eks.delete().changes]
    assert (kinds[:3], cleaned) == (["service", "targetgroupbinding", "albconfig"], ["web"])


@pytest.fixture
def endpoint_groups(on):
    scene = on("gke")
    annotations = {
        "cloud.google.com/neg": json.dumps({"exposed_ports": {"80": {}}}),
        "cloud.google.com/neg-status": json.dumps({"network_endpoint_groups": {"80": "free"}}),
    }
    scene.create("Service", "web", {"annotations": annotations}, spec={})
    scene.create("Service", "plain", {"annotations": {"cloud.google.com/neg": '{"ingress":true}'}})
    for name in ("free", "used"):
        scene.create("ServiceNetworkEndpointGroup", name, {"finalizers": [GROUP]})
    return scene


def test_endpoint_groups_go_and_one_in_use_is_named(endpoint_groups, told):
    scene = endpoint_groups
    cleaned = scene.controller(
        "ServiceNetworkEndpointGroup", GROUP, lambda obj: obj["metadata"]["name"] == "free"
    )
    result = scene.delete(timeout=900)
    services = [change for change in result.changes if change.startswith("service/")]
    assert (services, cleaned) == (["service/default/web: delete it"], ["free"])
    assert "default/used" in told(result, "still-billed")


def test_endpoint_groups_that_cannot_be_followed_are_named(endpoint_groups, told):
    assert "service/default/web" in told(endpoint_groups.as_user().delete(), "still-billed")


def test_an_operator_of_cloud_resources_is_named(eks, told):
    eks.create("Bucket", "photos", spec={})
    assert "AWS Controllers for Kubernetes" in told(eks.delete(), "still-billed")


@pytest.mark.parametrize("box", ["gke", "aks", "ack"], indirect=True)  # EKS's has no endpoint.
def test_a_failed_cluster_that_answers_is_swept(scene, codes):
    scene.box.add_load_balancer("web")
    with inside(scene.box).timeline.lock:
        inside(scene.box).emulator.break_cluster()
    assert scene.box.open_cluster().describe().state is State.FAILED
    assert "orphaned-load-balancers" not in codes(scene.delete())
    assert scene.box.load_balancers() == set()
