"""A reply of the wrong shape, or one with no end, is an error that names the cause."""

import copy
import gzip
import itertools
import json
import logging
import subprocess
import sys
import threading
import time
from contextlib import closing
from email.utils import formatdate

import pytest
from urllib3.connection import HTTPConnection

from nodepools import NodePoolError, UnreachableError, open_nodes
from nodepools._kube import KubeClient, Node, client, listing, transport
from nodepools._kube.informer import Informer, Store
from nodepools._kube.listing import NODES, ObjectList, read_pages
from nodepools._runtime import Context, Expired, RetryableError, Runtime, Wait
from nodepools.testing._http import Response, Server
from nodepools.testing._kubernetes.credentials import write_kubeconfig

NODE = {"metadata": {"name": "n", "uid": "n", "resourceVersion": "1", "labels": {"pool": "blue"}}}


@pytest.fixture
def server(tmp_path):
    with closing(Server(lambda request: Response(404))) as server:
        server.kubeconfig = write_kubeconfig(tmp_path / "config", server.url, "")
        yield server


@pytest.fixture
def run():
    run = Context(Runtime(), 120)
    with run.cleanup:
        yield run


@pytest.fixture
def kube(run, server):
    return KubeClient.from_kubeconfig(run, server.kubeconfig, None)


def node(**changes):
    changed = copy.deepcopy(NODE)
    for path, value in changes.items():
        part, key = path.split("_")
        changed.setdefault(part, {})[key] = value
    return changed


def page(*items, **metadata):
    return {"items": items, "metadata": metadata}


def nested(levels):
    return json.loads("[" * levels + "]" * levels)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b"[" * 50_000 + b"]" * 50_000, "nested more than 200 levels"),
        (page(node(spec_extra=nested(197))), "nested more than 200 levels"),
        ({"items": 7}, "items is not a list"),
        ({"items": [], "metadata": []}, "metadata is not an object"),
        (page(**{"continue": 7}), "metadata.continue is not text"),
        (page(None), r"items\[0\] is not an object"),
        (page(NODE, {}), r"items\[1\].metadata is missing"),
        (page(node(metadata_name=None)), "metadata.name is missing"),
        (page(node(metadata_labels=["pool"])), "metadata.labels is not an object"),
        (page(node(metadata_resourceVersion="x")), "resourceVersion is not a number"),
        (page(node(metadata_creationTimestamp="today")), "creationTimestamp is not a time"),
        (page(node(spec_providerID=7)), "spec.providerID is not text"),
        (page(node(status_allocatable={"cpu": "lots"})), "allocatable.cpu is not a quantity"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_list_of_the_wrong_shape(server, reply, cause):
    server.handler = lambda _: (
        Response(200, reply) if type(reply) is bytes else Response.json(reply)
    )
    with pytest.raises(UnreachableError, match=f"GET /api/v1/nodes .*{cause}") as caught:
        open_nodes("pool=blue", kubeconfig=server.kubeconfig).plan("uncordon")
    assert not caught.value.retryable


def test_nulls_brackets_in_text_and_nesting_up_to_the_limit_are_read(server, kube):
    odd = node(
        spec_providerID=None,
        spec_extra=nested(196),
        metadata_annotations={"a": '\\"' + "[{" * 500 + "\\", "b": "]" * 9},
    )
    server.handler = lambda _: Response.json({"items": [odd], "metadata": None})
    assert [each.provider_id for each in read_pages(kube, NODES, Node.parse, {}).items] == [""]


def test_a_field_that_only_a_parser_knows_is_named(server, kube):
    server.handler = lambda _: Response.json(page(NODE))
    with pytest.raises(UnreachableError, match="in n, 'novelty' is missing"):
        read_pages(kube, NODES, lambda raw: raw["novelty"], {})


@pytest.mark.parametrize(
    ("method", "path", "reply", "cause"),
    [
        ("GET", "/api/v1/namespaces/shop", {}, "metadata is missing"),
        ("PATCH", f"{NODES}/n", node(spec_taints=[{}]), r"taints\[0\].key is missing"),
        ("GET", "/api/v1/namespaces/a/configmaps/b", NODE | {"data": []}, "data is not an object"),
        ("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", {}, "status is missing"),
        ("GET", "/apis/a.test/v1/namespaces/a/bs/c/scale", {"spec": 1}, "spec is not an object"),
        ("GET", "/apis", {}, "groups is missing"),
        ("GET", "/apis/apps/v1", {}, "resources is missing"),
        ("GET", "/api/v1", {"resources": [{"name": "pods"}]}, "kind is missing"),
    ],
)
def test_one_object_of_the_wrong_shape(server, kube, method, path, reply, cause):
    server.handler = lambda _: Response.json(reply)
    with pytest.raises(UnreachableError, match=cause):
        kube.request(method, path)


def test_a_refusal_of_the_wrong_shape_is_still_a_refusal(server, kube):
    body = {"message": "no" * 1_000_000, "details": "none"}
    server.handler = lambda _: Response.json(body, 404, {"Retry-After": "9" * 5000})
    with pytest.raises(NodePoolError, match="404: nono") as caught:
        kube.request("GET", f"{NODES}/n")
    assert not caught.value.says_absent
    assert len(caught.value.said) <= 4000


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ({"type": "ADDED"}, "object is missing"),
        ({"type": "BOOKMARK", "object": {"metadata": {}}}, "resourceVersion is missing"),
        ({"type": "MODIFIED", "object": node(metadata_uid=[])}, "uid is not text"),
        ({"type": [], "object": NODE}, "no known type"),
    ],
)
def test_an_event_of_the_wrong_shape(server, run, kube, event, cause):
    server.handler = lambda _: Response(200, json.dumps(event).encode() + b"\n")
    informer = Informer(run, kube)

    async def follow():
        await informer.follow([Store(NODES, Node.parse)])
        await Wait(60, until=informer.has_events)
        await informer.follow([])

    with pytest.raises(UnreachableError, match=f"a watch of {NODES} .*{cause}"):
        run.run(follow())


