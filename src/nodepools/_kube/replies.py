"""Reading a reply's bytes, within limits of size and nesting."""

import json
import re
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

from nodepools._model.errors import UnreachableError

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse

API_SERVER = "the Kubernetes API server"

Object: TypeAlias = dict[str, Any]

_MOST_BYTES = 128 << 20
_DEEPEST = 200
_READ = 1 << 16
_GZIP_READ = 1 << 12  # It may inflate a thousandfold.
_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_ALL_BUT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


class UnusableReplyError(UnreachableError):
    """A reply is too large or has the wrong shape. Asking again would bring the same."""

    retryable = False


def unusable(request: str, fault: str) -> UnusableReplyError:
    return UnusableReplyError(f"The reply of {API_SERVER} to {request} {fault}.")


class Allowance:
    """The memory that unfinished replies may take. It is shared, as they are read side by side."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._taken = 0

    @contextmanager
    def share(self, request: str) -> Iterator[Callable[[int], None]]:
        """Yield a function that is told how many bytes one reply holds at present."""
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            with self._lock:
                if size > held and self._taken + size - held > _MOST_BYTES:
                    raise unusable(request, f"passes the limit of {_MOST_BYTES >> 20} MiB")
                self._taken, held = self._taken + size - held, size

        try:
            yield hold
        finally:
            hold(0)


def read_object(request: str, response: "BaseHTTPResponse", allowance: Allowance) -> Object:
    with _buffer(request, allowance) as (data, hold):
        for chunk in _chunks(response):
            hold(len(data) + len(chunk))
            data += chunk
        return _decoded(request, data, response.status)


def read_lines(
    request: str, response: "BaseHTTPResponse", allowance: Allowance
) -> Iterator[list[Object]]:
    """Yield the objects of a stream, one to a line, in batches as they come."""
    with _buffer(request, allowance) as (unfinished, hold):
        for chunk in _chunks(response):
            hold(len(unfinished) + len(chunk))
            unfinished += chunk
            if b"\n" in chunk:
                *lines, unfinished[:] = unfinished.split(b"\n")
                hold(len(unfinished))
                yield [_decoded(request, line, response.status) for line in lines if line.strip()]


@contextmanager
def _buffer(
    request: str, allowance: Allowance
) -> Iterator[tuple[bytearray, Callable[[int], None]]]:
    data = bytearray()
    with allowance.share(request) as hold:
        try:
            yield data, hold
        finally:
            data.clear()  # An error's traceback would keep it.


def _chunks(response: "BaseHTTPResponse") -> Iterator[bytes]:
    if response.headers.get("Content-Encoding", "").lower() != "gzip":
        yield from iter(lambda: response.read1(_READ), b"")
        return
    # Before 2.6, urllib3 inflates with no limit.
    inflater = zlib.decompressobj(wbits=31)
    while data := response.read1(_GZIP_READ):
        while data:
            if inflater.eof:
                inflater = zlib.decompressobj(wbits=31)
            try:
                yield inflater.decompress(data)
            except zlib.error as error:
                raise UnreachableError(
                    f"What answered for {API_SERVER} sent broken gzip."
                ) from error
            data = inflater.unused_data


def _decoded(request: str, data: bytearray, status: int) -> Object:
    try:
        decoded = json.loads(data)
        too_deep = _nests_too_deep(data)
    except RecursionError:
        decoded, too_deep = None, True
    except ValueError:
        decoded, too_deep = None, False
    if too_deep:
        raise unusable(request, f"is nested more than {_DEEPEST} levels deep")
    if not isinstance(decoded, dict):
        raise UnreachableError(
            f"What answered for {API_SERVER} (status {status}) does not speak its JSON. "
            "Is it a proxy?"
        )
    return decoded


def _nests_too_deep(valid_json: bytearray) -> bool:
    """Peel the brackets off, a level at a time. A walk of the objects costs ten times as much."""
    if valid_json.count(b"{") + valid_json.count(b"[") <= _DEEPEST:
        return False
    marks = re.sub(rb"\\.", b"", valid_json).translate(_AS_BRACKETS, _ALL_BUT_STRUCTURE)
    brackets = re.sub(rb'"[^"]*"', b"", marks.replace(b'""', b""))
    for _ in range(_DEEPEST):
        if not (brackets := brackets.replace(b"[]", b"")):
            break
    return bool(brackets)
