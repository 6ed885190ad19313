"""What an error says is true, and safe to print."""

import math
from importlib.metadata import EntryPoint

import pytest

import nodepools
from nodepools import (
    AccessDeniedError,
    DeadlineError,
    Finding,
    InvalidInputError,
    MissingExtraError,
    NodePoolError,
    NotFoundError,
    UnreachableError,
)
from nodepools.events import Changed
from nodepools.provider import registry


def test_a_delete_that_was_sent_has_no_undo(sandbox):
    blue = sandbox("eks").add_pool("blue", size=1)
    with pytest.raises(DeadlineError) as error:
        blue.delete(timeout=60)
    assert error.value.changes[-1].endswith("delete the pool")
    assert error.value.advice == "Call delete() again to go on."


def test_a_delete_that_was_refused_can_be_undone(gke):
    blue = gke.add_pool("blue", size=1)
    gke.inject("denied", times=math.inf, on="write")
    with pytest.raises(AccessDeniedError) as error:
        blue.delete()
    assert error.value.advice == "Call delete() again to go on, or restore() to go back."
    gke.heal()
    blue.restore()
    assert gke.cordoned() == []


def test_growth_that_timed_out_says_that_machines_may_start(box):
    blue = box.add_pool("blue", size=2)
    with pytest.raises(DeadlineError) as error:
        blue.scale(4, timeout=15)
    assert error.value.advice == (
        "Call scale() again to go on, or scale(2) to go back. "
        f"Machines of {blue.id} may still start, and be billed."
    )


def test_a_creation_that_timed_out_says_that_machines_may_start(box, spec):
    with pytest.raises(DeadlineError, match=r"/blue may still start"):
        box.open_cluster().ensure_pool(spec("blue", size=2), timeout=15)


def test_a_park_without_a_record_is_undone_from_the_copy(box, blue):
    with pytest.raises(DeadlineError, match=r"restore\(to=\.\.\.\) to go back") as error:
        blue.scale_to_zero(record=False, timeout=60)
    blue.restore(to=error.value.to_dict())
    assert blue.describe().autoscaling == nodepools.Autoscaling(1, 5)


def test_advice_names_no_option_that_was_passed_or_that_the_verb_lacks(gke):
    gke.add_pool("blue", size=1)
    gke.stop_api_server()
    with pytest.raises(UnreachableError) as error:
        gke.open_pool("blue", kubeconfig=gke.kubeconfig).drain()
    assert "Pass a kubeconfig" not in str(error.value)
    assert "drain=False" not in str(error.value)
    with pytest.raises(UnreachableError, match=r"Pass a kubeconfig.*drain=False"):
        gke.open_pool("blue").delete()


def test_a_listeners_error_is_not_taken_for_the_calls_own(gke):
    names = [gke.add_pool(name, size=1).name for name in ("a", "b")]
    own = NotFoundError("The listener's own.")

    def listener(event):
        if isinstance(event, Changed):
            raise own

    with pytest.raises(NotFoundError) as error:
        gke.open_cluster().delete_pools(names, on_event=listener)
    assert error.value is own
    assert (own.results, own.advice) == ({}, "")
    assert own.__notes__[0].startswith("Changed so far: ")


def test_a_clouds_words_cannot_drive_the_terminal_or_flood_it():
    forged = "\x1b[2J\r\nERROR: forged" + "x" * 5_000_000 + " the cause"
    error = NodePoolError(forged, findings=[Finding("pool-problem", forged)])
    lines = str(error).splitlines()
    assert [line.isprintable() and line.endswith("the cause") for line in lines] == [True, True]
    assert len(str(error)) < 10_000


def test_a_broken_provider_stops_no_other_cloud(monkeypatch):
    broken = EntryPoint("acme", "no_such_module:PROVIDER", "nodepools.providers")
    entries = (broken, *registry._entry_points())
    monkeypatch.setattr(registry, "_entry_points", lambda: entries)
    arn = "arn:aws:eks:eu-west-1:123456789012:nodegroup/prod/blue"
    assert nodepools.open_pool(arn).id == "eks://123456789012/eu-west-1/prod/blue"
    with pytest.raises(InvalidInputError, match=r"is not an id.*acme.*cannot be loaded"):
        nodepools.open_pool("blue")
    with pytest.raises(MissingExtraError, match="no_such_module"):
        nodepools.open_pool("acme://a/b")


def test_an_idle_autoscaled_pool_is_not_told_to_park(gke):
    blue = gke.add_pool("blue", size=0, autoscaling=nodepools.Autoscaling(0, 6))
    with pytest.raises(DeadlineError) as error:
        blue.scale(4, timeout=15)
    assert "go back" not in error.value.advice


def test_a_replacement_that_has_moved_nothing_is_undone_by_deleting_it(gke):
    with pytest.raises(DeadlineError, match=r"or delete\(\) on green to go back"):
        gke.add_pool("blue").replace(nodepools.PoolSpec("green"), timeout=15)


def test_a_refusal_names_the_freeze_of_an_earlier_call(box, blue, codes):
    blue.drain(stop_growth=True)
    blue.uncordon()
    box.stop_api_server()
    with pytest.raises(UnreachableError) as error:
        blue.delete()
    assert "has-record" in codes(error.value)