def test_a_page_of_100_mib_is_read(server, kube):
    big = json.dumps(page(*[node(metadata_annotations={"a": "x" * 210_000})] * 500)).encode()
    server.handler = lambda _: Response(200, gzip.compress(big, 1), {"Content-Encoding": "gzip"})
    assert len(read_pages(kube, NODES, Node.parse, {}).items) == 500


@pytest.mark.parametrize("remaining", [lambda left: left, lambda left: 1, lambda left: None])
def test_pages_come_whole_and_in_order_whatever_is_said_to_remain(server, kube, remaining):
    def answer(request):
        at = int(request.param("continue", "0"))
        more = {"continue": str(at + 1), "remainingItemCount": remaining(4 - at)} if at < 4 else {}
        return Response.json(page(node(metadata_name=f"n{at}"), resourceVersion="9", **more))

    server.handler = answer
    nodes, version = read_pages(kube, NODES, Node.parse, {})
    assert ([each.name for each in nodes], version) == (["n0", "n1", "n2", "n3", "n4"], 9)


@pytest.mark.parametrize(("remaining", "parsed"), [(None, 0), (900_000, 1)])
def test_a_list_that_comes_no_nearer_to_its_end_is_not_parsed(
    server, kube, monkeypatch, remaining, parsed
):
    monkeypatch.setattr(listing, "_MOST_PAGES", 20)
    endless, seen = page(NODE, remainingItemCount=remaining, **{"continue": "more"}), []
    server.handler = lambda _: Response.json(endless)
    with pytest.raises(UnreachableError, match="limit"):
        read_pages(kube, NODES, seen.append, {})
    assert len(seen) == parsed


def test_a_watch_that_tells_more_than_is_taken_in_is_ended(server, run, kube):
    events = (json.dumps({"type": "MODIFIED", "object": NODE}).encode() + b"\n") * 100
    server.handler = lambda _: Response(200, itertools.repeat(events, 500))
    informer = Informer(run, kube)
    with pytest.raises(RetryableError, match="more than can be taken in"):
        informer._listen(Store(NODES, Node.parse), 0)


def test_empty_pages_do_not_go_on_for_ever(server, kube, monkeypatch):
    monkeypatch.setattr(listing, "_MOST_PAGES", 20)
    server.handler = lambda _: Response.json(page(**{"continue": "more"}))
    with pytest.raises(UnreachableError, match="limit of 20 pages"):
        read_pages(kube, NODES, Node.parse, {})


MEASURED = """
import resource, sys, nodepools
try:
    nodepools.open_nodes("pool=blue", kubeconfig=sys.argv[1]).drain(timeout=600)
except nodepools.NodePoolError as error:
    print(error)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
"""
# A process starts with its parent's peak, so a small one stands in between.
LAUNCHER = "import subprocess, sys; subprocess.run([sys.executable, '-c', *sys.argv[1:]])"
MIB = b" " * (1 << 20)
FULL_PAGE = json.dumps(page(*[NODE] * 5000, **{"continue": "more"})).encode()
ENDLESS = {
    "body": lambda: Response(200, itertools.repeat(MIB)),
    "refusal": lambda: Response(500, itertools.repeat(MIB)),
    "gzip": lambda: Response(
        200, itertools.repeat(gzip.compress(MIB * 20)), {"Content-Encoding": "gzip"}
    ),
    "pages": lambda: Response(200, FULL_PAGE),
}


@pytest.mark.skipif(sys.platform != "linux", reason="Peak memory is counted in other units.")
@pytest.mark.parametrize("endless", ENDLESS)
def test_an_endless_reply_is_refused_within_300_mb(server, endless):
    def answer(request):
        if endless == "pages" and request.path != NODES:
            return Response.json(page() | {"status": {"allowed": True}} | NODE)
        return ENDLESS[endless]()

    server.handler = answer
    command = [sys.executable, "-c", LAUNCHER, MEASURED, server.kubeconfig]
    *said, peak = subprocess.check_output(command, text=True).splitlines()
    assert "passes the limit of" in said[0]
    assert int(peak) < 280


