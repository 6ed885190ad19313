"""The conformance run is opt-in, tells the truth, and cleans up."""

import json
import math
from pathlib import Path

import pytest

from nodepools import OperationFailedError
from nodepools.testing.conformance import CHECKS, App, Check
from nodepools.testing.conformance.checks import expect
from nodepools.testing.conformance.probes import Probe, suite_for
from tests.inside import CLOUDS, inside, set_tick


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "xylophone").mkdir()
    monkeypatch.chdir(folder)
    return folder


def report():
    (path,) = Path().glob("nodepools-conformance-*.json")
    return json.loads(path.read_text())


def outcomes(entries):
    return [each["outcome"] for each in entries]


def namespaces(box):
    box.advance(120)
    listing = inside(box).kubernetes.request("GET", "/api/v1/namespaces")["items"]
    return [name for each in listing if "conformance" in (name := each["metadata"]["name"])]


@pytest.fixture
def run(cli, box):
    box.add_pool("bystander")
    return lambda *options, **how: cli("conformance", box.cluster_id, *options, **how)


def test_it_creates_nothing_without_a_yes(run, box):
    unasked, declined = run(), run(answer="n\n")
    assert (unasked.code, declined.code, box.writes()) == (2, 10, [])
    assert "billable" in unasked.err
    assert "will bill you" in declined.err
    assert "gke.gcr.io/pause" in declined.err
    assert list(Path().iterdir()) == []


def test_it_runs_the_chosen_checks(run, box):
    ran = run("--check", "as-specified,is_refused", "--json", answer="y\n")
    assert (ran.code, box.pools()) == (0, ["bystander"])
    assert [(each["check"], each["passed"]) for each in ran.json] == [
        ("a_new_pool_is_as_specified", True),
        ("a_change_that_recreates_nodes_is_refused", True),
    ]


def test_checks_can_be_listed_and_a_misspelt_one_is_refused(cli, run, box):
    assert CHECKS.keys() ^ cli("conformance", "--list").out.split() == {
        "an_on_demand_pool_stays_parked_and_then_grows_with_its_pods",
        "a_verb_that_is_not_offered_is_refused",
    }
    assert "probe:a_404_names_what_is_missing" in run("--list").out.split()
    assert run("--list", "--no-probes").out == cli("conformance", "--list").out
    assert cli("conformance").code == 2
    assert (run("--check", "nonesuch", "--yes").code, box.writes()) == (2, [])


def test_the_template_shapes_the_pools(run, monkeypatch):
    specs = []
    monkeypatch.setitem(CHECKS, "mine", Check(lambda scene: specs.append(scene.spec())))
    place, native = ["--subnet", "a", "--zone", "us-central1-a,us-central1-b"], {"version": "1.32"}
    run("--check", "mine", "--yes", "--machine-type", "big", *place, "--native", json.dumps(native))
    assert [(s.machine_type, s.subnets, s.zones, s.native) for s in specs] == [
        ("big", ("a",), ("us-central1-a", "us-central1-b"), native)
    ]


def test_a_failed_check_is_reported_and_the_next_one_runs(run, box, monkeypatch):
    monkeypatch.setitem(
        CHECKS, "mine_1", Check(lambda s: expect("n", s.create(size=1).exists(), False))
    )
    monkeypatch.setitem(CHECKS, "mine_2", Check(lambda scene: None))
    ran = run("--check", "mine", "--yes")
    assert (ran.code, box.pools()) == (1, ["bystander"])
    assert "expected False, got True" in ran.out
    assert "1 of 2 checks passed" in ran.out
    assert outcomes(report()["checks"]) == ["failed", "passed"]
    assert report()["checks"][0]["error"]["text"] == "n: expected False, got True"


