"""EKS's ids: ours, and ARNs."""

import re

from nodepools.provider import KINDS, IdFormat, ResourceId, Segment
from nodepools_eks import clues

_ARN = r"arn:aws(?:-[a-z]+)*:eks:(?P<REGION>[^:/]*):(?P<ACCOUNT>[^:/]*):"
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


class _Account(Segment):
    def checked(self, text: object) -> str:
        """The console shows an account as 1234-5678-9012."""
        if isinstance(text, str) and re.fullmatch(r"\d{4}-\d{4}-\d{4}", text.strip()):
            text = text.replace("-", "")
        return super().checked(text)


def _name(title: str, longest: int) -> Segment:
    rule = f"up to {longest} letters, digits, hyphens and underscores, from a letter or digit"
    return Segment(title, rf"[A-Za-z0-9][A-Za-z0-9_-]{{0,{longest - 1}}}", rule)


ACCOUNT = _Account("ACCOUNT", r"[0-9]{12}", "the account's 12 digits, with any leading zeros")
REGION = Segment(
    "REGION",
    r"[a-z]{2,4}(?:-[a-z]+){1,3}-[0-9]{1,2}",
    "a region, such as eu-west-1, and not a zone",
    ignores_case=True,
)
_GROUP = Segment("NAME", r"[ -9;-~]{1,255}", "the group's name, in ASCII and with no colon")

IDS = IdFormat(
    "eks",
    (ACCOUNT, REGION, _name("CLUSTER", 100)),
    _name("POOL", 63),
    shortest_scope=2,
    spellings=(
        _ARN + r"cluster/(?P<CLUSTER>[^/]*)",
        _ARN + rf"nodegroup/(?P<CLUSTER>[^/]*)/(?P<POOL>[^/]*)(?:/(?P<UID>{_UUID}))?",
    ),
    console=clues.shown_on,
    guesses=clues.guesses,
    kinds={"asg": _GROUP, **KINDS},
)


def names_of(pool: ResourceId) -> dict[str, str]:
    """Return the SDK's arguments that name a node group."""
    return {"clusterName": pool.parts[2], "nodegroupName": str(pool.pool)}
