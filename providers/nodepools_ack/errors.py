"""The SDK's errors, as ours. They are told apart by code: a 404 may be a bad key, a 400 "busy"."""

import re
from collections.abc import Sequence

from nodepools import AccessDeniedError, InvalidInputError, OperationFailedError, UnreachableError
from nodepools.provider import Advice, Mismatch, Missing, Option, RetryableError

_NO_CLUSTER = "ErrorClusterNotFound"
_NO_POOL = ("ErrorNodePoolNotFound", "ErrorClusterNodePoolNotFound")
_BUSY = (
    "InvalidStatus.",
    "InvalidNodePoolStatus.",
    "ScalingActivityInProgress",
    "DependencyViolation.Resource",
)
_BAD_CREDENTIALS = (
    "InvalidAccessKey",
    "InvalidSecurityToken",
    "InvalidCredentials",
    "MissingSecurityToken",
    "SignatureDoesNotMatch",
    "IncompleteSignature",
)
_RAM_ACTIONS = {"DescribeClustersV1": "GetClusters"}
# ACK words these as it words "busy", but they do not pass.
_LASTING_STATE = re.compile(r"state is (\w*failed|inactive|unavailable|disconnected)\b")


def translated(action: str, error: Exception, secrets: Sequence[str]) -> Exception:
    """Return what to raise for an error from the SDK's `call_api`, whose request held `secrets`."""
    reply = getattr(error, "data", None)
    code = isinstance(reply, dict) and (reply.get("code") or reply.get("Code"))
    if not (isinstance(reply, dict) and isinstance(code, str)):
        return UnreachableError(f"ACK gave no usable answer to {action}: {_silence(error)}")
    if code.startswith(_BAD_CREDENTIALS):
        # ACK's text is left out, since it may quote the request.
        return AccessDeniedError(
            f"Alibaba Cloud rejected the credentials ({code}). Renew or correct them."
        )
    text = f"{code}: {reply.get('message') or reply.get('Message')}"
    for secret in secrets:
        text = text.replace(secret, "(hidden)")
    if code == _NO_CLUSTER or code in _NO_POOL:
        return Missing(text)  # It says so of a cluster in another region too.
    pause_ms = getattr(error, "retry_after", None)
    if "Throttling" in code or pause_ms:
        return RetryableError(text, after=pause_ms / 1000 if pause_ms else None)
    if code.startswith(_BUSY) and not _LASTING_STATE.search(text):
        return RetryableError(text)
    status = reply.get("statusCode", 400)
    lacks_machine = status == 404 and action == "RemoveNodePoolNodes"
    name_is_taken = action == "CreateClusterNodePool" and "already exist" in text
    if lacks_machine or name_is_taken or (status == 412 and not action.startswith("Describe")):
        return Mismatch(text)
    request_id = reply.get("requestId") or reply.get("RequestId")
    return _failure(action, status, code, f"{text} (request {request_id})")


def as_cause(error: Exception, secrets: Sequence[str]) -> Exception | None:
    """Return `error`, unless a traceback of it could show a secret.

    The SDK quotes a reply that it cannot parse, which may be half of a kubeconfig. For a bad
    signature ACK quotes the request, token and all, and for a bad value it may quote that.
    """
    inner = getattr(error, "inner_exception", None)
    quotes_reply = inner is not None and not _is_transport(inner)
    quotes_request = "Signature" in str(getattr(error, "code", "")) or bool(secrets)
    return None if quotes_reply or quotes_request else error


def _failure(action: str, status: int, code: str, text: str) -> Exception:
    if status >= 500:
        return UnreachableError(f"ACK failed to answer {action}. {text}")
    if code.startswith("MissingAuth."):
        role = code.removeprefix("MissingAuth.")
        return AccessDeniedError(
            f"ACK needs the service role {role}: authorize it in the RAM console. {text}"
        )
    if status in (401, 403) or code.startswith(("Forbidden.RAM", "StatusForbidden")):
        ram_action = _RAM_ACTIONS.get(action, action)
        return AccessDeniedError(f"ACK denied the request, which needs cs:{ram_action}. {text}")
    if code.startswith(("InvalidParameter", "MissingParameter")):
        return InvalidInputError(f"ACK refused {action}. {text}")
    return OperationFailedError(f"ACK refused {action}. {text}")


def _silence(error: Exception) -> str:
    inner = getattr(error, "inner_exception", None)
    # Only the transport's own words are shown. The SDK's others quote the whole reply.
    return str(inner.message) if _is_transport(inner) and inner else "the reply was not ACK's."


def _is_transport(error: BaseException | None) -> bool:
    # Two of the SDK's packages each have a class of this name.
    return type(error).__name__ == "RetryError"


def without_credentials(error: Exception) -> Exception:
    """Return what to raise when credentials cannot be had. Their errors may quote secrets."""
    if _is_transport(error):
        return UnreachableError("The service that renews Alibaba Cloud credentials did not answer.")
    return AccessDeniedError(
        f"Found no Alibaba Cloud credentials ({type(error).__name__}). Set "
        "ALIBABA_CLOUD_ACCESS_KEY_ID and ALIBABA_CLOUD_ACCESS_KEY_SECRET, run `aliyun configure`, "
        "or pass " + Advice(Option("credentials", ...), ".")
    )