def test_an_interrupt_still_cleans_up(run, box, monkeypatch):
    def interrupted(scene):
        app = App(scene)
        scene.create(size=1, labels=app.labels)
        app.create()
        assert outcomes(report()["checks"]) == ["passed", "not run", "not run"]
        raise KeyboardInterrupt

    for name, check in {"mine_1": id, "mine_2": interrupted, "mine_3": id}.items():
        monkeypatch.setitem(CHECKS, name, Check(check))
    assert (run("--check", "mine", "--yes").code, box.pools()) == (130, ["bystander"])
    assert namespaces(box) == []
    assert outcomes(report()["checks"]) == ["passed", "interrupted", "not run"]


def test_a_pool_that_comes_just_after_an_interrupt_is_deleted(run, box, monkeypatch):
    def interrupted(scene):
        name = scene.spec().name
        box.after(10, lambda: box.add_pool(name, size=0))
        raise KeyboardInterrupt

    monkeypatch.setitem(CHECKS, "mine", Check(interrupted))
    assert run("--check", "mine", "--yes").code == 130
    box.advance(60)
    assert box.pools() == ["bystander"]


def test_pools_that_cannot_be_deleted_are_named_and_end_the_run(run, box, monkeypatch):
    def locked_out(scene):
        scene.create(size=1)
        box.inject("denied", times=math.inf)

    monkeypatch.setitem(CHECKS, "mine_1", Check(locked_out))
    monkeypatch.setitem(CHECKS, "mine_2", Check(lambda scene: None))
    ran = run("--check", "mine", "--yes", "--json")
    (verdict,) = ran.json
    assert (ran.code, verdict["leftovers"]) == (1, box.pools()[1:])
    assert f"nodepools delete {box.cluster_id} {box.pools()[1]}" in ran.err
    assert report()["checks"][0]["cleanup_error"]["type"] == "AccessDeniedError"


def test_pools_are_deleted_though_the_namespace_cannot_be(run, box, monkeypatch):
    def loses_kubernetes(scene):
        scene.create(size=1)
        App(scene).create()
        box.stop_api_server()

    monkeypatch.setitem(CHECKS, "mine", Check(loses_kubernetes))
    ran = run("--check", "mine", "--yes")
    assert (ran.code, box.pools()) == (1, ["bystander"])
    assert "Make sure that the namespace nodepools-conformance-np" in ran.err
    assert "nodepools delete" not in ran.err


@pytest.mark.parametrize("path", ["no/such/folder.json", "."])
def test_nothing_is_created_if_the_report_cannot_be_written(run, box, path):
    assert (run("--report", path, "--yes").code, box.writes()) == (2, [])


@pytest.mark.parametrize("box", ["eks"], indirect=True)
def test_on_eks_new_pools_take_after_a_node_group(cli, box):
    command = "conformance", box.cluster_id, "--check", "a_managed_group", "--yes"
    alone = cli(*command)
    assert (alone.code, box.writes()) == (2, [])
    assert "nodeRole" in alone.err

    box.add_pool("bystander")
    assert cli(*command).code == 0


def test_the_app_is_restricted_and_keeps_to_its_pools(run, box, monkeypatch):
    pods = []

    def without_a_pool(scene):
        (app := App(scene)).create()
        box.advance(30)
        pods.extend(each["spec"] for each in app.pods())
        app.wait_until_ready()

    monkeypatch.setitem(CHECKS, "mine", Check(without_a_pool))
    ran = run("--check", "mine", "--yes", "--image", "mirror.example/pause:1")

    assert "The app was not Ready after 900 s: Unschedulable." in ran.out
    assert [(pod.get("nodeName"), pod["containers"][0]["image"]) for pod in pods] == [
        (None, "mirror.example/pause:1")
    ] * 2
    assert namespaces(box) == []


