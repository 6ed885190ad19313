"""Self-managed groups and Karpenter's pools, from the shell."""

import shlex

import pytest

from nodepools import Autoscaling

ODD = "asg:my team/<a> [b]"
MIXED = [ODD, "karpenter:default", "system"]

pytestmark = pytest.mark.parametrize("box", ["eks"], indirect=True)


@pytest.fixture
def mixed(box):
    box.add_pool("system", size=1)
    box.add_pool(ODD.removeprefix("asg:"), kind="asg", size=1, autoscaling=Autoscaling(1, 4))
    box.add_pool("default", kind="karpenter", size=1, consolidate_after="Never")
    return box.cluster_id


def machines(box):
    return [len(box.machines(name)) for name in MIXED]


def names(ran):
    return [pool["name"] for pool in ran.json]


def pasted(text):
    return shlex.split(text)[1:]


@pytest.mark.parametrize("command", ["list", "find"])
def test_kind_chooses_what_is_listed(cli, mixed, command):
    assert names(cli(command, mixed, "--json")) == ["system"]
    assert names(cli(command, mixed, "--json", "--kind", "asg")) == [ODD]
    assert sorted(names(cli(command, mixed, "--json", "--kind", "any"))) == MIXED
    assert all(name in cli(command, mixed, "--kind", "any").out for name in MIXED)
    for kind in ("fargate", ""):
        ran = cli(command, mixed, "--kind", kind)
        assert (ran.code, "'karpenter'" in ran.err) == (2, True)


def test_a_plain_list_names_what_it_leaves_out(cli, box, mixed):
    out = cli("list", mixed).out
    assert out.startswith("1 managed pool ")
    assert f"Not shown: {ODD}, karpenter:default. Pass --kind any" in out
    assert "Not shown" not in cli("list", mixed, "--kind", "managed").out

    box.stop_api_server()
    ran = cli("list", mixed)
    assert (ran.code, f"Not shown: {ODD}. " in ran.out) == (0, True)


def test_a_mixed_cluster_sleeps_and_wakes_in_one_command_each(cli, box, mixed):
    box.add_pool("spare", kind="asg", size=0)
    assert cli("plan", "scale-to-zero", mixed, "--all", "--kind", "any").code == 0
    assert box.writes() == []

    assert cli("scale-to-zero", mixed, "--all", "--kind", "any").code == 0
    assert machines(box) == [0, 0, 0]

    woken = cli("restore", mixed, "--all", "--kind", "any")
    assert (woken.code, machines(box)) == (0, [1, 0, 1])
    assert {pool["status"] for pool in cli("list", mixed, "--kind=any", "--json").json} == {"ready"}


def test_waking_every_kind_leaves_a_retired_pool_asleep(cli, box):
    box.add_pool("blue", size=1).replace()
    ran = cli("restore", box.cluster_id, "--all", "--kind", "any", "--json")
    assert (ran.code, box.machines("blue")) == (0, [])
    assert "retired" in [finding["code"] for finding in ran.json["findings"]]


def test_a_pool_that_can_never_be_parked_is_skipped(cli, box, mixed):
    box.add_pool("general", kind="karpenter", size=1, built_in=True, consolidate_after="Never")
    ran = cli("scale-to-zero", mixed, "--all", "--kind", "any")
    assert (ran.code, machines(box), len(box.machines("general"))) == (0, [0, 0, 0], 1)
    assert "Skipped karpenter:general." in ran.out


def test_a_system_pool_does_not_keep_an_aks_cluster_awake(cli, nodepools_sandbox):
    aks = nodepools_sandbox("aks", clock="virtual")
    aks.add_pool("system", size=1, mode="System")
    aks.add_pool("default", kind="karpenter", size=1, consolidate_after="Never")
    ran = cli("scale-to-zero", aks.cluster_id, "--all", "--kind", "any")
    assert (ran.code, len(aks.machines("system")), aks.machines("default")) == (0, 1, [])
    assert "Skipped system." in ran.out


@pytest.mark.parametrize("flags", [[], ["--kind", "managed"]])
def test_all_alone_does_not_widen_and_says_how_to(cli, box, mixed, flags):
    plan = cli("plan", "scale-to-zero", mixed, "--all", *flags, "--json").json
    assert not any("karpenter:" in step or "asg:" in step for step in plan["steps"])
    (fix,) = {each["fix"] for each in plan["findings"] if each["code"] == "left-running"}
    assert fix.endswith("pass --all --kind any.")


@pytest.mark.parametrize(("kind", "left"), [("asg", MIXED[1:]), ("any", [])])
def test_a_yes_covers_only_the_pools_that_were_shown(cli, box, mixed, kind, left):
    def meanwhile():
        box.add_pool("late", kind="asg", size=1)

    ran = cli("delete", mixed, "--all", "--kind", kind, answer="y\n", meanwhile=meanwhile)
    assert (ran.code, box.pools()) == (0, ["asg:late", *left])
    assert f"{ODD}: delete it" in ran.err
    assert "asg:late" not in ran.err


def test_names_of_any_kind_follow_a_clusters_id(cli, box, mixed):
    assert cli("drain", mixed, "system,karpenter:default", ODD).code == 0
    assert len(box.cordoned()) == 3
    assert cli("uncordon", f"{mixed}/{ODD}").code == 0
    assert len(box.cordoned()) == 2


def test_a_suggested_command_quotes_the_id(cli, box, mixed):
    ran = cli("scale-to-zero", f"{mixed}/{ODD}", "--no-record")
    assert ran.out.startswith(f"Result for {ODD}: scale to zero")
    assert cli(*pasted(ran.err.partition("To undo: ")[2])).code == 0
    assert machines(box) == [1, 1, 1]


@pytest.mark.parametrize(
    "line",
    [
        "scale-to-zero {cluster} --kind any",
        "scale-to-zero {cluster} system --kind any",
        "scale-to-zero {cluster}/system --all --kind any",
        "scale-to-zero {cluster} --all --kind=",
        "scale-to-zero {cluster} --all --kind fargate",
        "scale-to-zero {cluster} asg:a,system",
        "restore {cluster} --all --kind any --to {{}}",
        "drain -l a=b --kind any",
        "list eks://123456789012/eu-west-1 --kind any",
    ],
)
def test_what_cannot_be_meant_is_refused_with_no_request(cli, box, line):
    assert (cli(*line.format(cluster=box.cluster_id).split()).code, box.requests()) == (2, [])
