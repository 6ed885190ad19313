import json
import re
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import aws_cdk as cdk
import pytest
from aws_cdk import aws_ec2, aws_eks, aws_eks_v2, aws_lambda
from constructs import Construct

from nodepools import DrainPolicy, InvalidInputError
from nodepools.cdk import NodegroupDrain
from tests.cdk.cloudformation import DRAIN, granted

Access = aws_eks.CfnCluster.AccessConfigProperty


def test_the_drain_is_deleted_before_all_that_it_needs(bundled):
    drain = bundled.only(DRAIN)
    assert bundled.nodegroups()[0]["NodegroupArn"] == {"Fn::GetAtt": ["Workers", "Arn"]}
    (name,) = bundled.all(DRAIN)
    role, _ = bundled.functions()["on_event"]["Role"]["Fn::GetAtt"]  # It outlasts the functions.
    others = bundled.template["Resources"].keys() - {name, role, "Workers"}
    assert set(drain["DependsOn"]) == others


def test_rights_are_confined_to_the_cluster_and_the_stack(bundled):
    def where(resource):
        return resource["Fn::Join"][1][-1] if "Fn::Join" in resource else resource

    assert [(where(each["Resource"]), each["Action"]) for each in bundled.statements()] == [
        (":cluster/sandbox", ["eks:DescribeCluster", "eks:ListNodegroups"]),
        (
            ":nodegroup/sandbox/*/*",
            [
                "eks:DescribeNodegroup",
                "eks:DescribeUpdate",
                "eks:ListUpdates",
                "eks:TagResource",
                "eks:UntagResource",
                "eks:UpdateNodegroupConfig",
            ],
        ),
        ({"Ref": "AWS::StackId"}, "cloudformation:DescribeStacks"),
        ("*", "autoscaling:DescribeAutoScalingGroups"),
        (
            "*",
            [
                "autoscaling:CreateOrUpdateTags",
                "autoscaling:DeleteTags",
                "autoscaling:ResumeProcesses",
                "autoscaling:SetDesiredCapacity",
                "autoscaling:SuspendProcesses",
            ],
        ),
    ]


def test_the_access_entry_names_the_functions_role(bundled):
    entry = bundled.only("AWS::EKS::AccessEntry")["Properties"]
    assert entry["PrincipalArn"] == bundled.functions()["is_complete"]["Role"]
    assert "AmazonEKSClusterAdminPolicy" in json.dumps(entry["AccessPolicies"])


def test_a_kubernetes_group_takes_the_place_of_the_admin_policy(guarded):
    entry = guarded(kubernetes_group=" drainers ").only("AWS::EKS::AccessEntry")["Properties"]
    assert entry["KubernetesGroups"] == ["drainers"]
    assert "AccessPolicies" not in entry


def classic_cluster(stack, vpc, mode=aws_eks.AuthenticationMode.API_AND_CONFIG_MAP):
    layer = aws_lambda.LayerVersion.from_layer_version_arn(
        stack, "Kubectl", "arn:aws:lambda:eu-west-1:123456789012:layer:kubectl:1"
    )
    return aws_eks.Cluster(
        stack,
        "Cluster",
        version=aws_eks.KubernetesVersion.of("1.34"),
        vpc=vpc,
        kubectl_layer=layer,
        default_capacity=0,
        authentication_mode=mode,
    )


def v2_cluster(stack, vpc):
    return aws_eks_v2.Cluster(
        stack,
        "Cluster",
        version=aws_eks_v2.KubernetesVersion.of("1.34"),
        vpc=vpc,
        default_capacity_type=aws_eks_v2.DefaultCapacityType.NODEGROUP,
        default_capacity=0,
    )


