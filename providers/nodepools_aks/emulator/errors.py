"""Azure's two forms of error."""

from collections.abc import Mapping

from nodepools.testing.emulator import Refusal, Response


def arm_error(
    status: int, code: str, message: str, headers: Mapping[str, str] | None = None
) -> Refusal:
    """Resource Manager answers some requests before AKS sees them."""
    return Refusal(Response.json({"error": {"code": code, "message": message}}, status, headers))


def aks_error(
    status: int,
    code: str,
    message: str,
    subcode: str = "",
    headers: Mapping[str, str] | None = None,
) -> Refusal:
    body = {"code": code, "details": None, "message": message, "subcode": subcode}
    return Refusal(Response.json(body, status, headers))


def invalid(message: str) -> Refusal:
    return aks_error(400, "InvalidParameter", message)


def not_allowed(message: str, status: int = 400) -> Refusal:
    return aks_error(status, "OperationNotAllowed", message)


def throttled(seconds: int) -> Refusal:
    message = f"The request limit has been exceeded, please retry again in {seconds} seconds."
    return aks_error(429, "Throttled", message, headers={"Retry-After": str(seconds)})
