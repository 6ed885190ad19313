"""Lists, a page at a time, and watches."""

import itertools
import json
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator

from nodepools.testing._http import Request, Response
from nodepools.testing._kubernetes.embedded.refusals import refusal
from nodepools.testing._kubernetes.embedded.routing import Target
from nodepools.testing._kubernetes.embedded.selectors import query_filter
from nodepools.testing._kubernetes.embedded.store import Change, Store
from nodepools.testing._kubernetes.objects import ApiError, Json, Object
from nodepools.testing._timeline import Timeline, VirtualTimeline

_OPEN_LISTS = 64


class Reader:
    def __init__(self, store: Store, timeline: Timeline) -> None:
        self._store = store
        self._timeline = timeline
        self._changed = threading.Condition(timeline.lock)
        self._era = 0
        self._unread: OrderedDict[str, tuple[int, list[Object]]] = OrderedDict()
        self._tokens = itertools.count(1)

    def observe(self, change: Change) -> None:
        self._changed.notify_all()

    def end_watches(self) -> None:
        with self._changed:
            self._era += 1
            self._changed.notify_all()

    def _matching(self, target: Target, request: Request) -> list[Object]:
        candidates = self._store.all(target.kind.name, target.namespace)
        return sorted(filter(_filter(target, request), candidates), key=lambda each: each.key)

    def page(self, target: Target, request: Request) -> Json:
        if not (token := request.param("continue")):
            version, objects = self._store.version, self._matching(target, request)
        elif token in self._unread:
            version, objects = self._unread[token]
        else:
            raise refusal(410, "The provided continue parameter is too old")
        limit = int(request.param("limit") or 0) or len(objects)
        metadata: dict[str, object] = {"resourceVersion": str(version)}
        if rest := objects[limit:]:
            metadata["continue"] = token = f"page-{next(self._tokens)}"
            if not (request.param("labelSelector") or request.param("fieldSelector")):
                metadata["remainingItemCount"] = len(rest)
            self._unread[token] = version, rest
            if len(self._unread) > _OPEN_LISTS:
                self._unread.popitem(last=False)
        implied = () if target.kind.custom else ("kind", "apiVersion")
        items = [
            {key: value for key, value in obj.items() if key not in implied}
            for obj in objects[:limit]
        ]
        header = {"kind": f"{target.kind.name}List", "apiVersion": target.kind.api_version}
        return header | {"metadata": metadata, "items": items}

    def watch(self, target: Target, request: Request) -> Response:
        """On virtual time, where nothing happens while a client waits, end after the backlog."""
        if request.param("sendInitialEvents"):
            raise refusal(422, "sendInitialEvents is forbidden for watch")
        since = int(request.param("resourceVersion") or 0)
        present = [] if since else self._matching(target, request)
        virtual = isinstance(self._timeline, VirtualTimeline)
        seconds = 0 if virtual else float(request.param("timeoutSeconds") or 0) or 1800
        until = self._timeline.time() + seconds
        changes = self._changes(since or self._store.version, until, self._era)
        lines = _lines(present, changes, _filter(target, request))
        return Response(200, lines, {"Content-Type": "application/json"})

    def _changes(self, seen: int, until: float, era: int) -> Iterator[Change]:
        store = self._store
        while True:
            with self._changed:
                if store.version <= seen and self._era == era:
                    self._changed.wait(max(until - self._timeline.time(), 0))
                if self._era != era:
                    return
                if (unseen := max(store.version - seen, 0)) > len(store.history):
                    raise refusal(410, f"too old resource version: {seen} ({store.version})")
                batch = list(itertools.islice(reversed(store.history), unseen))
                seen += unseen
            yield from reversed(batch)
            if self._timeline.time() >= until:
                return


def _filter(target: Target, request: Request) -> Callable[[Object], bool]:
    selected = query_filter(request.param("labelSelector"), request.param("fieldSelector"))
    return lambda obj: (
        obj["kind"] == target.kind.name
        and target.namespace in ("", obj.namespace)
        and selected(obj)
    )


def _lines(
    present: list[Object], changes: Iterator[Change], wanted: Callable[[Object], bool]
) -> Iterator[bytes]:
    def line(event: str, obj: Json) -> bytes:
        return json.dumps({"type": event, "object": obj}).encode() + b"\n"

    yield from (line("ADDED", obj) for obj in present)
    try:
        for change in changes:
            was = change.before is not None and wanted(change.before)
            if not change.gone and wanted(change.after):
                yield line("MODIFIED" if was else "ADDED", change.after)
            elif was:
                yield line("DELETED", change.after)
    except ApiError as error:
        yield line("ERROR", error.body)
