"""A gateway before the API server, so that its requests are logged and spoiled like the cloud's."""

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

    def __init__(self, box):
        kubernetes = inside(box).kubernetes
        self.timeline, self.handle = inside(box).timeline, kubernetes._serve
        self.gateway = Gateway(self)
        kubernetes._serve = inside(box).api_server.handler = self.gateway  # A restart keeps it.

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
