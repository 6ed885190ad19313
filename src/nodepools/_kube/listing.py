"""Reading whole collections a page at a time, and making requests side by side."""

import marshal
import math
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar

from nodepools._kube.client import API_SERVER, JSON, ApiError, KubeClient, Object
from nodepools._kube.nodes import Node
from nodepools._kube.replies import unusable
from nodepools._kube.shapes import parsed
from nodepools._model.errors import UnreachableError
from nodepools._runtime import Context, RetryableError, Wait

T = TypeVar("T")

NODES = "/api/v1/nodes"
PODS = "/api/v1/pods"

_PAGE = 500
_MOST_PAGES = 10_000
_MOST_OBJECTS = 1_000_000
_AT_ONCE = 16
METADATA = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{JSON}"


class ObjectList(NamedTuple, Generic[T]):
    items: list[T]
    version: int
    """0 if it is no number, which an aggregated API is free to send."""


def read_pages(
    client: KubeClient,
    path: str,
    parse: Callable[[Object], T],
    query: Mapping[str, object],
    accept: str = JSON,
) -> ObjectList[T]:
    """Read a collection. Each page is parsed and dropped before the next, to bound memory.

    Only parsing fills memory, so it waits where the server has not said that the list will end.
    """
    items: list[T] = []
    packed: list[bytes] = []
    promised = _MOST_OBJECTS
    with client.allowance.share(f"GET {path}") as hold:
        try:
            for page, meta in _pages(client, path, query, accept):
                client.deadline.check()
                left = meta.get("remainingItemCount", 0)
                total = len(items) + len(page) + left
                promised = min(promised, total)
                if packed or (meta.get("continue") and (left <= 0 or total > promised)):
                    packed.append(zlib.compress(marshal.dumps(page), 1))
                    hold(sum(map(len, packed)))
                else:
                    items += (parsed(path, parse, raw) for raw in page)
            for each in packed:
                client.deadline.check()
                items += (parsed(path, parse, raw) for raw in marshal.loads(zlib.decompress(each)))
        finally:
            packed.clear()  # An error's traceback would keep it.
    version = meta.get("resourceVersion", "")
    return ObjectList(items, int(version) if version.isdecimal() and len(version) < 40 else 0)


def _pages(
    client: KubeClient, path: str, query: Mapping[str, object], accept: str
) -> Iterator[tuple[list[Object], Object]]:
    """Yield each page's items and metadata."""
    position: dict[str, str] = {}
    count = 0
    for _ in range(_MOST_PAGES):
        try:
            paging = {**query, "limit": _PAGE, **position}
            page = client.request("GET", path, query=paging, accept=accept)
        except ApiError as error:
            if error.status == 410:
                raise RetryableError("the list expired while it was being read") from error
            raise
        if "items" not in page:
            raise UnreachableError(f"What answered for {API_SERVER} gave no list for {path}.")
        meta, count = page.get("metadata", {}), count + len(page["items"])
        if count + meta.get("remainingItemCount", 0) > _MOST_OBJECTS:
            raise unusable(f"GET {path}", f"passes the limit of {_MOST_OBJECTS:,} objects")
        yield page["items"], meta
        if not (token := meta.get("continue")):
            return
        position = {"continue": token}
    raise unusable(f"GET {path}", f"passes the limit of {_MOST_PAGES:,} pages")


async def list_objects(
    ctx: Context, client: KubeClient, path: str, *, metadata_only: bool = False, **query: object
) -> list[Object]:
    """Return every object in a collection, as the server sent it."""
    accept = METADATA if metadata_only else JSON
    return (
        await ctx.fetch(API_SERVER, lambda: read_pages(client, path, dict, query, accept))
    ).items


async def list_nodes(ctx: Context, client: KubeClient) -> list[Node]:
    """Return every node in the cluster."""
    return (await ctx.fetch(API_SERVER, lambda: read_pages(client, NODES, Node.parse, {}))).items


async def fetch_all(ctx: Context, requests: Sequence[Callable[[], T]]) -> list[T]:
    """Like `Context.fetch`, for several requests side by side."""
    answers: dict[int, T] = {}
    await fetch_each(ctx, requests, answers.__setitem__)
    return [answers[index] for index in range(len(requests))]


async def fetch_each(
    ctx: Context,
    requests: Sequence[Callable[[], T]],
    take: Callable[[int, T], object],
    in_doubt: Callable[[int], object] = lambda index: None,
    settles: Callable[[int, T], bool] = lambda index, answer: True,
) -> None:
    """Hand over each answer with its request's index, however the task ends.

    `in_doubt` is then told of each request that may have had its effect, and got no answer.
    The answer to its repeat ends that doubt only if it `settles` it.
    """
    unanswered = dict(enumerate(requests))
    backoff = ctx.backoff(API_SERVER)
    doubtful: set[int] = set()
    sent: dict[int, Future[T]] = {}
    try:
        while unanswered:
            sent.clear()
            try:
                for index in islice(unanswered, _AT_ONCE):
                    sent[index] = ctx.spawn(unanswered[index])
                await until_done(sent.values())
            finally:
                for index, future in sent.items():
                    if is_in_doubt(future):
                        doubtful.add(index)
                    elif not future.exception():
                        del unanswered[index]
                        if index in doubtful and settles(index, future.result()):
                            doubtful.remove(index)
                        take(index, future.result())
            if retryable := retryable_among(sent.values()):
                await backoff.after(retryable)
    finally:
        for index in sorted(doubtful):
            in_doubt(index)


async def until_done(requests: Collection[Future[Any]]) -> None:
    await Wait(math.inf, until=lambda: all(map(Future.done, requests)), is_request=True)


def is_in_doubt(request: Future[Any]) -> bool:
    return not request.done() or isinstance(request.exception(), UnreachableError)


def retryable_among(requests: Collection[Future[Any]]) -> RetryableError | UnreachableError | None:
    """Return a failure that is worth another attempt. Raise one that is not."""
    retryable = None
    for failure in filter(None, map(Future.exception, requests)):
        if not isinstance(failure, RetryableError | UnreachableError):
            raise failure
        retryable = failure
    return retryable
