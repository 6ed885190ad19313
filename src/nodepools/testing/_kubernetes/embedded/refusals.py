"""The API server's errors, in its own words."""

from nodepools.testing._kubernetes.kinds import Kind
from nodepools.testing._kubernetes.objects import ApiError, Json, merged

_REASONS = {
    400: "BadRequest",
    401: "Unauthorized",
    403: "Forbidden",
    404: "NotFound",
    405: "MethodNotAllowed",
    409: "Conflict",
    410: "Expired",
    415: "UnsupportedMediaType",
    422: "Invalid",
    429: "TooManyRequests",
    503: "ServiceUnavailable",
}


def refusal(code: int, message: str, details: Json | None = None, reason: str = "") -> ApiError:
    status = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure"}
    cause = {"message": message, "reason": reason or _REASONS.get(code), "details": details}
    return ApiError(code, merged(status, {**cause, "code": code}))


def _about(kind: Kind, name: str) -> Json:
    return {"name": name, "group": kind.group or None, "kind": kind.plural}


def no_such_path() -> ApiError:
    return refusal(404, "the server could not find the requested resource", {})


def no_such_group() -> ApiError:
    """Where no CRD is installed, the answer is plain text and not a Status."""
    return ApiError(404, {"message": "404 page not found\n"})


def not_found(kind: Kind, name: str) -> ApiError:
    return refusal(404, f'{kind.qualified} "{name}" not found', _about(kind, name))


def already_exists(kind: Kind, name: str) -> ApiError:
    message = f'{kind.qualified} "{name}" already exists'
    return refusal(409, message, _about(kind, name), "AlreadyExists")


def conflict(kind: Kind, name: str, why: str) -> ApiError:
    message = f'Operation cannot be fulfilled on {kind.qualified} "{name}": {why}'
    return refusal(409, message, _about(kind, name))


def forbidden(kind: Kind, name: str, why: str, causes: list[Json] | None = None) -> ApiError:
    subject = f'{kind.qualified} "{name}"' if name else kind.qualified
    return refusal(403, f"{subject} is forbidden: {why}", _about(kind, name) | {"causes": causes})


def invalid(kind: Kind, name: str, why: str) -> ApiError:
    return refusal(422, f'{kind.name} "{name}" is invalid: {why}', _about(kind, name))
