"""A kubectl context leads to its cluster, whatever it is called, or to what must be typed."""

import base64
import json
import math
import sys
from contextlib import closing

import pytest

from nodepools import AccessDeniedError, InvalidInputError, RecreatedError, open_cluster
from nodepools.provider import Clues
from nodepools.testing._kubernetes.credentials import Authority
from nodepools.testing._timeline import RealTimeline
from nodepools_eks.clues import profile_in
from nodepools_eks.cluster import EksClusterDriver
from nodepools_eks.ids import IDS as EKS
from tests.inside import CLOUDS, equipped, inside, kubernetes_alone

every_cloud = pytest.mark.parametrize("cloud", CLOUDS)


@pytest.fixture
def pair(nodepools_sandbox):
    def open_pair(cloud):
        boxes = [equipped(cloud, nodepools_sandbox, cluster=name) for name in ("dev", "prod")]
        for box in boxes:
            box.add_pool("blue", size=1)
        return boxes

    return open_pair


@pytest.fixture
def context(tmp_path, monkeypatch):
    """Make kubectl's current context one that leads to a sandbox, with other names or fields."""

    def write(source, names=("mine",) * 3, login=None, **fields):
        config = json.loads(source.kubeconfig.read_text())
        (cluster,), (user,) = config["clusters"], config["users"]
        cluster["name"], name, user["name"] = names
        cluster["cluster"] |= {key.replace("_", "-"): value for key, value in fields.items()}
        user["user"] |= login or {}
        config["contexts"] = [{"name": name, "context": {"cluster": names[0], "user": names[2]}}]
        (path := tmp_path / "config").write_text(json.dumps(config | {"current-context": name}))
        monkeypatch.setenv("KUBECONFIG", str(path))
        return path

    return write


def usual_names(box):
    parts = box.cluster_id.split("/")[2:]
    match box.cloud:
        case "eks":
            arn = "arn:aws:eks:{1}:{0}:cluster/{2}".format(*parts)
            return arn, "alias", arn
        case "gke":
            return ("_".join(["gke", *parts]),) * 3
        case "aks":
            return parts[2], f"{parts[2]}-admin", f"clusterAdmin_Sandbox-RG_{parts[2]}"
    return "kubernetes", f"kubernetes-admin-{parts[1]}", "kubernetes-admin"


def tunnel(box):
    """The same server, by an address that the cloud does not know."""
    return inside(box).kubernetes.server.replace("127.0.0.1", "localhost")


def other_authority():
    return base64.b64encode(Authority().pem).decode()


@every_cloud
def test_the_usual_a_renamed_and_a_misnamed_context_lead_to_their_server(pair, context, cloud):
    dev, prod = pair(cloud)
    for names in (usual_names(dev), ("mine",) * 3, usual_names(prod)):
        context(dev, names)
        assert open_cluster().id == dev.cluster_id
    assert dev.writes() == prod.writes() == []


@pytest.mark.parametrize("cloud", ["eks", "gke", "ack"])
def test_a_context_that_tells_enough_needs_neither_kubernetes_nor_a_list(pair, context, cloud):
    dev, prod = pair(cloud)
    context(dev, usual_names(dev))
    dev.stop_api_server()
    assert open_cluster().id == dev.cluster_id
    assert len(dev.requests() + prod.requests()) <= 2


@every_cloud
def test_behind_a_tunnel_the_machines_tell(pair, context, cloud):
    dev, prod = pair(cloud)
    for names in (("mine",) * 3, usual_names(prod)):
        context(dev, names, server=tunnel(dev))
        assert open_cluster().id == dev.cluster_id


def test_the_authority_tells_where_nothing_else_can_unless_it_fits_several(pair, context):
    dev, prod = pair("gke")
    context(dev, usual_names(dev), server=tunnel(dev))
    dev.stop_api_server()
    with pytest.raises(InvalidInputError, match=f"It fits {dev.cluster_id}, {prod.cluster_id}"):
        open_cluster()
    prod.remove_cluster()
    assert open_cluster().id == dev.cluster_id


def test_the_same_address_under_another_authority_is_another_cluster(pair, context):
    dev, _ = pair("gke")
    context(dev, usual_names(dev), certificate_authority_data=other_authority())
    with pytest.raises(InvalidInputError, match=r"fits none.*fetch its kubeconfig again"):
        open_cluster()


def test_a_private_address_that_another_cluster_has_too_confirms_nothing(pair, context):
    dev, prod = pair("ack")
    inside(prod).emulator.kubernetes = inside(dev).kubernetes  # Its VPC has the same addresses.
    inside(dev).emulator.cluster_exists = False  # It is in another account.
    context(dev, usual_names(dev))
    with pytest.raises(InvalidInputError, match="Cannot tell which cluster"):
        open_cluster()


@every_cloud
def test_a_name_alone_confirms_nothing(pair, context, cloud):
    dev, _ = pair(cloud)
    with closing(RealTimeline()) as timeline, kubernetes_alone(timeline) as elsewhere:
        context(elsewhere, usual_names(dev))
        with pytest.raises(InvalidInputError, match="Cannot tell which cluster"):
            open_cluster()