@pytest.mark.parametrize("new_cluster", [classic_cluster, v2_cluster])
def test_it_guards_the_groups_of_a_private_cluster(new_stack, synthesise, new_cluster):
    stack = new_stack()
    cluster = new_cluster(stack, aws_ec2.Vpc(stack, "Vpc"))
    for name in ("Blue", "Green"):
        NodegroupDrain(
            stack,
            f"Drain{name}",
            nodegroup=cluster.add_nodegroup_capacity(name),
            vpc=cluster.vpc,
            security_groups=[cluster.cluster_security_group],
        )

    synthesis = synthesise(stack)

    guarded = {each["NodegroupLogicalId"] for each in synthesis.nodegroups() if "Settings" in each}
    assert len(guarded) == 2
    assert guarded == synthesis.all("AWS::EKS::Nodegroup").keys()
    for function in synthesis.functions().values():
        assert "ClusterSecurityGroupId" in json.dumps(function["VpcConfig"])
    assert "AWSLambdaVPCAccessExecutionRole" in json.dumps(synthesis.role()["ManagedPolicyArns"])


def test_a_default_cluster_fails_synthesis_even_from_another_stack(new_stack, add_nodegroup):
    stack = new_stack()
    cluster = classic_cluster(stack, aws_ec2.Vpc(stack, "Vpc"), mode=None)
    NodegroupDrain(stack, "Near", nodegroup=cluster.add_nodegroup_capacity("Blue"))
    other = cdk.Stack(stack.node.root, "Other")
    NodegroupDrain(other, "Far", nodegroup=add_nodegroup(other, cluster=cluster.cluster_name))
    with pytest.raises(RuntimeError, match="API_AND_CONFIG_MAP") as failure:
        stack.node.root.synth()
    assert "[Shop/Near]" in str(failure.value)
    assert "[Other/Far]" in str(failure.value)


@pytest.mark.parametrize(
    ("config", "is_refused"),
    [
        (None, True),
        (Access(bootstrap_cluster_creator_admin_permissions=True), True),
        (Access(authentication_mode="CONFIG_MAP"), True),
        (Access(authentication_mode="API"), False),
        (Access(authentication_mode=cdk.Fn.import_value("Mode")), False),
        (cdk.Fn.condition_if("IsNew", {"AuthenticationMode": "API"}, cdk.Aws.NO_VALUE), False),
    ],
)
def test_the_mode_is_judged_as_it_is_at_synthesis(new_stack, add_nodegroup, config, is_refused):
    stack = new_stack()
    cluster = aws_eks.CfnCluster(
        stack, "Cluster", role_arn="arn", resources_vpc_config={"subnetIds": ["subnet-1"]}
    )
    drain = NodegroupDrain(stack, "Drain", nodegroup=add_nodegroup(stack, cluster=cluster.ref))
    cluster.access_config = config
    assert bool(drain.node.validate()) == is_refused


def test_the_drains_of_a_cluster_share_what_any_of_them_needs(new_stack, add_nodegroup, synthesise):
    stack = new_stack()
    NodegroupDrain(stack, "DrainA", nodegroup=add_nodegroup(stack, "A"), kubernetes_group="a")
    vpc = aws_ec2.Vpc(stack, "Vpc")
    NodegroupDrain(
        stack, "DrainB", nodegroup=add_nodegroup(stack, "B"), kubernetes_group="b", vpc=vpc
    )

    synthesis = synthesise(stack)

    assert ["Settings" in each for each in synthesis.nodegroups()] == [True, True]
    assert all("VpcConfig" in each for each in synthesis.functions().values())
    entry = synthesis.only("AWS::EKS::AccessEntry")["Properties"]
    assert (entry["KubernetesGroups"], entry.get("AccessPolicies")) == (["a", "b"], None)


