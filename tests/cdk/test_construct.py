import json
import subprocess
import sys
from datetime import timedelta

import aws_cdk as cdk
import pytest
from aws_cdk import aws_ec2, aws_eks, aws_eks_v2, aws_lambda

from nodepools import DrainPolicy, InvalidInputError
from nodepools.cdk import NodegroupDrain

DRAIN = "Custom::NodegroupDrain"


def test_the_drain_is_deleted_before_all_that_it_needs(bundled):
    drain = bundled.only(DRAIN)
    assert drain["Properties"]["NodegroupArn"] == {"Fn::GetAtt": ["Workers", "Arn"]}
    (name,) = bundled.all(DRAIN)
    role, _ = bundled.functions()["on_event"]["Role"]["Fn::GetAtt"]  # It outlasts the functions.
    others = bundled.template["Resources"].keys() - {name, role, "Workers"}
    assert set(drain["DependsOn"]) == others


def test_rights_are_confined_to_the_cluster_and_the_stack(bundled):
    def where(resource):
        return resource["Fn::Join"][1][-1] if "Fn::Join" in resource else resource

    assert [(where(each["Resource"]), each["Action"]) for each in bundled.statements()] == [
        (":cluster/prod", ["eks:DescribeCluster", "eks:ListNodegroups"]),
        (
            ":nodegroup/prod/*/*",
            [
                "eks:DescribeNodegroup",
                "eks:DescribeUpdate",
                "eks:ListUpdates",
                "eks:TagResource",
                "eks:UpdateNodegroupConfig",
            ],
        ),
        (
            {"Ref": "AWS::StackId"},
            [
                "cloudformation:DescribeStacks",
                "cloudformation:GetTemplate",
                "cloudformation:ListStackResources",
            ],
        ),
        ("*", "autoscaling:DescribeAutoScalingGroups"),
        (
            "*",
            [
                "autoscaling:CreateOrUpdateTags",
                "autoscaling:DeleteTags",
                "autoscaling:ResumeProcesses",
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


def classic_cluster(stack, vpc):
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
        authentication_mode=aws_eks.AuthenticationMode.API_AND_CONFIG_MAP,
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

    guarded = {each["Properties"]["NodegroupLogicalId"] for each in synthesis.all(DRAIN).values()}
    assert len(guarded) == 2
    assert guarded == synthesis.all("AWS::EKS::Nodegroup").keys()
    for function in synthesis.functions().values():
        assert "ClusterSecurityGroupId" in json.dumps(function["VpcConfig"])
    assert "AWSLambdaVPCAccessExecutionRole" in json.dumps(synthesis.role()["ManagedPolicyArns"])


@pytest.mark.parametrize(
    "timeout", [600, timedelta(minutes=10), cdk.Duration.minutes(10)], ids=type
)
def test_a_timeout_may_be_written_in_any_way(guarded, timeout):
    settings = guarded(timeout=timeout).only(DRAIN)["Properties"]["Settings"]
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
