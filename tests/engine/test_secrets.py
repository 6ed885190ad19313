"""A field that a cloud calls secret is in nothing that a call shows."""

import base64
import json
import traceback

import pytest

from nodepools import BlockedError, InvalidInputError, NodePoolError, PoolSpec
from nodepools.testing._http import Response
from tests.inside import inside

LIVE, WANTED = (base64.b64encode(f"join {each}".encode()).decode() for each in ("old", "new"))


def with_script(script, name="blue"):
    return PoolSpec(name, size=1, native={"kubernetes_config": {"user_data": script}})


def all_of(error):
    return "".join((*traceback.format_exception(error), repr(error), json.dumps(error.to_dict())))


def test_a_difference_names_the_field_and_neither_value(sandbox):
    cluster = sandbox("ack").open_cluster()
    cluster.ensure_pool(with_script(LIVE))
    pool, spec = cluster.pool("blue"), with_script(WANTED)
    (difference,) = pool.diff(spec)
    with pytest.raises(BlockedError, match="user_data differs") as error:
        cluster.ensure_pool(spec)
    whole_block = pool.diff(PoolSpec("blue", native={"kubernetes_config": "x"}))
    values = (spec, difference, whole_block, cluster.plan("ensure_pool", spec), pool.describe().raw)
    shown = repr(values) + all_of(error.value)
    assert (LIVE in shown, WANTED in shown) == (False, False)


def test_a_refusal_that_quotes_the_request(sandbox, monkeypatch):
    box = sandbox("ack")
    serve = inside(box).emulator.handle

    def quoting(request):
        refusal = {"code": "InvalidParameter", "message": f"Bad user_data: {WANTED}"}
        return Response.json(refusal, 400) if request.method == "POST" else serve(request)

    monkeypatch.setattr(inside(box).emulator, "handle", quoting)
    with pytest.raises(NodePoolError, match=r"Bad user_data: \(hidden\)") as error:
        box.open_cluster().ensure_pool(with_script(WANTED))
    assert WANTED not in all_of(error.value)


def test_an_operation_whose_failure_quotes_it(sandbox):
    box = sandbox("ack")
    box.fail_next_operation(f"Could not run {WANTED}")
    with pytest.raises(NodePoolError, match=r"Could not run \(hidden\)") as error:
        box.open_cluster().ensure_pool(with_script(WANTED))
    assert WANTED not in all_of(error.value)


def test_a_spec_of_the_wrong_type_is_not_quoted(gke):
    native = {"scaling_group": {"login_password": WANTED}}
    for slip in (
        lambda: PoolSpec("blue", native=json.dumps(native)),
        lambda: gke.open_cluster().ensure_pool({"name": "blue", "native": native}),
    ):
        with pytest.raises(InvalidInputError) as error:
            slip()
        assert WANTED not in str(error.value)


@pytest.mark.parametrize("verb", ["replace", "ensure_pool"])
def test_a_step_that_finds_an_earlier_failure(sandbox, verb):
    box = sandbox("ack")
    blue = box.add_pool("blue", size=1)
    spec = PoolSpec("green", size=1, native={"scaling_group": {"login_password": WANTED}})
    step = getattr(blue if verb == "replace" else blue.cluster, verb)
    box.fail_next_operation(f"Could not set {WANTED}")
    step(spec, wait=False)
    box.advance(600)
    with pytest.raises(NodePoolError, match=r"Could not set \(hidden\)") as error:
        step(spec, wait=False)
    assert WANTED not in all_of(error.value)


@pytest.mark.parametrize(
    ("cloud", "native"),
    [
        ("gke", {"config": {"metadata": {"token": LIVE}}}),
        ("ack", {"kubernetes_config": {"user_data": LIVE}}),
    ],
)
def test_a_failed_pool_whose_status_quotes_it(sandbox, cloud, native):
    box = sandbox(cloud)
    box.fail_next_operation(f"Could not run {LIVE}")
    box.open_cluster().ensure_pool(PoolSpec("blue", size=1, native=native), wait=False)
    box.advance(600)
    shown = json.dumps(box.open_pool("blue").describe().to_dict())
    assert ("Could not run (hidden)" in shown, LIVE in shown) == (True, False)
