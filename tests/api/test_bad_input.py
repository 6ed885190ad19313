"""Bad input gets a clear error before any request."""

import subprocess
import sys
import uuid
from datetime import timedelta

import pytest

import nodepools
from nodepools import Autoscaling, InvalidInputError, PoolSpec, Taint

GKE = "gke://sandbox-project/us-central1/sandbox"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "not an id"),
        ("blue", "not an id"),
        ("oke://a/b/c/d", "not an id"),
        (None, "is a string"),
        (GKE, "is a cluster's id"),
        ("gke://sandbox-project", "is incomplete"),
        (f"{GKE}/..", "not a valid POOL"),
        (f"{GKE}//", "not a valid POOL"),
        (f"{GKE}/blue?force=true", "not a valid POOL"),
        (f"{GKE}/blue/extra", "more parts"),
    ],
)
def test_a_malformed_pool_id(text, complaint):
    with pytest.raises(InvalidInputError, match=complaint):
        nodepools.open_pool(text)


def test_a_pools_id_where_a_clusters_is_wanted():
    with pytest.raises(InvalidInputError, match="is a pool's id"):
        nodepools.open_cluster(f"{GKE}/blue")


@pytest.mark.parametrize("name", ["..", ".", "", " ", "a/b", "a?b=c", "a#b", "%2e%2e", "a\nb", 7])
def test_a_malformed_pool_name(box, name):
    with pytest.raises(InvalidInputError):
        box.open_cluster().delete_pools([name])
    assert box.requests() == []


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"endpoint": "http://example.com"}, "in the clear"),
        ({"endpoint": "example.com"}, "base URL"),
        ({"endpoint": "https://user:secret@example.com"}, "base URL"),
        ({"context": "prod"}, "needs kubeconfig"),
    ],
)
def test_a_doubtful_way_in(options, complaint):
    with pytest.raises(InvalidInputError, match=complaint) as refusal:
        nodepools.open_pool(f"{GKE}/blue", **options)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda pool: pool.scale(-1), "size must be a whole number"),
        (lambda pool: pool.scale(1.5), "size must be a whole number"),
        (lambda pool: pool.scale(True), "size must be a whole number"),
        (lambda pool: pool.scale("3"), "size must be a whole number"),
        (lambda pool: pool.delete(timeout=-1), "not negative"),
        (lambda pool: pool.delete(timeout=timedelta(seconds=-1)), "not negative"),
        (lambda pool: pool.delete(timeout=float("nan")), "finite"),
        (lambda pool: pool.delete(timeout="soon"), "not a duration"),
        (lambda pool: pool.delete(timeout=0), "wait=False"),
        (lambda pool: pool.delete(drain="false"), "True or False"),
        (lambda pool: pool.delete(allow={"no-controler"}), "Did you mean 'no-controller'"),
        (lambda pool: pool.delete(allow="no-controller"), "takes a set"),
        (lambda pool: pool.delete(policy={"surge": True}), "DrainPolicy"),
        (lambda pool: pool.delete(on_event="print"), "callable"),
        (lambda pool: pool.restore(to={"sise": 3}), "not a parked record"),
        (lambda pool: pool.restore(to=3), "not a parked record"),
        (lambda pool: pool.plan("destroy"), "Plan one of"),
        (lambda pool: pool.plan("scale"), "missing a required argument"),
        (lambda pool: pool.replace(PoolSpec("green"), old="drop"), "old is"),
        (lambda pool: pool.diff({"name": "blue"}), "takes a PoolSpec"),
        (lambda pool: pool.diff(PoolSpec("blue", labels={"a b": "c"})), "takes no label"),
        (lambda pool: pool.diff(PoolSpec("blue", labels={"nodepools-x": "c"})), "are ours"),
        (lambda pool: pool.diff(PoolSpec("blue", autoscaling=Autoscaling(0, 0))), "up to 0"),
        (lambda pool: pool.cluster.delete_pools("blue"), "takes a list"),
        (lambda pool: pool.cluster.delete_pools(None), "takes a list"),
        (lambda pool: pool.cluster.delete_pools([nodepools.open_pool(f"{GKE}2/a")]), "not a pool"),
    ],
)
def test_a_bad_argument(gke, call, complaint):
    with pytest.raises(InvalidInputError, match=complaint):
        call(gke.open_pool("blue"))
    assert gke.requests() == []


@pytest.mark.parametrize(
    "make",
    [
        lambda: Autoscaling(3, 1),
        lambda: Autoscaling(-1, 1),
        lambda: Taint("a", "b", "NoShedule"),
        lambda: nodepools.ParkedRecord(2, (1, 3)),
        lambda: nodepools.ParkedRecord(2, detail="Not a label"),
        lambda: PoolSpec(""),
        lambda: PoolSpec("a", zones="zone-a"),
        lambda: PoolSpec("a", autoscaling=(1, 3)),
        lambda: PoolSpec("a", labels={"replicas": 3}),
        lambda: PoolSpec("a", taints=["gpu"]),
    ],
)
def test_a_bad_value(make):
    with pytest.raises(InvalidInputError):
        make()


def test_input_as_people_type_it(gke):
    gke.add_pool("blue")
    pool = gke.open_pool("  GKE://sandbox-project/us-central1/sandbox/blue/\n")
    assert pool == gke.open_pool("blue")
    typed = pool.plan("Scale-To-Zero", allow=[" No_Controller "])
    assert typed == pool.plan("scale", 0.0, allow={"no-controller"})


@pytest.mark.parametrize(
    ("pool_id", "sdk", "extra"),
    [
        ("eks://123456789012/eu-west-1/prod/blue", "boto3", "eks"),
        (f"{GKE}/blue", "google.cloud.container_v1", "gke"),
        (
            f"aks://{uuid.UUID(int=0)}/group/prod/blue",
            "azure.mgmt.containerservice",
            "aks",
        ),
        (f"ack://cn-hangzhou/c{'0' * 32}/blue", "alibabacloud_cs20151215", "ack"),
    ],
)
def test_a_missing_extra_is_named(pool_id, sdk, extra):
    program = f"import sys, nodepools as n; sys.modules[{sdk!r}] = None; n.open_pool({pool_id!r})"
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    last_line = run.stderr.splitlines()[-1]
    assert "MissingExtraError" in last_line
    assert f"nodepools[{extra}]" in last_line


@pytest.mark.parametrize("text", ["90", "90s", " 1m30s ", "1.5 Minutes"])
def test_a_timeout_as_the_shell_takes_it(gke, text):
    with pytest.raises(nodepools.DeadlineError, match="after 90 s"):
        gke.add_pool("blue").wait_until_gone(timeout=text)
