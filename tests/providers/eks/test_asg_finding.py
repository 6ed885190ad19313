"""Which Auto Scaling groups are a cluster's pools, and when one is gone."""

import pickle
import re

import pytest

import nodepools
from nodepools import InvalidInputError, RecreatedError, Taint
from nodepools_eks.emulator.model import NodeGroup
from tests.inside import before_each_request, emulated_pool, inside
from tests.providers.eks.asg import BOUNDS, add, busy, codes, group, refusal, sizes

CLUSTER_TAG = "kubernetes.io/cluster/sandbox"
PARKED = "/api/v1/namespaces/kube-system/configmaps/nodepools-parked"


def names(box, kind="asg"):
    return [pool.name for pool in box.open_cluster().pools(kind=kind)]


@pytest.mark.parametrize(
    "name", ["my workers", "a.b", "team/a/b", "50%+x&y=z?#", "w" * 255], ids=lambda name: name[:12]
)
def test_an_odd_name_survives_its_id_a_pickle_and_a_park(box, name):
    pool = add(box, name, size=1)
    assert (pool.id, pool.kind) == (f"{box.cluster_id}/asg:{name}", "asg")
    assert pickle.loads(pickle.dumps(pool.describe())).cluster_id == box.cluster_id
    assert box.open_cluster().pools(kind="asg")[0].id == pool.id

    box.open_pool(pool.id).scale_to_zero()
    keys = inside(box).kubernetes.request("GET", PARKED)["data"]
    assert keys
    assert all(re.fullmatch(r"[-._a-zA-Z0-9]{1,253}", key) for key in keys)
    box.open_cluster().pool(f"asg:{name}").restore()
    assert len(box.machines(f"asg:{name}")) == 1


def test_a_pickled_handle_stays_bound_to_its_group(nodepools_sandbox):
    box = nodepools_sandbox("eks")
    add(box, "team/a b")
    pool = nodepools.open_pool(f"{box.cluster_id}/asg:team/a b")
    pool.describe()
    copy = pickle.loads(pickle.dumps(pool))
    assert (type(copy), copy.id, copy.exists()) == (type(pool), pool.id, True)

    box.remove_pool("asg:team/a b")
    add(box, "team/a b")
    with pytest.raises(RecreatedError):
        copy.scale(1)


def test_names_that_differ_only_in_punctuation_keep_their_own_copies(box):
    pools = [add(box, name, size=size) for name, size in {"a.b": 1, "a b": 2, "a/b": 3}.items()]
    for pool in pools:
        pool.scale_to_zero()
        del emulated_pool(box, pool.name).tags["nodepools-record"]
    for pool in pools:
        pool.restore()
    assert [pool.describe().size for pool in pools] == [1, 2, 3]


@pytest.mark.parametrize("name", ["asg:", "asg:a:b", "asg:é", "asg:" + "w" * 256])
def test_a_name_that_aws_would_refuse_makes_no_request(box, name):
    with pytest.raises(InvalidInputError):
        box.open_cluster().pool(name)
    assert box.requests() == []


def test_a_group_is_described_by_its_tags_and_its_instances(box):
    template = "k8s.io/cluster-autoscaler/node-template"
    tags = {f"{template}/label/tier": "web", f"{template}/taint/gpu": "yes:NoSchedule"}
    info = add(box, machine_type="c6i.large", tags=tags, zones=2).describe()
    assert (info.size, info.machines, info.autoscaling, info.problems) == (3, 3, BOUNDS, ())
    assert (info.machine_type, info.zones) == ("c6i.large", ("eu-west-1a", "eu-west-1b"))
    assert (info.labels, info.taints) == ({"tier": "web"}, (Taint("gpu", "yes", "NoSchedule"),))
    assert box.open_cluster().pool_of(box.machines("workers")[0]).name == "asg:workers"


