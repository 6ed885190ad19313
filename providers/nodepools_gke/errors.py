"""Google's errors, in the core's terms.

Over REST the SDK's classes say too little: "busy" and "invalid" are both `BadRequest`, and a
proxy's 404 page is `NotFound`. So the body decides.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import requests
from google.api_core.exceptions import GoogleAPICallError
from google.auth.exceptions import GoogleAuthError, TransportError
from google.protobuf.json_format import Error as ProtobufError

from nodepools import (
    AccessDeniedError,
    BlockedError,
    Finding,
    NodePoolError,
    OperationFailedError,
    UnreachableError,
)
from nodepools.provider import (
    Advice,
    Mismatch,
    Missing,
    Option,
    RetryableError,
    forbidden,
    malformed,
    retry_after,
    well_formed,
)

_SIGN_IN = Advice(
    "Run `gcloud auth application-default login`, set GOOGLE_APPLICATION_CREDENTIALS, or pass ",
    Option("credentials", ...),
    ".",
)
_PASSING_REASONS = {
    "CLUSTER_ALREADY_HAS_OPERATION",
    "RATE_LIMIT_EXCEEDED",
    "rateLimitExceeded",
    "userRateLimitExceeded",
    "resourceNotReady",
}
_BUSY = re.compile(
    r"incompatible operation|is currently (being|\w+ing)|please wait and try again", re.IGNORECASE
)
_OUT_OF_QUOTA = re.compile(r"insufficient (\w+ )?quota|quota '\w+' exceeded", re.IGNORECASE)
_AUTOPILOT = re.compile(r"autopilot(.managed)? node ?pools?", re.IGNORECASE)
_MISSHAPEN = (AttributeError, LookupError, RecursionError, TypeError, ValueError)


def autopilot(subject: object) -> Finding:
    why = f"Autopilot manages the nodes of {subject}, and GKE lets nobody else change its pools."
    fix = "Scale the workloads down, and Autopilot removes their nodes. Or delete the cluster."
    return forbidden(subject, why, fix, ever=True)


def blocked_by_autopilot(subject: object) -> BlockedError:
    return BlockedError("Autopilot's node pools are off limits.", findings=[autopilot(subject)])


def refuse_strangers(response: requests.Response, **_: Any) -> None:
    """A response hook: an error that is not in Google's form comes from something in between."""
    if response.ok:
        return
    try:
        is_googles = isinstance(response.json()["error"]["message"], str)
    except _MISSHAPEN:
        is_googles = False
    if not is_googles:
        response.raise_for_status()


@contextmanager
def translated(subject: object) -> Iterator[None]:
    """Translate whatever a request about `subject` raises."""
    try:
        yield
    except GoogleAPICallError as error:
        with well_formed(subject):
            refusal = _refusal(error.response, subject)
        raise refusal from error
    except (OSError, TransportError) as error:  # All that requests raises is an OSError.
        raise UnreachableError(f"No usable answer about {subject}: {error}") from error
    except GoogleAuthError as error:
        if error.retryable:
            raise UnreachableError(f"Google could not issue a token: {error}") from error
        raise AccessDeniedError(f"No usable Google credentials ({error}). " + _SIGN_IN) from error
    except (ProtobufError, *_MISSHAPEN) as error:
        # These quote the reply, which may hold a cluster's keys.
        raise malformed(subject, f"reading it gave a {type(error).__name__}") from None


def _refusal(response: requests.Response, subject: object) -> RetryableError | NodePoolError:
    code, error = response.status_code, response.json()["error"]
    message = error["message"]
    # GKE gives reasons in `details`, Compute Engine in `errors`.
    notes = [n for k in ("details", "errors") if isinstance(error.get(k), list) for n in error[k]]
    reasons = {str(each.get("reason")) for each in notes if isinstance(each, dict)}
    if code >= 500 or code in (408, 499):
        return UnreachableError(f"Google answered {code} about {subject}: {message}")
    if code == 404:
        return Missing(message)
    if _OUT_OF_QUOTA.search(message):
        return OperationFailedError(f"The project lacks quota for {subject}: {message}")
    busy = code in (400, 409, 412) and _BUSY.search(message)
    if code == 429 or busy or reasons & _PASSING_REASONS:
        return RetryableError(message, after=retry_after(response.headers))
    if code in (409, 412):  # A stale etag, or a name that is taken.
        return Mismatch(message)
    if code == 401:
        return AccessDeniedError(f"Google rejects the credentials: {message} " + _SIGN_IN)
    if _AUTOPILOT.search(message):
        return blocked_by_autopilot(subject)
    if code == 403 or "USER_PROJECT_DENIED" in reasons:
        return AccessDeniedError(f"Google denies access to {subject}: {message}")
    return OperationFailedError(f"Google refused a request about {subject}: {message}")
