"""Which resources are stored with the hook, and that nothing else about them changes."""

import asyncio
import subprocess
import sys

import pulumi
import pytest
from pulumi import ResourceOptions
from pulumi.runtime.sync_await import _sync_await

from nodepools import InvalidInputError
from nodepools.pulumi import drain_all_before_delete, drain_before_delete

AWS = "aws:eks/nodeGroup:NodeGroup"
OURS = ["nodepools-drain"]
POOLS = [
    AWS,
    "aws-native:eks:Nodegroup",
    "gcp:container/nodePool:NodePool",
    "google-native:container/v1:NodePool",
    "google-native:container/v1beta1:NodePool",
    "azure-native:containerservice:AgentPool",
    "azure-native:containerservice/v20240402preview:AgentPool",
    "azure:containerservice/kubernetesClusterNodePool:KubernetesClusterNodePool",
    "alicloud:cs/nodePool:NodePool",
]
LOOKALIKES = [
    "aws:eks/cluster:Cluster",
    "gcp:container/awsNodePool:AwsNodePool",
    "gcp:compute/nodeGroup:NodeGroup",
    "azure-native:containerregistry:AgentPool",
    "kubernetes:karpenter.sh/v1:NodePool",
]


@pytest.fixture(params=["this SDK", "a changed SDK"])
def any_sdk(request):
    if request.param == "a changed SDK":
        request.getfixturevalue("changed_sdk")


def pool(name, inputs=None, **options):
    return pulumi.CustomResource(AWS, name, inputs, ResourceOptions(**options))


def managed_node_group(name, **options):
    kind = "eks:index:ManagedNodeGroup"
    return pulumi.ComponentResource(kind, name, {}, ResourceOptions(**options), remote=True)


def guarded(engine):
    return {name: stored.hooks for name, stored in engine.state.items() if stored.hooks}


def test_one_line_guards_every_kind_of_pool_and_nothing_else(engine, any_sdk):
    def program():
        drain_all_before_delete()
        for kind in POOLS + LOOKALIKES:
            pulumi.CustomResource(kind, kind)

    assert guarded(engine.run(program)) == dict.fromkeys(POOLS, OURS)
    assert list(engine.hooks) == OURS


def test_it_reaches_into_components(engine, any_sdk):
    def program():
        drain_all_before_delete()
        pool("local", parent=pulumi.ComponentResource("shop:index:Cluster", "cluster"))
        managed_node_group("remote")

    assert guarded(engine.run(program)) == {"local": OURS, "remote-group": OURS}


@pytest.mark.parametrize("call", [drain_all_before_delete, drain_before_delete])
def test_a_retained_pool_is_stored_without_the_hook(engine, any_sdk, call):
    def program():
        hooks = call()
        retain = ResourceOptions(retain_on_delete=True)
        parent = pulumi.ComponentResource("shop:index:Cluster", "cluster", {}, retain)
        pool("own", hooks=hooks, retain_on_delete=True)
        pool("inherited", hooks=hooks, parent=parent)
        pool("overruled", hooks=hooks, parent=parent, retain_on_delete=False)
        pool("protected", hooks=hooks, protect=True)
        managed_node_group("remote", retain_on_delete=True)

    assert guarded(engine.run(program)) == {"overruled": OURS, "protected": OURS}
    assert engine.state["inherited"].options.retain_on_delete
    assert not engine.state["overruled"].options.retain_on_delete


def test_a_hook_by_hand_spreads_to_no_other_pool(engine):
    def program():
        pool("chosen", hooks=drain_before_delete())
        pool("other")

    assert guarded(engine.run(program)) == {"chosen": OURS}


def test_a_pools_other_hooks_stay_in_order(engine, any_sdk):
    def program():
        drain_all_before_delete()
        first, last = (pulumi.ResourceHook(name, print) for name in ("first", "last"))
        hooks = pulumi.ResourceHookBinding(
            before_delete=[first, last],
            after_create=[last],
            on_error=[pulumi.ErrorHook("retry", bool)],
        )
        pool("going", hooks=hooks)
        both = pulumi.ResourceHookBinding.merge(drain_before_delete(), hooks)
        pool("staying", hooks=both, retain_on_delete=True)

    engine.run(program)

    assert guarded(engine) == {"going": ["first", "last", *OURS], "staying": ["first", "last"]}
    for name in ("going", "staying"):
        hooks = engine.state[name].options.hooks
        assert (hooks.after_create, hooks.on_error) == (["last"], ["retry"])


@pytest.mark.parametrize("line_first", [True, False])
def test_a_pool_with_a_hook_by_hand_gets_no_second(engine, any_sdk, line_first):
    def program():
        if line_first:
            drain_all_before_delete(timeout=600)
        pool("same", hooks=drain_before_delete(timeout="10m"))
        pool("batch", hooks=drain_before_delete("drain-batch", allow={"local-data"}))
        if not line_first:
            drain_all_before_delete(timeout=600)
        pool("plain")

    engine.run(program)

    assert guarded(engine) == {"same": OURS, "batch": ["drain-batch"], "plain": OURS}
    assert engine.warnings() == []


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (drain_all_before_delete, drain_before_delete, "another name"),
        (drain_before_delete, drain_all_before_delete, "another name"),
        (drain_all_before_delete, drain_all_before_delete, "called already"),
    ],
)
def test_one_name_cannot_have_two_sets_of_options(engine, first, second, cause):
    with pytest.raises(InvalidInputError, match=cause):
        engine.run(lambda: (first(), second(allow={"local-data"})))


