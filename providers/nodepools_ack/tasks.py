"""ACK's tasks: following one that we started, and finding one that failed earlier."""

import math
import re
from collections.abc import Collection
from typing import Any

from nodepools.provider import Json, Poll, at, follow
from nodepools_ack.client import LARGEST_PAGE, AckClient

CREATE = "nodepool_create"
UPDATE = "nodepool_update"
SCALE_OUT = "nodepool_scaleout"
SCALE_IN = "nodepool_scalein"
REMOVE_NODES = "nodepool_node_remove"
DELETE = "nodepool_delete"
DELETE_CLUSTER = "cluster_delete"

_AT_REST = ("active", "failed", "delete_failed")
_FAILED = ("fail", "failed")
_SCALING_ERROR = re.compile(r"Scal(e|ing)|NoStock")


def start(client: AckClient, action: str, subject: str, **request: Any) -> Poll:
    """Send a write, and return the way to follow its task. `subject` is for messages."""
    reply = client.call(action, **request)
    task, pool = reply.get("task_id"), request.get("pool") or reply.get("nodepool_id")

    def outcome() -> str | None:
        client.waits = True
        if not (info := _described(client, task)):  # The pool's own state is the next best thing.
            found = client.pool(request["cluster"], pool) if pool else None
            return "" if not found or at(found, "status.state") in _AT_REST else None
        if info["state"] in _FAILED:
            return _reason(info)
        return None if info["state"] == "running" else ""

    return follow(f"ACK's task {task} on {subject}", outcome)


def last_failure(
    client: AckClient, cluster: str, target: str, types: Collection[str]
) -> str | None:
    """Return why a task of such a type failed, unless one on its target has succeeded since."""

    def is_on_target(task: Json) -> bool:
        """The list does not say what a task works on, so each takes a request to find out."""
        return bool(at(_described(client, task.get("task_id")) or {}, "target.id") == target)

    tasks = _latest(client, cluster)
    for newer, task in enumerate(tasks):
        if task.get("state") in _FAILED and _is_of(task, types) and is_on_target(task):
            since = (each for each in tasks[:newer] if each.get("state") not in _FAILED)
            return None if any(map(is_on_target, since)) else _reason(task)
    return None


def _is_of(task: Json, types: Collection[str]) -> bool:
    """A resize is sent as an update, and may be typed as one. Its error then tells."""
    if task.get("task_type") == UPDATE and _SCALING_ERROR.search(at(task, "error.code") or ""):
        return SCALE_OUT in types or SCALE_IN in types
    return task.get("task_type") in types


def _latest(client: AckClient, cluster: str) -> list[Json]:
    """Return a page of the cluster's latest tasks, newest first, or none if they are hidden."""

    def page(number: int) -> tuple[list[Json], int]:
        query = {"page_number": number, "page_size": LARGEST_PAGE}
        reply = client.call_if_allowed("DescribeClusterTasks", query=query, cluster=cluster) or {}
        return reply.get("tasks") or [], at(reply, "page_info.total_count") or 0

    def order(tasks: list[Json]) -> int:
        """Positive if the oldest comes first. ACK does not say which does."""
        first, last = (tasks[end].get("created") or "" for end in (0, -1))
        return (first < last) - (first > last)

    tasks, total = page(1)
    if not tasks or order(tasks) < 0:
        return tasks
    pages = math.ceil(total / LARGEST_PAGE)
    for number in range(max(pages - 1, 2), pages + 1):
        tasks += page(number)[0]
    return (tasks[::-1] if order(tasks) > 0 else tasks)[:LARGEST_PAGE]


def _described(client: AckClient, task: str | None) -> Json | None:
    return client.call_if_allowed("DescribeTaskInfo", task=task) if task else None


def _reason(task: Json) -> str:
    words = filter(None, (at(task, "error.code"), at(task, "error.message")))
    return ": ".join(words) or "ACK gives no reason."
