"""What an earlier call, or a later release, has left in the cluster."""

import pytest

from nodepools import BlockedError, DeadlineError, NotFoundError
from nodepools.testing._http import Response
from tests.inside import inside


def replicas(stage):
    return stage.get("Deployment", "cart")["spec"]["replicas"]


@pytest.mark.parametrize(
    ("verb", "regrown"),
    [("delete", False), ("drain", False), ("uncordon", False), ("uncordon", True)],
)
@pytest.mark.parametrize(
    ("stage", "options"), [("gke", {}), ("aks", {"deallocate": True})], indirect=["stage"]
)
def test_a_surge_is_taken_back_after_its_machine_has_gone(stage, options, verb, regrown):
    blue = stage.pool("blue", **options)
    stage.app("cart", pace={"start": 60})
    stage.pool("green")
    with pytest.raises(DeadlineError):
        blue.delete(timeout=20)
    for size in (0, 1)[: 1 + regrown]:
        stage.box.resize_pool("blue", size)
        stage.box.advance(300)
    assert replicas(stage) == 2
    getattr(blue, verb)()
    assert replicas(stage) == 1


@pytest.fixture
def deleted(stage):
    """A pool that someone else has deleted, while a Deployment had a replica added for it."""
    blue = stage.pool("blue")
    stage.app("cart", pace={"start": 60})
    stage.pool("green")
    with pytest.raises(DeadlineError):
        blue.delete(timeout=20)
    stage.box.remove_pool("blue")
    stage.box.advance(300)
    assert replicas(stage) == 2
    return blue


def test_a_surge_is_taken_back_after_someone_else_has_deleted_the_pool(stage, deleted):
    assert deleted.delete().changed
    assert replicas(stage) == 1


@pytest.mark.parametrize("verb", ["drain", "uncordon", "scale_to_zero", "restore"])
def test_so_it_is_by_a_call_that_fails_for_want_of_the_pool(stage, deleted, verb):
    with pytest.raises(NotFoundError) as caught:
        getattr(stage.box.open_pool("blue"), verb)()
    assert (caught.value.changed, replicas(stage)) == (True, 1)


def test_and_by_a_drain_that_accepts_its_absence(stage, deleted):
    assert deleted.drain(missing_ok=True).changed
    assert replicas(stage) == 1


def test_a_webhook_that_keeps_the_surge_does_not_fail_that_delete(stage, deleted, codes):
    server = inside(stage.box).api_server
    answer = server.handler
    denial = {"kind": "Status", "code": 400, "message": 'admission webhook "freeze" denied it'}
    server.handler = lambda r: Response.json(denial, 400) if r.method == "PATCH" else answer(r)

    assert "surge" in codes(deleted.delete())
    assert replicas(stage) == 2


@pytest.mark.parametrize("verb", ["delete", "drain", "uncordon"])
def test_a_later_releases_surge_is_an_error(stage, verb):
    blue = stage.pool("blue")
    stage.app("cart")
    stage.pool("green")
    stage.patch("Deployment", "cart", metadata={"labels": {"nodepools/surge": "v2.1.x"}})
    with pytest.raises(BlockedError) as caught:
        getattr(blue, verb)()
    assert (stage.blockers(caught.value), caught.value.changed) == ({"unreadable-record"}, False)


def cordon_as_a_later_release(stage, pool):
    metadata = {"annotations": {"nodepools/cordon": '{"v": 3}'}}
    stage.patch(
        "Node", stage.box.machines(pool)[0], metadata=metadata, spec={"unschedulable": True}
    )


@pytest.mark.parametrize(
    ("verb", "pool"), [("uncordon", "blue"), ("delete", "blue"), ("delete", "green")]
)
def test_so_is_its_cordon(stage, verb, pool):
    blue = stage.pool("blue")
    stage.pool("green")
    cordon_as_a_later_release(stage, pool)
    stage.assert_refused(blue, "unreadable-record", verb)


def test_also_for_restore(stage):
    blue = stage.pool("blue")
    cordon_as_a_later_release(stage, "blue")
    with pytest.raises(BlockedError, match="unreadable-record"):
        blue.restore()


def test_one_that_appears_during_a_drain_is_not_overwritten(stage):
    blue = stage.pool("blue")
    stage.app("web", 4)
    stage.pool("green")
    later = stage.at_first_eviction(lambda: cordon_as_a_later_release(stage, "blue"))
    with pytest.raises(BlockedError, match="unreadable-record"):
        blue.drain(on_event=later)
