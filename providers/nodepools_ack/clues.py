"""What Alibaba Cloud's console, and the contexts that ACK hands out, tell of an id."""

import re
from collections.abc import Iterator

from nodepools.provider import Clues, Page

_CONSOLE = re.compile(r"cs(?:new|-intl)?\.console\.(?:aliyun|alibabacloud)\.com")
_CLUSTER = re.compile(r"\bc[0-9a-f]{32}\b")
_POOL = re.compile(r"\bnp[0-9a-f]{32}\b")
_TAB = re.compile(
    r"/(?:c[0-9a-f]{32}(?:/v2)?(?:/info(?:/\w+)?|/node[pP]ools?|/nodes)?|clusters?)/?$"
)
"""The cluster's own pages. That of something in it must not pass for one in a delete."""
_NODE = re.compile(r"(?:alicloud://)?([a-z0-9-]+)\.i-\w+")


def shown_on(page: Page) -> list[str] | None:
    if not _CONSOLE.fullmatch(page.host):
        return None
    region = page.query.get("region") or page.query.get("regionid", "")
    cluster = _CLUSTER.findall(f"{page.path} {page.query.get('clusterid')}")[:1]
    pool = _POOL.findall(f"{page.path} {page.query.get('nodepoolid')}")[:1]
    if cluster:
        return [region, *cluster, *pool] if pool or _TAB.search(page.path) else None
    return [region] if page.path.endswith(("/cluster/list", "/clusters")) else None


def guesses(clues: Clues) -> Iterator[tuple[str, str]]:
    region = node[1] if (node := _NODE.fullmatch(clues.provider_id)) else ""
    named = _CLUSTER.findall(" ".join((*clues.names, clues.labels.get("ack.aliyun.com", ""))))
    yield from ((region, cluster) for cluster in named)
    if region:
        yield region, ""
