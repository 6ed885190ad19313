"""Every failure has its exit code and an explanation, and none has a traceback."""

import math
import re
import signal
from pathlib import Path

import click
import pytest

from nodepools import NodePool
from nodepools._cli.exits import Exit
from nodepools._cli.options import duration
from tests.inside import inside


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("drain nonsense", "is not an id"),
        ("uncordon {cluster}", "is a cluster's id"),
        ("drain {cluster}/..", "not a valid"),
        ("drain", "either a pool's ID or --selector"),
        ("drain {pool} -l a=b", "either a pool's ID or --selector"),
        ("drain -l colour=red", "colour=blue"),
        ("drain -l a=b --stop-growth", "needs a pool's ID"),
        ("drain {pool} --timeout soon", "Write 90s"),
        ("drain {pool} --timeout -5", "Write 90s"),
        ("drain {pool} --timeout 0", "--no-wait"),
        ("drain {pool} --allow no-controler", "no-controller"),
        ("drain {pool} --max-unavailable lots", "lots"),
        ("drain {pool} --kubeconfig /no/such/file", "/no/such/file"),
        ("drain {pool} --force", "--force"),
        ("scale {pool} many", "many"),
        ("scale {pool} -- -1", "0 or more"),
        ("restore {pool} --to /no/such/file", "No such file"),
        ("restore {pool} --to {{size", "not JSON"),
        ("restore {pool} --to {{}}", "not a parked record"),
        ("list {pool}", "is a pool's id"),
    ],
)
def test_bad_input(cli, box, blue, command, cause):
    verb, *arguments = command.format(pool=blue, cluster=box.cluster_id).split()
    ran = cli(verb, *arguments)
    assert (ran.code, ran.out) == (2, "")
    assert cause in ran.err
    assert cli(verb, "--json", *arguments).json["error"] == "InvalidInputError"
    assert (box.writes(), box.cordoned()) == ([], [])


@pytest.mark.parametrize(
    ("code", "error", "trouble"),
    [
        (1, "OperationFailedError", lambda box: box.fail_next_operation("no luck")),
        (4, "NotFoundError", lambda box: box.remove_pool("blue")),
        (5, "AccessDeniedError", lambda box: box.inject("denied", times=math.inf)),
        (6, "UnreachableError", lambda box: box.stop_api_server()),
        (7, "DeadlineError", lambda box: box.run_out_of_machines()),
    ],
)
def test_each_error_has_its_code(cli, box, blue, code, error, trouble):
    trouble(box)
    ran = cli("scale", blue, 6, "--timeout", "10m", "--json")
    assert (ran.code, ran.json["error"]) == (code, error)
    assert ran.err.startswith("Error: ")


def test_a_recreation_during_the_command_exits_with_11(cli, box, blue):
    box.run_out_of_machines()
    box.after(30, lambda: (box.recreate_cluster(), box.heal(), box.add_pool("blue")))
    ran = cli("scale", blue, 6, "--json")
    assert (ran.code, ran.json["error"]) == (11, "RecreatedError")


def test_a_blocker_exits_with_3_planned_or_not(cli, box, blue):
    planned, tried = cli("plan", "scale", blue, 60), cli("scale", blue, 60)
    assert (planned.code, tried.code) == (3, 3)
    assert "blocks" in planned.out
    assert "blocks" in tried.err


def test_the_option_that_a_blocker_recommends_waives_it(cli, box):
    blue = box.add_pool("blue").id
    box.add_workload("cache", pod_spec={"volumes": [{"name": "data", "emptyDir": {}}]})
    box.add_pool("green")
    blocked = cli("delete", blue, answer="y\n")
    assert (blocked.code, "[y/N]" in blocked.err) == (3, False)

    (waiver,) = re.findall(r"--allow (\S+)\.$", blocked.err, re.MULTILINE)
    assert cli("delete", blue, "--allow", waiver, answer="y\n").code == 0
    assert box.pools() == ["green"]


def test_a_partial_failure_says_how_each_pool_fared(cli, box):
    box.add_pool("a"), box.add_pool("b")
    box.fail_next_operation("no luck")
    ran = cli("delete", box.cluster_id, "a", "b", "--yes")
    (survivor,) = box.pools()
    assert ran.code == 9
    assert re.search(rf"^  {survivor} +failed$", ran.err, re.MULTILINE)


def test_a_timeout_says_what_changed_and_how_to_go_on(cli, box, blue):
    inside(box).kubernetes.pod_stop_seconds = 25
    ran = cli("drain", blue, "--timeout", "20s")
    assert ran.code == 7
    assert "cordoned 3 nodes" in ran.err
    assert "Call `nodepools drain` again to go on, or `nodepools uncordon` to go back." in ran.err


def test_a_bug_shows_its_traceback_only_on_request(cli, blue, monkeypatch):
    monkeypatch.setattr(NodePool, "describe", lambda *_, **__: 1 / 0)
    ran = cli("describe", blue)
    assert (ran.code, "ZeroDivisionError" in ran.err, "Traceback" in ran.err) == (70, True, False)

    monkeypatch.setenv("NODEPOOLS_TRACEBACK", "1")
    with pytest.raises(ZeroDivisionError):
        cli("describe", blue)


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_signal_stops_a_drain_that_can_then_be_undone(nodepools_sandbox, installed, sent, code):
    box = nodepools_sandbox("gke")
    blue = box.add_pool("blue", size=1, labels={"colour": "blue"})
    box.add_workload("web")
    box.add_pool("green", size=1)
    inside(box).kubernetes.pod_stop_seconds = 600

    process = installed("drain", "-l", "colour=blue", "--progress", "--json")
    assert any("evicted" in line for line in process.stderr)
    process.send_signal(sent)
    out, err = process.communicate(timeout=20)

    assert (process.returncode, "Traceback" in err) == (code, False)
    assert '"cordoned 1 node"' in out
    assert blue.uncordon().changed


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 90),
        ("10m", 600),
        (" 10 Min ", 600),
        ("1h 30m", 5400),
        ("1.5h", 5400),
        ("500ms", 0.5),
        ("90s", 90),
        ("1h30m", 5400),
        ("10 minutes", 600),
        ("2 days", 172800),
        ("0.5", 0.5),
    ],
)
def test_durations(text, seconds):
    assert duration(text) == seconds


@pytest.mark.parametrize(
    "text",
    [
        "",
        "m",
        "1h30",
        "10 months",
        "1:30",
        "1,5h",
        "inf",
        "nan",
        "10 m s",
        "1.2.3s",
        "1mo",
        "1y",
        "1e3",
        "5 hats",
        "9" * 30 + "d",
    ],
)
def test_what_is_no_duration(text):
    with pytest.raises(click.BadParameter, match="not a duration"):
        duration(text)


def test_the_manual_lists_every_exit_code():
    page = (Path(__file__).parents[2] / "docs/shell.md").read_text(encoding="utf-8")
    assert [int(code) for code in re.findall(r"^\| (\d+) \|", page, re.MULTILINE)] == list(Exit)
