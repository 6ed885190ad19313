import subprocess
import sys
import threading

import pulumi
import pytest
from pulumi.runtime.rpc import wrap_rpc_secret

from nodepools import Autoscaling, DrainPolicy, InvalidInputError, OperationFailedError
from nodepools.pulumi import drain_before_delete
from tests.inside import inside

BOUNDS = Autoscaling(1, 5)


def segments(pool):
    return pool.id.partition("://")[2].split("/")


def aws(pool):
    return (
        "aws:eks/nodeGroup:NodeGroup",
        ":".join(segments(pool)[2:]),
        {"arn": pool.describe().raw["nodegroupArn"]},
    )


def gcp(pool, **outputs):
    project, location, cluster, name = segments(pool)
    return (
        "gcp:container/nodePool:NodePool",
        f"projects/{project}/locations/{location}/clusters/{cluster}/nodePools/{name}",
        {"project": project, "location": location, "cluster": cluster, "name": name} | outputs,
    )


def gcp_by_cluster_id(pool):
    return gcp(pool, cluster=gcp(pool)[1].partition("/nodePools/")[0])


def gcp_with_secrets(pool):
    return gcp(pool, **{name: wrap_rpc_secret(value) for name, value in gcp(pool)[2].items()})


def arm_id(pool):
    subscription, group, cluster, name = segments(pool)
    return (
        f"/subscriptions/{subscription}/resourceGroups/{group}/providers"
        f"/Microsoft.ContainerService/managedClusters/{cluster}/agentPools/{name}"
    )


def azure(pool):
    type = "azure:containerservice/kubernetesClusterNodePool:KubernetesClusterNodePool"
    return type, arm_id(pool), {"name": pool.name}


def azure_native(pool):
    id = arm_id(pool).replace("resourceGroups", "resourcegroups")
    return "azure-native:containerservice:AgentPool", id, {"name": pool.name}


def azure_native_versioned(pool):
    return "azure-native:containerservice/v20240402preview:AgentPool", *azure_native(pool)[1:]


def alicloud(pool):
    _, cluster, id = segments(pool)
    return "alicloud:cs/nodePool:NodePool", f"{cluster}:{id}", {"clusterId": cluster}


@pytest.fixture
def scene(nodepools_sandbox):
    def build(cloud="gke", *, autoscaling=None, spare=True, **budget):
        box = nodepools_sandbox(cloud)
        blue = box.add_pool("blue", size=1, autoscaling=autoscaling)
        box.add_workload("web", replicas=2, **(budget or {"max_unavailable": 1}))
        if spare:
            box.add_pool("green", size=1)
        return box, blue

    return build


def untouched(box):
    return not box.writes() and not box.cordoned()


def reported_drained(engine, pool):
    return any(line.message.startswith(f"Drained {pool.id}:") for line in engine.log)


def pods_on(pool):
    return [move.pod for move in pool.plan("drain").moves]


def test_pools_share_one_named_hook_that_previews_do_not_run(engine):
    def program():
        options = pulumi.ResourceOptions(hooks=drain_before_delete("drain-workers"))
        for name in ("blue", "green"):
            pulumi.CustomResource("aws:eks/nodeGroup:NodeGroup", name, {}, options)

    engine.run(program)

    (hook,) = engine.hooks.values()
    assert (hook.name, hook.on_dry_run, hook.ignore_errors) == ("drain-workers", False, False)
    for name in ("blue", "green"):
        assert engine.bindings[name].before_delete == ["drain-workers"]


@pytest.mark.parametrize(
    ("cloud", "state"),
    [("eks", aws), ("gke", gcp), ("aks", azure), ("ack", alicloud)],
)
def test_it_stops_growth_and_drains_within_the_budget(scene, hooked, cloud, state):
    box, blue = scene(cloud, autoscaling=BOUNDS)
    engine = hooked({"alicloud:region": segments(blue)[0]})
    assert len(pods_on(blue)) == 2

    assert engine.delete(*state(blue)) == ""

    assert pods_on(blue) == []
    assert box.cordoned() == box.machines("blue")
    assert box.fewest_ready("web") == 1
    after = blue.describe()
    assert after.parked.autoscaling == BOUNDS
    assert after.autoscaling is None or after.autoscaling.max == after.size
    assert any("evicted 2 pods" in line.message for line in engine.log if not line.ephemeral)


@pytest.mark.parametrize(
    ("cloud", "state"),
    [
        ("gke", gcp_by_cluster_id),
        ("gke", gcp_with_secrets),
        ("aks", azure_native),
        ("aks", azure_native_versioned),
    ],
)
def test_it_reads_every_form_of_state(nodepools_sandbox, hooked, cloud, state):
    blue = nodepools_sandbox(cloud).add_pool("blue", size=0)
    engine = hooked()
    assert engine.delete(*state(blue)) == ""
    assert reported_drained(engine, blue)


def test_an_alicloud_pool_needs_a_region(scene, hooked):
    box, blue = scene("ack")
    assert "region=" in hooked().delete(*alicloud(blue))
    assert untouched(box)


@pytest.mark.parametrize("source", ["argument", "ALICLOUD_REGION", "ALIBABA_CLOUD_REGION"])
def test_the_region_may_come_from_elsewhere(nodepools_sandbox, hooked, monkeypatch, source):
    blue = nodepools_sandbox("ack").add_pool("blue", size=0)
    if source == "argument":
        engine = hooked({"alicloud:region": "eu-west-1"}, region=segments(blue)[0])
    else:
        monkeypatch.setenv(source, segments(blue)[0])
        engine = hooked()
    assert engine.delete(*alicloud(blue)) == ""
    assert reported_drained(engine, blue)