@pytest.mark.parametrize(("quirks", "count"), [((), 101), (("short-pages",), 3)])
def test_every_page_of_tagged_groups_is_listed(sandbox, quirks, count):
    box = sandbox(*quirks)
    box.add_pool("blue", size=0)
    for number in range(count):
        add(box, f"g{number:03}", size=0, autoscaling=None)
    add(box, size=0, autoscaling=None)
    del group(box).tags[CLUSTER_TAG]

    assert names(box) == [f"asg:g{number:03}" for number in range(count)]
    assert names(box, "managed") == ["blue"]


@pytest.mark.parametrize("tagged", [True, False])
def test_the_group_of_a_node_group_is_neither_listed_nor_gone(box, monkeypatch, tagged):
    box.add_pool("blue")
    add(box, "eks-by-hand")
    if not tagged:
        monkeypatch.setattr(NodeGroup, "all_tags", {CLUSTER_TAG: "owned"})
    assert names(box) == ["asg:eks-by-hand"]

    pool = box.open_pool(f"asg:{emulated_pool(box, 'blue').group_name}")
    for call in (pool.exists, pool.delete, pool.wait_until_gone, pool.scale_to_zero):
        assert codes(refusal(box, call, "managed node group blue")) == ["other-kind"]


def test_a_group_without_the_clusters_tag_is_not_gone(box):
    pool = add(box)
    del group(box).tags[CLUSTER_TAG]
    for call in (pool.exists, pool.delete, pool.wait_until_gone):
        refusal(box, call, f"lacks the tag {CLUSTER_TAG}")


def test_eksctls_name_for_a_group_is_a_slip(box):
    label = {"alpha.eksctl.io/nodegroup-name": "ng-1"}
    add(box, "eksctl-sandbox-nodegroup-ng-1-NodeGroup-X", tags=label, labels=label)
    with pytest.raises(InvalidInputError, match="Did you mean asg:eksctl-sandbox"):
        box.open_pool("asg:ng-1").delete()
    refusal(box, box.open_pool("ng-1").delete, "sandbox/asg:eksctl-sandbox")


def test_a_name_that_aws_does_not_know_is_gone(box):
    add(box)
    assert codes(box.open_pool("asg:others").delete()) == ["pool-absent"]
    assert box.writes() == []


def test_a_recreated_group_is_spared(box):
    pool = add(box)
    pool.describe()
    box.remove_pool("workers")
    add(box)
    with pytest.raises(RecreatedError):
        pool.scale_to_zero()
    assert (codes(pool.delete()), box.writes()) == (["recreated"], [])


def test_a_group_that_is_recreated_during_the_drain_is_spared(box):
    pool, done = busy(box), []

    def recreate(_):
        if box.cordoned() and not done:
            done.append(len(box.writes()))
            box.remove_pool("workers")
            add(box)

    before_each_request(box, recreate)
    with pytest.raises(RecreatedError):
        pool.scale_to_zero()
    assert (sizes(box), box.cordoned(), box.writes()[done[0] :]) == ((1, 3, 5), [], [])


@pytest.mark.parametrize("fate", ["remove_cluster", "recreate_cluster"])
@pytest.mark.parametrize(
    "verb", ["drain", "scale_to_zero", "restore", "delete", "wait_until_gone", "exists"]
)
def test_a_group_that_outlives_its_cluster_is_not_gone(box, fate, verb):
    pool = add(box)
    pool.describe()
    getattr(box, fate)()
    refusal(box, getattr(pool, verb), "still there, at size 3")


def test_a_namesake_that_outlives_the_cluster_is_not_the_handles_group(box):
    pool = add(box)
    pool.describe()
    box.remove_pool("workers")
    add(box)
    box.remove_cluster()
    assert (codes(pool.delete()), box.writes()) == (["cluster-absent"], [])


def test_a_group_that_has_gone_with_its_cluster_is_gone(box):
    pool = add(box)
    box.remove_pool("workers")
    box.remove_cluster()
    assert codes(pool.delete()) == ["cluster-absent"]
