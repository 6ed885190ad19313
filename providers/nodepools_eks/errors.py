"""AWS's errors, in the core's terms.

The code decides, and not the status: a proxy's page is a 404 too, and "throttled" may be a 400.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from botocore import exceptions as sdk
from botocore import xform_name
from botocore.parsers import ResponseParserError

from nodepools import (
    AccessDeniedError,
    BlockedError,
    Finding,
    FindingCode,
    InvalidInputError,
    NodePoolError,
    OperationFailedError,
    UnreachableError,
)
from nodepools.provider import Advice, Mismatch, Missing, Option, RetryableError, malformed

_SIGN_IN = Advice(
    "Sign in with the AWS CLI, set AWS_PROFILE, or pass a boto3.Session as ",
    Option("credentials", ...),
    ".",
)
_MISSING = {"ResourceNotFoundException", "NotFoundException"}
_BUSY = {"ResourceInUseException", "ScalingActivityInProgress"}
_THROTTLED = re.compile(r"Throttl|TooManyRequests|Request ?limit ?exceeded", re.IGNORECASE)
_REJECTED = re.compile(r"ExpiredToken|RequestExpired|UnrecognizedClient|ClientTokenId|Signature")
# These come under codes that cover much else. They mean that something is not as it was read.
_OVERTAKEN = re.compile(
    r"min size constraint|(Instance Id|Group name) not found|pending delete"
    r"|not in ACTIVE status|Cluster has [\w ]+ attached|still in the group",
    re.IGNORECASE,
)
_DENIALS = ("AccessDenied", "UnauthorizedOperation")


class Busy(RetryableError):
    """AWS says that something is in no state to be changed."""


@contextmanager
def translated(subject: object, method: str = "") -> Iterator[None]:
    """Translate whatever the SDK raises while it calls `method` about `subject`."""
    try:
        yield
    except sdk.ClientError as error:
        # After its first line, a complaint about a signature quotes the session token.
        error.args = (str(error).partition("\n")[0],)
        raise _refusal(error, subject, method) from error
    except (sdk.ConnectionError, sdk.HTTPClientError, sdk.IncompleteReadError) as error:
        raise UnreachableError(f"No usable answer about {subject}: {error}") from error
    except sdk.ParamValidationError as error:
        raise InvalidInputError(f"AWS takes no such request about {subject}: {error}") from error
    except (sdk.BotoCoreError, RuntimeError) as error:  # The latter: keys that renew as expired.
        raise AccessDeniedError(f"No usable AWS credentials ({error}). " + _SIGN_IN) from error
    except (ResponseParserError, AttributeError, LookupError, TypeError, ValueError) as error:
        # The SDK's parsers stumble in all of these ways over a body of another shape.
        raise malformed(subject, "it is not AWS's") from error


def unknown_tag(pool: str, tag: str, value: object) -> BlockedError:
    message = f"{tag}={value!r} on {pool} was not written by this release of nodepools."
    fix = "Upgrade nodepools."
    finding = Finding(FindingCode.RECORD_TOO_NEW, message, (pool,), fix, blocking=True)
    return BlockedError("A tag cannot be read.", findings=[finding])


def is_denial(error: AccessDeniedError) -> bool:
    """Whether AWS takes the credentials, and refuses them this one thing."""
    return _code_behind(error).startswith(_DENIALS)


def is_unknown_route(error: UnreachableError) -> bool:
    """Whether a stand-in for AWS, or a proxy before it, has no such method."""
    return _code_behind(error) == "404"


def is_foreign_page(error: UnreachableError) -> bool:
    """Whether the answer was a page of another kind, as a stand-in gives for a method it lacks."""
    return isinstance(error.__cause__, ResponseParserError) or _code_behind(error).isdecimal()


def _code_behind(error: NodePoolError) -> str:
    cause = error.__cause__
    details = cause.response.get("Error", {}) if isinstance(cause, sdk.ClientError) else {}
    return details.get("Code") or ""


def _refusal(
    error: sdk.ClientError, subject: object, method: str
) -> RetryableError | NodePoolError:
    details = error.response.get("Error", {})
    code, message = details.get("Code") or "", str(details.get("Message")).partition("\n")[0]
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    if not code or code.isdecimal():
        return UnreachableError(f"Something other than AWS answered {status} about {subject}.")
    if status == 429 or _THROTTLED.search(code) or _THROTTLED.match(message):
        return RetryableError(message)
    if status >= 500 or status == 408:
        return UnreachableError(f"AWS answered {status} about {subject}: {message}")
    # Renewing credentials takes requests of its own, whose "not found" is not about a pool.
    if _REJECTED.search(code) or xform_name(error.operation_name) != method:
        return AccessDeniedError(f"AWS rejects the credentials: {message} " + _SIGN_IN)
    if code in _MISSING:
        return Missing(message)
    if status == 412 or _OVERTAKEN.search(message):
        return Mismatch(message)
    if code in _BUSY:
        return Busy(message)
    if status in (401, 403) or code.startswith(_DENIALS):
        return AccessDeniedError(f"AWS denies access to {subject}: {message}")
    return OperationFailedError(f"AWS refused a request about {subject}: {message}")