def test_each_cluster_has_its_own_resource(new_stack, add_nodegroup, synthesise):
    stack = new_stack()
    for name in ("Dev", "Prod"):  # Their clusters have the same logical id.
        home = cdk.Stack(stack.node.root, name)
        cluster = aws_eks.CfnCluster(
            home,
            "Cluster",
            role_arn="arn:aws:iam::123456789012:role/cluster",
            resources_vpc_config={"subnetIds": ["subnet-1"]},
            access_config={"authenticationMode": "API"},
        )
        NodegroupDrain(stack, f"Drain{name}", nodegroup=add_nodegroup(stack, name, cluster.ref))

    synthesis = synthesise(stack)

    for id, resource in synthesis.all(DRAIN).items():
        (ours,) = (each for each in resource["Properties"]["Nodegroups"] if "Settings" in each)
        group = synthesis.template["Resources"][ours["NodegroupLogicalId"]]
        assert group["Properties"]["Tags"] == {"nodepools-cdk": id}
    assert len(synthesis.all(DRAIN)) == 2


def test_dependencies_and_tags_that_come_later_count(new_stack, add_nodegroup, synthesise):
    stack = new_stack()
    team = Construct(stack, "Team")
    drain = NodegroupDrain(team, "Drain", nodegroup=add_nodegroup(stack, tags={"a": "1"}))
    drain.node.add_dependency(cdk.CfnWaitConditionHandle(stack, "Binding"))
    team.node.add_dependency(cdk.CfnWaitConditionHandle(stack, "Namespace"))
    cdk.Tags.of(stack).add("b", "2")

    synthesis = synthesise(stack)

    assert {"Binding", "Namespace"} <= set(synthesis.only(DRAIN)["DependsOn"])
    tags = synthesis.only("AWS::EKS::Nodegroup")["Properties"]["Tags"]
    assert tags.keys() == {"a", "b", "nodepools-cdk"}


CHOICE = {"Fn::If": ["IsProd", {"a": "1"}, {"a": "2"}]}


@pytest.mark.parametrize("is_first", [True, False], ids=["before", "after"])
@pytest.mark.parametrize(
    "tags", [{"a": "1"}, CHOICE, cdk.Token.as_string(CHOICE)], ids=["map", "intrinsic", "token"]
)
def test_an_override_of_the_tags_is_kept(new_stack, add_nodegroup, synthesise, tags, is_first):
    stack = new_stack()
    cdk.CfnCondition(stack, "IsProd", expression=cdk.Fn.condition_equals(cdk.Aws.REGION, "a"))
    group = add_nodegroup(stack)
    if is_first:
        group.add_property_override("Tags", tags)
    NodegroupDrain(stack, "Drain", nodegroup=group)
    if not is_first:
        group.add_property_override("Tags", tags)

    synthesis = synthesise(stack)

    (id,) = synthesis.all(DRAIN)
    expected = {"a": "1", "nodepools-cdk": id} if tags == {"a": "1"} else CHOICE
    assert synthesis.only("AWS::EKS::Nodegroup")["Properties"]["Tags"] == expected


def test_a_nested_stack_guards_its_own_groups_and_comes_first(new_stack, add_nodegroup, synthesise):
    stack = new_stack()
    NodegroupDrain(stack, "Drain", nodegroup=add_nodegroup(stack))
    nested = cdk.NestedStack(stack, "Batch")
    NodegroupDrain(nested, "Drain", nodegroup=add_nodegroup(nested, "Spot"))

    outer, inner = synthesise(stack), synthesise(nested)

    assert [each["NodegroupLogicalId"] for each in outer.nodegroups()] == ["Workers"]
    assert [each["NodegroupLogicalId"] for each in inner.nodegroups()] == ["Spot"]
    assert outer.all("AWS::CloudFormation::Stack").keys() < set(outer.only(DRAIN)["DependsOn"])


def test_a_second_drain_of_a_group_must_agree_with_the_first(new_stack, add_nodegroup):
    stack = new_stack()
    group = add_nodegroup(stack)
    NodegroupDrain(stack, "First", nodegroup=group)
    NodegroupDrain(stack, "Second", nodegroup=group)
    with pytest.raises(InvalidInputError, match="Shop/First already drains"):
        NodegroupDrain(stack, "Third", nodegroup=group, timeout=60)