def test_eksctls_name_takes_the_account_from_the_credentials(pair, context):
    dev, _ = pair("eks")
    names = ("dev.eu-west-1.eksctl.io", *["me@example.com@dev.eu-west-1.eksctl.io"] * 2)
    context(dev, names)
    dev.stop_api_server()
    assert open_cluster().id == dev.cluster_id

    dev.remove_cluster()
    context(dev, names, certificate_authority_data=other_authority())
    with pytest.raises(InvalidInputError, match="Give eks://ACCOUNT/eu-west-1/dev instead"):
        open_cluster()


@pytest.mark.parametrize(
    ("cloud", "form"), [("aks", "aks://SUBSCRIPTION/sandbox-rg/dev"), ("ack", "ack://REGION/c")]
)
def test_what_neither_the_context_nor_the_nodes_tell_must_be_typed(pair, context, cloud, form):
    dev, _ = pair(cloud)
    context(dev, usual_names(dev))
    dev.remove_cluster()
    with pytest.raises(InvalidInputError, match=f"nodes, which might tell.*Give {form}"):
        open_cluster()


def test_a_cluster_on_no_cloud(pair, context):
    dev, _ = pair("gke")
    with closing(RealTimeline()) as timeline, kubernetes_alone(timeline) as kind:
        context(kind, ("kind-kind",) * 3)
        with pytest.raises(InvalidInputError, match=r"'kind-kind'.*gke://PROJECT.*open_nodes"):
            open_cluster()
    assert dev.requests() == []


def test_credentials_for_another_account_are_named(pair, context):
    dev, prod = pair("eks")
    context(dev, usual_names(dev))
    for box in (dev, prod):
        box.inject("denied", times=math.inf)
    with pytest.raises(AccessDeniedError, match=f"If you mean {dev.cluster_id}"):
        open_cluster()


def test_the_handle_keeps_its_cluster_when_the_current_context_changes(pair, tmp_path, monkeypatch):
    dev, prod = pair("gke")
    files = []
    for box, name in ((dev, "dev"), (prod, "prod")):
        files.append(tmp_path / name)
        files[-1].write_text(box.kubeconfig.read_text().replace("sandbox", name))
    (current := tmp_path / "current").write_text("current-context: dev")
    monkeypatch.setenv("KUBECONFIG", ":".join(map(str, (current, *files))))
    assert (
        open_cluster(context="prod").id == open_cluster(kubeconfig=files[1]).id == prod.cluster_id
    )

    cluster = open_cluster()
    current.write_text("current-context: prod")
    cluster.pool("blue").drain()
    assert (dev.cordoned(), prod.cordoned()) == (dev.machines("blue"), [])

    dev.recreate_cluster()
    with pytest.raises(RecreatedError):
        cluster.describe()


def test_an_id_of_none_is_not_the_current_context(pair):
    dev, prod = pair("gke")
    with pytest.raises(InvalidInputError, match="An id is a string"):
        open_cluster(None)
    with pytest.raises(InvalidInputError, match="has no context 'typo'"):
        open_cluster(context="typo")
    open_cluster(dev.cluster_id)
    assert dev.requests() == prod.requests() == []


@pytest.mark.parametrize(
    ("clues", "lead"),
    [
        ({"command": "aws --region eu-west-1 eks get-token --cluster-name dev"}, "eu-west-1/dev"),
        ({"command": "aws eks get-token --cluster-name=dev --region=eu-west-1"}, "eu-west-1/dev"),
        ({"command": "/bin/aws-iam-authenticator token -i dev"}, "REGION/dev"),
        ({"host": "a1.gr7.us-gov-west-1.eks.amazonaws.com"}, "us-gov-west-1/CLUSTER"),
        ({"host": "a1.yl4.cn-north-1.eks.amazonaws.com.cn"}, "cn-north-1/CLUSTER"),
        ({"provider_id": "aws:///us-west-2-lax-1a/i-0abc"}, "us-west-2/CLUSTER"),
        ({"provider_id": "aws:///eu-west-1b/1f/fargate-ip-10"}, "eu-west-1/CLUSTER"),
    ],
)
def test_what_aws_leaves_in_a_context(clues, lead):
    (found,) = EKS.leads(Clues(**clues | {"command": clues.get("command", "").split()}))
    assert EKS.with_placeholders(found) == f"eks://ACCOUNT/{lead}"


def test_the_plugins_flag_overrules_its_variable():
    env = {"AWS_PROFILE": "a"}
    assert profile_in(Clues(env=env)) == "a"
    assert profile_in(Clues(env=env, command=["aws", "--profile", "b"])) == "b"
    assert EksClusterDriver.credentials_for(Clues()) is None


def test_the_cloud_is_asked_as_the_profile_that_the_plugin_names(
    sandbox, context, tmp_path, monkeypatch
):
    box = sandbox("eks")
    keys = "[team]\naws_access_key_id = TEAM\naws_secret_access_key = dummy\n"
    (path := tmp_path / "credentials").write_text(keys)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(path))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "none"))

    def open_as(profile):
        plugin = {"command": sys.executable, "env": [{"name": "AWS_PROFILE", "value": profile}]}
        context(box, usual_names(box), login={"exec": plugin})
        return open_cluster(endpoint=box.endpoint)

    assert open_as("team").exists()
    signatures = [each.request.headers["Authorization"] for each in inside(box).gateway.log]
    assert {each.split("=")[1].split("/")[0] for each in signatures} == {"TEAM"}
    with pytest.raises(AccessDeniedError, match="typo"):
        open_as("typo")
