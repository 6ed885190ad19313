import json
import pickle

import pytest

import nodepools
from nodepools import Finding, NodePoolError, PartialFailureError, UnreachableError

ERRORS = [NodePoolError, *NodePoolError.__subclasses__()]


@pytest.mark.parametrize("kind", [kind for kind in ERRORS if kind.__name__ in nodepools.__all__])
def test_an_error_survives_pickling(kind):
    error = kind("No.", findings=[Finding("code", "Why.")], retryable=not kind.retryable)
    error.changes = ("cordoned 1 node",)
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), copy.to_dict()) == (kind, str(error), error.to_dict())


def test_everything_that_a_call_gives_is_ready_for_json(box, blue):
    events = []
    values = [blue.describe(), blue.cluster.describe(), blue.plan("delete")]
    values.append(blue.cluster.scale_to_zero(["blue"], on_event=events.append))
    for value in (*values, *events):
        assert json.loads(json.dumps(value.to_dict())) == value.to_dict()
        assert pickle.loads(pickle.dumps(value)).to_dict() == value.to_dict()


def test_a_partial_failure_travels_with_its_results(box):
    names = [box.add_pool(name, size=1).name for name in ("one", "two")]
    box.fail_next_operation("no")
    with pytest.raises(PartialFailureError) as failure:
        box.open_cluster().scale_to_zero(names, record=False)
    copy = pickle.loads(pickle.dumps(failure.value))
    assert json.dumps(copy.to_dict()) == json.dumps(failure.value.to_dict())


def test_the_sdks_error_is_the_cause(box):
    box.inject("denied", times=10)
    with pytest.raises(nodepools.AccessDeniedError) as refusal:
        box.open_pool("blue").describe()
    assert not type(refusal.value.__cause__).__module__.startswith(("nodepools", "builtins"))


@pytest.mark.parametrize(
    "text",
    [
        "GET https://sts.amazonaws.com/?Action=A&X-Amz-Signature=0123456789abcdef failed",
        "Authorization: Bearer 0123456789abcdef.x failed",
    ],
)
def test_a_credential_that_an_sdk_quotes_is_left_out(text):
    message = str(UnreachableError(text))
    assert "0123456789abcdef" not in message
    assert message.endswith("... failed")
