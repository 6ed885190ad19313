"""AWS's dialects: JSON for EKS, one XML for Auto Scaling, IAM and STS, and another for EC2."""

from collections.abc import Mapping
from datetime import UTC, datetime
from xml.sax.saxutils import escape

from nodepools.testing.emulator import Refusal, Response

_STATUSES = {
    "AccessDeniedException": 403,
    "ExpiredTokenException": 403,
    "NotFoundException": 404,
    "ResourceNotFoundException": 404,
    "UnknownOperationException": 404,
    "ResourceInUseException": 409,
    "TooManyRequestsException": 429,
    "ServiceUnavailableException": 503,
}
_XML = {"Content-Type": "text/xml"}


def eks_error(code: str, message: str) -> Refusal:
    status = _STATUSES.get(code, 400)
    return Refusal(Response.json({"message": message}, status, {"x-amzn-ErrorType": code}))


def invalid(message: str) -> Refusal:
    return eks_error("InvalidParameterException", message)


def in_use(message: str) -> Refusal:
    return eks_error("ResourceInUseException", message)


def not_found(message: str) -> Refusal:
    return eks_error("ResourceNotFoundException", message)


def query_error(code: str, message: str, status: int = 400) -> Refusal:
    error = {"Type": "Sender" if status < 500 else "Receiver", "Code": code, "Message": message}
    return Refusal(Response(status, _xml({"ErrorResponse": {"Error": error}}).encode(), _XML))


def not_valid(message: str) -> Refusal:
    return query_error("ValidationError", message)


def query_result(action: str, result: Mapping[str, object]) -> Response:
    return Response(200, _xml({f"{action}Response": {f"{action}Result": result}}).encode(), _XML)


def ec2_error(code: str, message: str, status: int) -> Refusal:
    errors = {"Errors": {"Error": {"Code": code, "Message": message}}}
    return Refusal(Response(status, _xml({"Response": errors}).encode(), _XML))


def ec2_result(action: str, result: Mapping[str, object]) -> Response:
    return Response(200, _xml({f"{action}Response": result}, "item").encode(), _XML)


def members(form: Mapping[str, str], name: str) -> list[str]:
    """Return the items of a list in a form."""
    return [value for key, value in form.items() if key.startswith(f"{name}.member.")]


def structures(form: Mapping[str, str], name: str) -> list[dict[str, str]]:
    """Return the items of a list of structures, each as a form of its own."""
    items: dict[str, dict[str, str]] = {}
    for key, value in form.items():
        if key.startswith(prefix := f"{name}.member."):
            index, _, field = key.removeprefix(prefix).partition(".")
            items.setdefault(index, {})[field] = value
    return list(items.values())


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def _xml(value: object, member: str = "member") -> str:
    match value:
        case Mapping():
            return "".join(f"<{key}>{_xml(item, member)}</{key}>" for key, item in value.items())
        case list():
            return "".join(_xml({member: item}, member) for item in value)
        case bool():
            return str(value).lower()
        case _:
            return escape(str(value))
