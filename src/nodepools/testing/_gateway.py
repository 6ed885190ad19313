"""The door to an emulator: it logs each request, and injects faults."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from nodepools.testing._http import Disconnect, Refusal, Request, Response
from nodepools.testing.emulator import Emulator, Trouble

Fault: TypeAlias = Trouble | Literal["reset", "hang", "proxy-page", "lost-reply", "stale-read"]

_HANG_SECONDS = 30.0
_PROXY_PAGE = Response(404, b"<html><h1>404 Not Found</h1></html>", {"Content-Type": "text/html"})


@dataclass
class Exchange:
    """A request to the emulated cloud, and its answer if it got one."""

    request: Request
    summary: str
    write: bool
    at: float
    fault: Fault | None = None
    response: Response | None = None


@dataclass
class Injection:
    fault: Fault
    times: float
    applies: Callable[[Exchange], bool]


def _denial(request: Request, message: str) -> Response:
    """Refuse in words that every cloud's SDK can read."""
    if request.body.startswith(b"Action="):
        fields = f"<Code>AccessDenied</Code><Message>{message}</Message>"
        return Response(403, f"<ErrorResponse><Error>{fields}</Error></ErrorResponse>".encode())
    error = {"code": "AccessDenied", "message": message}
    return Response.json(error | {"__type": "AccessDeniedException", "error": error}, 403)


class Gateway:
    def __init__(self, emulator: Emulator[Any]) -> None:
        self.log: list[Exchange] = []
        self.injections: list[Injection] = []
        self.latency = 0.0
        self._emulator = emulator
        emulator.front = self
        self._timeline = emulator.timeline
        self._earlier: dict[tuple[str, str, bytes], Response] = {}

    def __call__(self, request: Request) -> Response:
        if not self._emulator.owns(request):
            return _denial(request, f"This sandbox holds only {self._emulator.cluster_id}.")
        if (addressee := self._addressee(request)) is not self._emulator:
            return addressee.front(request)
        with self._timeline.lock:
            summary = f"{request.method} {request.path} {self._emulator.action(request)}".rstrip()
            write = self._emulator.is_write(request)
            exchange = Exchange(request, summary, write, self._timeline.time())
            self.log.append(exchange)
            exchange.fault = self._fault_for(exchange)
            exchange.response = self._answer(exchange)
        self._timeline.delay_answer(_HANG_SECONDS if exchange.fault == "hang" else self.latency)
        if exchange.response is None:
            raise Disconnect
        return exchange.response

    def _addressee(self, request: Request) -> Emulator[Any]:
        """An account's one endpoint answers for all its clusters."""
        own = self._emulator
        with self._timeline.lock:
            return next((e for e in (own, *own.neighbours) if e.is_about_cluster(request)), own)

    def _fault_for(self, exchange: Exchange) -> Fault | None:
        for injection in self.injections:
            if injection.times > 0 and injection.applies(exchange):
                injection.times -= 1
                return injection.fault
        return None

    def _answer(self, exchange: Exchange) -> Response | None:
        request = exchange.request
        question = (request.path, str(request.query), request.body)
        match exchange.fault:
            case "throttle" | "server-error" | "denied" | "expired":
                return self._emulator.refusal(exchange.fault, request)
            case "proxy-page":
                return _PROXY_PAGE
            case "reset" | "hang":
                return None
            case "stale-read" if question in self._earlier:
                return self._earlier[question]
        try:
            response = self._emulator.handle(request)
        except Refusal as refusal:
            response = refusal.response
        if not exchange.write:
            self._earlier[question] = response
        return None if exchange.fault == "lost-reply" else response
