"""Azure's errors, in the core's terms.

The SDK's classes mislead: "busy" is `ResourceExistsError`, and a failed `If-Match` or a proxy's
page can be `ResourceNotFoundError`. So the status and the body decide.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from azure.core.exceptions import (
    AzureError,
    ClientAuthenticationError,
    DeserializationError,
    HttpResponseError,
)

from nodepools import (
    AccessDeniedError,
    BlockedError,
    Finding,
    FindingCode,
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
    malformed,
    retry_after,
)

_SIGN_IN = Advice(
    "Run `az login`, set the AZURE_* variables, or pass ", Option("credentials", ...), "."
)
_ABSENT = {"ResourceNotFound", "ParentResourceNotFound", "ResourceGroupNotFound"}
# Anything may answer with the code NotFound, so that one must also say what is missing.
_RESOURCE = re.compile(r"agent ?pool|managed ?cluster|scale ?set", re.IGNORECASE)
_BUSY = re.compile(r"in[ -]progress|deletion was issued|being deleted", re.IGNORECASE)


def explanation(error: Mapping[str, Any]) -> str:
    """Return an error's code and message, and those nested in it, which often hold the cause."""
    own = ": ".join(str(error[key]) for key in ("code", "message") if error.get(key))
    details = error.get("details")
    nested = details if isinstance(details, list) else ()
    return " ".join([own, *(explanation(each) for each in nested if isinstance(each, Mapping))])


def locked(subject: object, message: str) -> Finding:
    fix = "Have the lock's owner lift it, with `az lock delete`."
    return Finding(FindingCode.DELETION_PROTECTION, message, (str(subject),), fix, blocking=True)


@contextmanager
def translated(subject: object) -> Iterator[None]:
    """Translate whatever a request about `subject` raises."""
    try:
        yield
    except ClientAuthenticationError as error:
        reason = error.message.partition("\nCode:")[0]
        raise AccessDeniedError(f"No usable Azure credentials: {reason} " + _SIGN_IN) from error
    except (AzureError, OSError) as error:
        if isinstance(error, HttpResponseError) and error.response is not None:
            raise _refusal(error.response, subject) from error
        raise UnreachableError(f"No usable answer about {subject}: {error}") from error
    except DeserializationError as error:
        raise malformed(subject, "it is not Azure's") from error


def _refusal(response: Any, subject: object) -> RetryableError | NodePoolError:
    status, error = response.status_code, _error_in(response)
    reason = explanation(error) if error else f"HTTP {status}"
    if status == 412:
        return Mismatch(reason)
    if status == 429:
        return RetryableError(reason, after=retry_after(response.headers))
    if not error:
        return UnreachableError(f"The answer about {subject}, {reason}, is not Azure's.")
    if status >= 500 or status == 408:
        return UnreachableError(f"Azure answered {status} about {subject}: {reason}")
    return _verdict(status, error, subject)


def _verdict(
    status: int, error: Mapping[str, Any], subject: object
) -> RetryableError | NodePoolError:
    code, reason = error["code"], explanation(error)
    says_what = code == "NotFound" and _RESOURCE.search(f"{error.get('subcode')} {reason}")
    if status == 404 and (code in _ABSENT or says_what):
        return Missing(reason)
    if code == "ScopeLocked":
        return BlockedError(f"Azure has locked {subject}.", findings=[locked(subject, reason)])
    if code == "SubscriptionNotFound":
        return AccessDeniedError(
            f"These credentials know no such subscription as that of {subject}. "
            f"Check its id, and the tenant that they are for. {reason}"
        )
    if status == 403:
        return AccessDeniedError(f"Azure denies access to {subject}: {reason}")
    # OperationNotAllowed stands for "not now" and for "never". Only the wording tells which.
    if code == "EtagMismatch" or _BUSY.search(reason):
        return RetryableError(reason)
    return OperationFailedError(f"Azure refused a request about {subject}: {reason}")


def _error_in(response: Any) -> Mapping[str, Any]:
    """Resource Manager wraps its errors in `error`, and AKS does not."""
    try:
        body = response.json()
        error: Mapping[str, Any] = body.get("error", body)
        return error if isinstance(error["code"], str) else {}
    except (AttributeError, LookupError, TypeError, ValueError):
        return {}
