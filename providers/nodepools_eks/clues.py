"""What AWS's console, and the contexts that its tools write, tell of an id."""

import re
from collections.abc import Iterator

from nodepools.provider import Clues, Page

_REGION = r"[a-z]{2,4}(?:-[a-z]+){1,3}-[0-9]{1,2}"
# Signed in to several accounts at once, a browser has the account in the host.
_CONSOLE = re.compile(
    rf"(?:(?P<account>\d{{12}})-\w+\.)?(?:(?P<region>{_REGION})\.)?"
    r"console\.(?:aws\.amazon\.com|amazonaws-us-gov\.com|amazonaws\.cn)"
)
_PAGE = re.compile(r"/eks(?:/home)?/clusters\b/?([^/]+)?(?:/node-?groups/([^/]+)(?:/.*)?)?/?")
_ARN = re.compile(r"arn:aws[a-z-]*:eks:([^:]+):(\d{12}):cluster/([\w-]+)")
_EKSCTL = re.compile(rf"([\w-]+)\.({_REGION})\.eksctl\.io$")
_SERVER = re.compile(rf"\.({_REGION})\.(?:eks\.amazonaws\.com(?:\.cn)?|api\.aws)$")
_NODE = re.compile(rf"aws://[^/]*/({_REGION})")


def shown_on(page: Page) -> list[str] | None:
    account = ""
    if page.host.endswith(".awsapps.com"):  # A link through IAM Identity Center.
        account = page.query.get("account_id", "")
        page = Page.parse(page.query.get("destination", "")) or page
    host, shown = _CONSOLE.fullmatch(page.host), _PAGE.fullmatch(page.path)
    if not (host and shown):
        return None
    region = page.query.get("region", host["region"] or "")
    return [account or host["account"] or "", region, *filter(None, shown.groups())]


def guesses(clues: Clues) -> Iterator[tuple[str, str, str]]:
    arns = list(filter(None, map(_ARN.search, clues.names)))
    yield from ((arn[2], arn[1], arn[3]) for arn in arns)
    eksctl = next(filter(None, map(_EKSCTL.search, clues.names)), None)
    is_aws = any(word.endswith("aws-iam-authenticator") or word == "eks" for word in clues.command)
    name = clues.argument("--cluster-name", "--cluster-id", "-i") if is_aws else ""
    place = _SERVER.search(clues.host) or _NODE.match(clues.provider_id)
    region = (
        (place and place[1])
        or (is_aws and (clues.argument("--region") or clues.env.get("AWS_REGION")))
        or (is_aws and clues.env.get("AWS_DEFAULT_REGION"))
        or (eksctl and eksctl[2])
    )
    if region or is_aws:
        yield "", region or "", name or (eksctl[1] if eksctl else "")


def profile_in(clues: Clues) -> str | None:
    """The flag overrules the variable, as in the AWS CLI."""
    variable = clues.env.get("AWS_PROFILE") or clues.env.get("AWS_DEFAULT_PROFILE")
    return clues.argument("--profile") or variable or None
