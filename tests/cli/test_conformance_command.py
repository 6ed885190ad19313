"""The conformance run is opt-in, tells the truth, and cleans up."""

import math

import pytest

from nodepools.testing.conformance import CHECKS, Check
from nodepools.testing.conformance.checks import expect


@pytest.fixture
def run(cli, box):
    box.add_pool("bystander")
    return lambda *options, **how: cli("conformance", box.cluster_id, *options, **how)


def test_it_creates_nothing_without_a_yes(run, box):
    unasked, declined = run(), run(answer="n\n")
    assert (unasked.code, declined.code, box.writes()) == (2, 10, [])
    assert "billable" in unasked.err
    assert "will bill you" in declined.err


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
    assert (run("--check", "nonesuch", "--yes").code, box.writes()) == (2, [])


def test_the_template_shapes_the_pools(run, monkeypatch):
    specs = []
    monkeypatch.setitem(CHECKS, "mine", Check(lambda scene: specs.append(scene.spec())))
    template = ["--machine-type", "big", "--subnet", "a,b", "--zone", "z", "--native", '{"x": 1}']
    run("--check", "mine", "--yes", *template)
    assert [(s.machine_type, s.subnets, s.zones, s.native) for s in specs] == [
        ("big", ("a", "b"), ("z",), {"x": 1})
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


def test_an_interrupt_still_cleans_up(run, box, monkeypatch):
    def interrupted(scene):
        scene.create(size=1)
        raise KeyboardInterrupt

    monkeypatch.setitem(CHECKS, "mine", Check(interrupted))
    assert (run("--check", "mine", "--yes").code, box.pools()) == (130, ["bystander"])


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
