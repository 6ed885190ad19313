"""How ACK's clusters and pools are named."""

import re

from nodepools.provider import IdFormat, Segment
from nodepools_ack import clues


def as_pool_id(segment: str) -> str | None:
    """Return the pool id that `segment` spells, or None if it is a name."""
    return segment.lower() if re.fullmatch(r"np[0-9a-f]{32}", segment.lower()) else None


class _IdOrName(Segment):
    """Letter case matters in a name, and not in an id."""

    def checked(self, text: object) -> str:
        segment = super().checked(text)
        return as_pool_id(segment) or segment


IDS = IdFormat(
    scheme="ack",
    cluster=(
        Segment(
            "REGION",
            r"[a-z]{2,3}(-[a-z0-9]{1,20}){1,4}",
            "a region id such as cn-hangzhou",
            ignores_case=True,
        ),
        Segment(
            "CLUSTER_ID",
            r"c[0-9a-f]{32}",
            "the cluster's id (c and 32 hex digits), not its name",
            ignores_case=True,
        ),
    ),
    pool=_IdOrName(
        "POOL_ID_OR_NAME",
        r"\w[\w.-]{0,62}",
        "the pool's id, or its name of at most 63 letters, digits and hyphens",
    ),
    shortest_scope=1,
    spellings=(r"acs:cs:(?P<REGION>[^:]*):[\d*]*:cluster/(?P<CLUSTER_ID>[^/]*)",),
    console=clues.shown_on,
    guesses=clues.guesses,
)
