"""A gateway before the API server, since that is where Karpenter's pools are changed."""

from nodepools.testing._gateway import Gateway
from nodepools.testing._http import Response
from tests.inside import inside

_TROUBLES = {
    "throttle": (429, "TooManyRequests"),
    "server-error": (500, "InternalError"),
    "denied": (403, "Forbidden"),
    "expired": (401, "Unauthorized"),
}


class ApiServer:
    """As much of an emulator as a `Gateway` needs."""

    neighbours = ()

    def __init__(self, box, before_request):
        self._inside, self._before_request = inside(box), before_request
        self.timeline, self.handle = self._inside.timeline, self._inside.api_server.handler
        self.gateway = Gateway(self)

    def intercept(self):
        """Call it before each request: a restart makes a new server."""
        self._inside.api_server.handler = self._serve

    def _serve(self, request):
        with self.timeline.lock:
            self._before_request()
        return self.gateway(request)

    def owns(self, request):
        return True

    is_about_cluster = owns

    def action(self, request):
        return ""

    def is_write(self, request):
        return request.method != "GET" and not request.path.endswith("reviews")

    def refusal(self, trouble, request):
        code, reason = _TROUBLES[trouble]
        status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code}
        headers = {"Retry-After": "1"} if trouble == "throttle" else {}
        return Response.json(status | {"reason": reason, "message": reason}, code, headers)