def test_an_endless_line_of_a_watch_is_refused_and_its_memory_given_back(server, kube):
    server.handler = lambda _: ENDLESS["body"]()
    with pytest.raises(UnreachableError, match=r"a watch of .* limit of 128 MiB"):
        list(kube.watch(NODES, {}))
    server.handler = lambda _: Response(200, MIB + json.dumps(NODE).encode())
    assert kube.request("GET", f"{NODES}/n") == NODE


def test_a_watch_is_given_up_soon_after_it_should_have_ended(server, kube, monkeypatch):
    assert client._WATCH_SECONDS < client._WATCH_SILENCE <= 30
    monkeypatch.setattr(client, "_WATCH_SILENCE", 0.1)
    monkeypatch.setattr("nodepools._runtime.clock._LONGEST_REQUEST", 0.1)
    over = threading.Event()
    server.handler = lambda _: Response(200, (b"\n" * over.wait(20) for _ in range(1)))
    with pytest.raises(UnreachableError, match="timed out"):
        list(kube.watch(NODES, {}))
    over.set()


@pytest.mark.parametrize(("reuse_seconds", "connections"), [(3600, 1), (0, 2)])
def test_a_connection_that_has_lain_idle_is_not_trusted(
    server, kube, monkeypatch, reuse_seconds, connections
):
    monkeypatch.setattr(transport, "_REUSE_SECONDS", reuse_seconds)
    threads = set()
    server.handler = lambda _: threads.add(threading.current_thread()) or Response.json(NODE)
    for _ in range(2):
        kube.request("GET", f"{NODES}/n")
    assert len(threads) == connections


@pytest.mark.parametrize(
    ("header", "least", "most"),
    [(lambda: "7", 7, 7), (lambda: formatdate(time.time() + 600, usegmt=True), 500, 600)],
)
def test_retry_after_is_read_as_seconds_or_as_a_date(server, kube, header, least, most):
    server.handler = lambda _: Response.json({}, 429, {"Retry-After": header()})
    with pytest.raises(RetryableError) as caught:
        kube.request("GET", NODES)
    assert least <= caught.value.after <= most


def test_each_request_is_logged_without_its_query(server, kube, caplog):
    server.handler = lambda r: Response(200) if r.param("watch") else Response.json(page())
    with caplog.at_level(logging.DEBUG, "nodepools"):
        read_pages(kube, NODES, Node.parse, {"labelSelector": "a=b"})
        list(kube.watch(NODES, {}))
    assert caplog.messages == [f"request: GET {NODES}"] * 2


def test_nothing_is_sent_on_a_connection_that_is_made_after_the_call_has_ended(
    server, run, kube, monkeypatch
):
    connect, asked = HTTPConnection.connect, []
    server.handler = lambda request: asked.append(request) or Response.json(NODE)
    monkeypatch.setattr(HTTPConnection, "connect", lambda c: run.deadline.expire() or connect(c))
    with pytest.raises(Expired):
        kube.request("PATCH", f"{NODES}/n", body={})
    assert not asked


def test_tasks_share_a_list_only_if_it_begins_after_they_have_asked(server, run, kube):
    asked, answer, seen = threading.Event(), threading.Event(), {}
    versions, store, informer = itertools.count(1), Store(NODES, Node.parse), Informer(run, kube)

    def list_slowly(request):
        version = str(next(versions))
        asked.set()
        run.wake()
        answer.wait(60)
        return Response.json(page(resourceVersion=version))

    async def refresh(name, is_late):
        if is_late:
            await Wait(60, until=asked.is_set)
            answer.set()
        await informer.refresh([store])
        seen[name] = store.version

    server.handler = list_slowly
    run.run(run.together([refresh(name, name > "b") for name in "abcd"]))
    assert (seen["a"], seen["c"], seen["d"], next(versions)) == (1, 2, 2, 3)


def test_a_late_list_undoes_neither_an_event_nor_what_a_write_has_told():
    def at(version, name):
        return Node.parse(node(metadata_name=name, metadata_resourceVersion=str(version)))

    store = Store(NODES, Node.parse)
    store.replace(ObjectList([at(1, "patched"), at(2, "gone")], 2), tuple)
    store.offer(at(5, "patched"))
    store.drop(at(2, "gone"))
    store.replace(ObjectList([at(1, "patched"), at(2, "gone")], 3), tuple)
    store.apply("ADDED", at(6, "joined"), 6)
    store.replace(ObjectList([at(1, "patched")], 4), tuple)
    assert {name: each.version for name, each in store.items.items()} == {"patched": 5, "joined": 6}
