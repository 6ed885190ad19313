"""The logger `nodepools` has each change at INFO, and each request and retry at DEBUG."""

import logging

from nodepools.events import Changed, NodeCordoned, PodEvicted
from tests.inside import exchanges


def lines(caplog, level):
    return [r.getMessage() for r in caplog.records if (r.name, r.levelno) == ("nodepools", level)]


def test_changes_requests_and_retries_are_logged_without_secrets(box, blue, caplog):
    caplog.set_level(logging.DEBUG, "nodepools")
    box.inject("server-error")
    events = []
    blue.delete(on_event=events.append)

    changes = [each for each in events if isinstance(each, Changed | NodeCordoned | PodEvicted)]
    assert lines(caplog, logging.INFO) == [str(each) for each in changes]
    debug = lines(caplog, logging.DEBUG)
    requests = [each for each in debug if each.startswith("request: ")]
    in_kubernetes = [each for each in requests if " /api/" in each or " /apis/" in each]
    assert any(each.endswith("/eviction") for each in in_kubernetes)
    assert len(requests) - len(in_kubernetes) >= len(box.requests())
    assert sum("did not take a request" in each for each in debug) >= 1
    headers = (each.request.headers for each in exchanges(box))
    secrets = {each.get("Authorization", "").split()[-1] for each in headers}
    assert not [each for each in secrets if each in "\n".join(debug)]
    assert "?" not in "".join(requests)