def test_a_blocker_stops_the_delete_and_changes_nothing(scene, hooked):
    box, blue = scene(autoscaling=BOUNDS, max_unavailable=0)
    objection = hooked().delete(*gcp(blue))
    assert "Could not drain workers" in objection
    assert "[budget-never]" in objection
    assert untouched(box)


def test_consent_reaches_the_drain_even_from_a_generator(scene, hooked):
    box, blue = scene(max_unavailable=0)
    engine = hooked(allow=(code for code in ["budget-never:default/web"]))
    assert engine.delete(*gcp(blue)) == ""
    assert pods_on(blue) == []
    assert box.cordoned() == box.machines("blue")
    assert any("budget-never" in warning for warning in engine.warnings())


def test_the_last_pool_is_refused_with_the_way_through(scene, hooked):
    box, blue = scene(spare=False)
    objection = hooked().delete(*gcp(blue))
    assert "[no-capacity]" in objection
    assert "drain=False" in objection
    assert untouched(box)


def test_drain_false_lets_the_last_pool_go_and_says_so(scene, hooked):
    box, blue = scene(spare=False)
    engine = hooked(drain=False)
    assert engine.delete(*gcp(blue)) == ""
    assert untouched(box)
    assert "workers is not drained" in engine.warnings()[0]


def test_a_timeout_says_how_to_go_back(scene, hooked):
    _, blue = scene()
    objection = hooked(timeout=2, policy=DrainPolicy(gate=lambda pod: False)).delete(*gcp(blue))
    assert "Timed out after 2 s" in objection
    assert "restore()" in objection
    assert len(pods_on(blue)) == 2


@pytest.mark.parametrize("error", [TimeoutError(), OperationFailedError("")], ids=repr)
def test_an_error_without_text_still_stops_the_delete(scene, hooked, error):
    def gate(pod):
        raise error

    _, blue = scene()
    assert "Could not drain" in hooked(policy=DrainPolicy(gate=gate)).delete(*gcp(blue))


def test_a_pool_that_is_gone_needs_no_drain(scene, hooked):
    box, blue = scene()
    box.remove_pool("blue")
    assert hooked().delete(*gcp(blue)) == ""


def test_a_pool_that_is_being_deleted_needs_no_drain(scene, hooked):
    box, blue = scene(max_unavailable=0)
    engine = hooked()
    with inside(box).timeline.lock:
        inside(box).emulator.pace = 1
    blue.delete(drain=False, wait=False)
    assert engine.delete(*gcp(blue)) == ""
    assert "blue" in box.pools()


def test_a_cluster_that_cannot_be_found_stops_the_delete(scene, hooked):
    box, blue = scene()
    objection = hooked().delete(*gcp(blue, cluster="elsewhere"))
    assert "no cluster" in objection
    assert "pulumi refresh" in objection
    assert untouched(box)


def test_a_pool_recreated_behind_pulumis_back_stops_the_delete(scene, hooked):
    box, blue = scene("eks")
    state = aws(blue)
    box.remove_pool("blue")
    box.add_pool("blue", size=1)
    assert "pulumi refresh" in hooked().delete(*state)
    assert untouched(box)


@pytest.mark.parametrize("policy", ["ABANDON", "PREVENT"])
def test_a_pool_that_its_provider_keeps_is_left_alone(scene, hooked, policy):
    box, blue = scene()
    assert hooked().delete(*gcp(blue, deletionPolicy=policy)) == ""
    assert untouched(box)


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        (("eks:index:ManagedNodeGroup", "", {}), "is not a node pool"),
        (("aws:eks/nodeGroup:NodeGroup", "prod:blue", {}), "no output 'arn'"),
        (("alicloud:cs/nodePool:NodePool", "c" + "0" * 32, {}), "A pool's is"),
    ],
)
def test_a_resource_that_names_no_pool_stops_the_delete(hooked, state, cause):
    assert cause in hooked(region="cn-hangzhou").delete(*state)


def test_one_drain_holds_up_no_other_and_stops_when_cancelled(scene, hooked):
    box, blue = scene()
    spare = box.add_pool("spare", size=1)
    asked, answer, threads = threading.Event(), threading.Event(), []

    def gate(pod):
        threads.append(threading.current_thread())
        asked.set()
        answer.wait(30)
        return True

    engine = hooked(policy=DrainPolicy(gate=gate))
    held = engine.start_delete(*gcp(blue))
    assert asked.wait(30)
    held.cancel()
    assert engine.delete(*gcp(spare)) == ""
    assert threads[0].is_alive()

    answer.set()
    threads[0].join(30)
    assert not threads[0].is_alive()
    assert pods_on(blue)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"allow": "no-controller"}, "set of codes"),
        ({"allow": {"no-controler"}}, "Did you mean"),
        ({"timeout": "soon"}, "not a duration"),
        ({"timeout": 0}, "no time"),
        ({"drain": "false"}, "True or False"),
        ({"policy": {"surge": True}}, "DrainPolicy"),
        ({"context": "prod"}, "needs kubeconfig"),
        ({"name": " "}, "name for the hook"),
        ({"region": ["cn-hangzhou"]}, "plain string"),
    ],
)
def test_a_slip_fails_the_program_at_once(engine, options, cause):
    with pytest.raises(InvalidInputError, match=cause):
        engine.run(lambda: drain_before_delete(**options))
    assert not engine.hooks


def test_without_the_sdk_it_names_the_extra():
    code = "import sys; sys.modules['pulumi'] = None; import nodepools.pulumi"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "MissingExtraError" in run.stderr
    assert "nodepools[pulumi]" in run.stderr
