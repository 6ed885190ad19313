"""`list-nodes` and `list-workloads`."""

import re
import sys

import pytest

from tests.inside import CLOUDS


@pytest.mark.parametrize("box", CLOUDS, indirect=True)
def test_nodes_and_workloads_of_a_pool_or_a_cluster(cli, box, blue):
    assert [node["name"] for node in cli("list-nodes", blue, "--json").json] == sorted(
        box.machines("blue")
    )
    assert "6 nodes" in cli("list-nodes", box.cluster_id, "--kubeconfig", box.kubeconfig).out
    assert re.search(r"default/web +Deployment +2 +2/2 .* moves", cli("list-workloads", blue).out)
    assert cli("list-workloads", box.cluster_id, "--json").json[0]["replicas_here"] == 2


def test_a_blocker_is_told_in_the_shells_words_and_is_no_failure(cli, box):
    blue = box.add_pool("blue").id
    box.add_workload("debug", kind="Pod")
    for flags in ([], ["--json"]):
        ran = cli("list-workloads", blue, *flags)
        assert ran.code == 0
        assert "--allow no-controller:default/debug" in ran.out


def test_failures_have_their_exit_codes(cli, box, blue):
    assert cli("list-nodes", f"{box.cluster_id}/red").code == 4
    assert cli("list-nodes", "blue").code == 2
    box.stop_api_server()
    ran = cli("list-workloads", blue, "--json")
    assert (ran.code, ran.json["error"]) == (6, "UnreachableError")


def test_a_terminal_gets_what_fits_and_a_pipe_gets_all(cli, box, monkeypatch):
    pool = box.add_pool("big", size=33).id
    piped = cli("list-nodes", pool).out
    assert all(name in piped for name in box.machines("big"))

    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "80")
    shown = cli("list-nodes", pool).out
    assert sum(name in shown for name in box.machines("big")) == 30
    assert "3 more nodes: 3 ready. Pass --all." in shown
    assert "Memory" in shown
    assert "Version" not in shown
    assert cli("list-nodes", pool, "--all").out == piped