def stored_with_and_without_the_line(engines, **more):
    def program(guard):
        guard()
        cluster = pulumi.CustomResource("aws:eks/cluster:Cluster", "cluster")
        pool(
            "workers",
            {"labels": {"a": "b"}, "size": 3, "token": pulumi.Output.secret("x"), "taints": []},
            additional_secret_outputs=["arn"],
            aliases=[pulumi.Alias(name="old")],
            custom_timeouts=pulumi.CustomTimeouts(delete="2h"),
            deleted_with=cluster,
            depends_on=[cluster],
            ignore_changes=["size"],
            import_="prod:workers",
            protect=True,
            provider=pulumi.ProviderResource("aws", "europe"),
            replace_on_changes=["labels"],
            version="7.0.0",
            **{name: value(cluster) for name, value in more.items()},
        )

    guarded = engines().run(lambda: program(drain_all_before_delete)).state["workers"]
    plain = engines().run(lambda: program(lambda: None)).state["workers"]
    plain.options.hooks.before_delete.extend(OURS)
    return guarded, plain


def test_inputs_and_options_come_through_unharmed(engines):
    guarded, plain = stored_with_and_without_the_line(
        engines,
        delete_before_replace=lambda cluster: False,
        hide_diffs=lambda cluster: ["labels"],
        replace_with=lambda cluster: [cluster],
        replacement_trigger=lambda cluster: {"image": "v2"},
    )
    assert plain.options.hide_diff
    assert plain.options.replace_with
    assert guarded == plain


def test_the_usual_ones_do_on_a_changed_sdk_too(engines, changed_sdk):
    guarded, plain = stored_with_and_without_the_line(engines)
    assert guarded == plain


def test_pools_above_the_line_are_guarded(engine):
    def program():
        pool("early")
        managed_node_group("remote")
        drain_all_before_delete()

    assert guarded(engine.run(program)) == {"early": OURS, "remote-group": OURS}
    assert engine.warnings() == []


def test_those_that_the_engine_has_already_are_named(engines):
    earlier_run = []
    engines().run(lambda: earlier_run.append(pool("of-another-stack")))

    def program():
        # A call such as `aws.get_region()` runs the loop in this way.
        early = [pool("early"), managed_node_group("remote")]
        early.append(pool("by-hand", hooks=drain_before_delete("drain-batch")))
        _sync_await(asyncio.gather(*(each.urn.future() for each in early)))
        drain_all_before_delete()

    engine = engines().run(program)

    assert sorted(each.split()[0] for each in engine.warnings()) == ["early", "remote"]
    assert "top of the program" in engine.warnings()[0]


def test_the_hook_waits_for_no_earlier_resource(engine):
    def program():
        later = asyncio.Future()
        pool("early", {"size": later})
        _sync_await(asyncio.sleep(0.1))
        drain_before_delete()
        later.set_result(1)

    assert "early" in engine.run(program).state


def test_without_the_private_way_in_it_takes_the_public_one(engine, monkeypatch):
    monkeypatch.setitem(sys.modules, "pulumi.runtime.sync_await", None)

    def program():
        pool("early")
        _sync_await(asyncio.sleep(0))
        drain_all_before_delete()
        pool("late")

    assert guarded(engine.run(program)) == {"late": OURS}
    assert [each.split()[0] for each in engine.warnings()] == ["early"]


def test_a_pool_that_is_only_read_gets_no_hook(engine):
    def program():
        drain_all_before_delete()
        pool("theirs", id="prod:theirs")

    assert guarded(engine.run(program)) == {}
    assert engine.warnings() == []


def test_a_programs_own_unit_tests_still_run_on_mocks(engine):
    code = """
import asyncio
import pulumi
from nodepools.pulumi import drain_all_before_delete, drain_before_delete

class Mocks(pulumi.runtime.Mocks):
    def new_resource(self, args): return "the-id", args.inputs
    def call(self, args): return {}

asyncio.set_event_loop(asyncio.new_event_loop())  # Pulumi's mocks need it from Python 3.14.
pulumi.runtime.set_mocks(Mocks())

@pulumi.runtime.test
def test(drain):
    drain_all_before_delete("all")
    options = pulumi.ResourceOptions(hooks=drain_before_delete(drain=drain))
    return pulumi.CustomResource("aws:eks/nodeGroup:NodeGroup", "a", {}, options).id.apply(print)

test(True)
test(False)
"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=120)
    assert printed.split() == ["the-id", "the-id"]


@pytest.mark.parametrize("guard", [drain_all_before_delete, drain_before_delete])
def test_a_pool_whose_retention_a_later_transform_lifts_has_the_hook(engine, guard):
    def lift(resource):
        resource.opts.retain_on_delete = False
        return pulumi.ResourceTransformResult(resource.props, resource.opts)

    def program():
        hooks = guard()
        pulumi.runtime.register_resource_transform(lift)
        pool("workers", hooks=hooks, retain_on_delete=True)

    stored = engine.run(program).state["workers"]
    assert (stored.hooks, stored.options.retain_on_delete) == (OURS, False)
