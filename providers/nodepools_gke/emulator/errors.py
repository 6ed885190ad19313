"""Google's error bodies."""

from nodepools.testing.emulator import Refusal, Response

_CODES = {
    "INVALID_ARGUMENT": 400,
    "FAILED_PRECONDITION": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "ALREADY_EXISTS": 409,
    "ABORTED": 409,
    "RESOURCE_EXHAUSTED": 429,
    "UNAVAILABLE": 503,
}


def gke_error(status: str, message: str, reason: str | None = None) -> Refusal:
    error: dict[str, object] = {"code": _CODES[status], "message": message, "status": status}
    if reason:
        kind = "type.googleapis.com/google.rpc.ErrorInfo"
        error["details"] = [{"@type": kind, "reason": reason, "domain": "container.googleapis.com"}]
    return Refusal(Response.json({"error": error}, _CODES[status]))


def compute_error(code: int, reason: str, message: str) -> Refusal:
    errors = [{"message": message, "domain": "global", "reason": reason}]
    body = {"error": {"code": code, "message": message, "errors": errors}}
    return Refusal(Response.json(body, code))


def invalid(message: str) -> Refusal:
    return gke_error("INVALID_ARGUMENT", message)