def test_the_examples_of_the_manual_synthesise(new_stack, synthesise):
    stack = new_stack()
    cluster = classic_cluster(stack, aws_ec2.Vpc(stack, "Vpc"))
    binding = cluster.add_manifest("Binding", {"kind": "ClusterRoleBinding"})
    page = (Path(__file__).parents[2] / "docs/cdk.md").read_text()
    examples = re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    exec("\n".join(examples), {"stack": stack, "cluster": cluster, "binding": binding})

    synthesis = synthesise(stack)

    assert json.dumps(synthesis.nodegroups()).count('"Settings"') == page.count("NodegroupDrain(")
    assert any("Binding" in each for each in synthesis.only(DRAIN)["DependsOn"])
    table = page[page.index("## IAM permissions") : page.index("## Private")]
    assert set(re.findall(r"`(\w+:[A-Z]\w+)`", table)) == granted(synthesis.template)


@pytest.mark.parametrize(
    "timeout", [600, timedelta(minutes=10), cdk.Duration.minutes(10)], ids=type
)
def test_a_timeout_may_be_written_in_any_way(guarded, timeout):
    settings = guarded(timeout=timeout).nodegroups()[0]["Settings"]
    assert json.loads(settings)["timeout"] == 600


def test_the_bundle_holds_nothing_that_is_compiled_or_local(bundled):
    files = [path for path in bundled.bundle().rglob("*") if path.is_file()]
    assert not [path for path in files if path.suffix in (".so", ".pyd", ".pyc")]
    assert not [path for path in files if path.name in ("RECORD", "direct_url.json")]
    assert not [*bundled.bundle().glob("*/emulator"), *bundled.bundle().glob("nodepools/testing")]
    assert sum(path.stat().st_size for path in files) < 250e6  # Lambda's limit.


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"allow": "no-controller"}, "set of codes"),
        ({"allow": {"no-controler"}}, "Did you mean"),
        ({"policy": DrainPolicy(gate=bool)}, "gate"),
        ({"timeout": cdk.Duration.hours(1)}, "at most 55 minutes"),
        ({"timeout": 0}, "above zero"),
        ({"timeout": "soon"}, "not a duration"),
        ({"on_destroy": "false"}, "True or False"),
        ({"kubernetes_group": ""}, "one group"),
        ({"kubernetes_group": ["a", "b"]}, "one group"),
        ({"kubernetes_group": "system:masters"}, "EKS refuses"),
        ({"vpc_subnets": aws_ec2.SubnetSelection(one_per_az=True)}, "need vpc"),
        ({"nodegroup": "workers"}, "takes a Nodegroup"),
    ],
)
def test_a_slip_is_refused_and_adds_nothing(new_stack, add_nodegroup, options, cause):
    stack = new_stack()
    with pytest.raises(InvalidInputError, match=cause):
        NodegroupDrain(stack, "Drain", **{"nodegroup": add_nodegroup(stack)} | options)
    assert stack.node.try_find_child("Drain") is None


def test_an_imported_group_is_refused(new_stack):
    stack = new_stack()
    group = aws_eks.Nodegroup.from_nodegroup_name(stack, "Workers", "workers")
    with pytest.raises(InvalidInputError, match="imported"):
        NodegroupDrain(stack, "Drain", nodegroup=group)


def test_a_group_in_another_stack_is_refused(new_stack, add_nodegroup):
    stack = new_stack()
    other = cdk.Stack(stack.node.root, "Other")
    with pytest.raises(InvalidInputError, match="in the stack Shop"):
        NodegroupDrain(other, "Drain", nodegroup=add_nodegroup(stack))


def test_without_the_cdk_it_names_the_extra():
    code = "import sys; sys.modules['aws_cdk'] = None; import nodepools.cdk"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "MissingExtraError" in run.stderr
    assert "nodepools[cdk]" in run.stderr