@pytest.mark.parametrize(
    ("quirk", "ask", "outcome", "code"),
    [
        (None, lambda lab: (True, "So."), "as assumed", 0),
        ("terse-errors", lambda lab: (False, "Not so."), "otherwise", 0),
        (None, lambda lab: (False, "Not so."), "otherwise", 1),
        (None, lambda lab: lab.takes(refuse, "flex"), "could not tell", 0),
        (None, lambda lab: {}["field"], "could not tell", 1),
        (None, None, "not probed", 0),
    ],
)
def test_a_probe_fails_the_run_only_if_the_adapter_may_be_wrong(
    run, box, monkeypatch, quirk, ask, outcome, code
):
    probe = Probe("mine", "It is so.", quirk, ask, why_not="" if ask else "It is unsafe.")
    monkeypatch.setitem(suite_for(box.cluster_id).probes, "mine", probe)
    ran = run("--check", "probe:mine", "--yes")
    (entry,) = report()["probes"]
    assert (ran.code, entry["outcome"], entry["assumption"]) == (code, outcome, "It is so.")
    assert entry.get("reason") == (None if ask else "It is unsafe.")
    assert f"Probes: 1 {outcome}." in ran.out


def refuse():
    raise OperationFailedError("Out of quota.")


PLANTED = [
    "arn:aws:iam::918273645546:role/walrus",
    "9182-7364-5546",
    "projects/narwhal-4711/zones/x",
    "7e57ab1e-0bad-4c0d-9e11-5ca1ab1e0001",
    "/subscriptions/x/resourceGroups/ocelot",
    "'pangolin'",
    '"Ada Tapir"',
    "tapir@capybara.example",
    "api.capybara.example:443",
    "https://capybara.example/x",
    "203.0.113.77",
    "2001:db8::77",
    "/home/wombat/.kube/config",
    "C:\\Users\\wombat",
    "AKIAQQQQWWWWEEEERRRR",
    "ya29.c2VjcmV0LXRva2Vu",
    "password=axolotl",
    "MC_zanzibar_westus",
    "Zanzibar",
    "quokka",
    "xylophone",
    "marmoset",
]
DENIALS = {
    "ack": "StatusForbidden",
    "aks": "AuthorizationFailed",
    "eks": "AccessDeniedException",
    "gke": "Forbidden",
}
TELLTALES = (
    "918273645546 7364 walrus narwhal 7e57ab1e ocelot pangolin tapir capybara 203.0.113 db8 wombat "
    "qqqq c2vj axolotl zanzibar quokka xylophone marmoset "
    "123456789012 sandbox 00000000- 127.0.0.1 arn: /tmp"
)


@pytest.mark.parametrize("cloud", CLOUDS)
def test_the_report_names_nothing_of_the_users(cli, nodepools_sandbox, monkeypatch, folder, cloud):
    box = nodepools_sandbox(cloud, cluster="zanzibar", clock="virtual")
    set_tick(box, 30)
    box.add_pool("quokka", size=1)
    said = f"QuotaExceeded: no room for {' and '.join(PLANTED)} in {box.cluster_id}"
    said += ", which needs eks:TagResource or container.clusters.get"

    def fails_late(scene):
        box.fail_next_operation(said)
        scene.create(size=1)

    def is_denied(scene):
        box.inject("denied", on="write")
        scene.create(size=1)

    monkeypatch.setitem(CHECKS, "mine_1", Check(fails_late))
    monkeypatch.setitem(CHECKS, "mine_2", Check(is_denied))
    probe = Probe("mine", "It is so.", None, lambda lab: (True, said))
    monkeypatch.setitem(suite_for(box.cluster_id).probes, "mine", probe)
    path = folder / "report.json"

    options = "--check", "mine", "--image", "marmoset", "--report", path, "--yes"
    ran = cli("conformance", box.cluster_id, *options)

    text = path.read_text()
    assert [each for each in PLANTED if ran.out.count(each) < 2] == []
    secrets = [*TELLTALES.split(), box.cluster_id.rpartition("/")[2]]
    assert [each for each in secrets if each in text.lower()] == []
    written = json.loads(text)
    late, denied = (each["error"] for each in written["checks"])
    assert "QuotaExceeded: no room for *** and" in late["text"]
    assert "needs eks:TagResource or container.clusters.get" in late["text"]
    assert denied["type"] == "AccessDeniedError"
    assert DENIALS[cloud] in json.dumps(denied["cause"])
    assert (written["cloud"], written["own_endpoint"]) == (cloud, True)
    assert all(written["versions"].values())
