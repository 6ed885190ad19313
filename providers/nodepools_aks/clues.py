"""What Azure's portal, and the contexts that az writes, tell of an id."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from nodepools.provider import Clues, Page

_PORTAL = re.compile(r"(?:\w+\.)?portal\.azure\.(?:com|us|cn)")
_CLUSTER = re.compile(
    r"(?i)/subscriptions/([^/]+)/resourceGroups/([^/]+)"
    r"/providers/Microsoft\.ContainerService/managedClusters/([\w-]+)(?=[/\"]|$)"
)
# A pool is in the resource's id, or is a parameter of the blade.
_POOL = re.compile(r"(?i)/(?:agentPools|(?:agent|node)PoolName)/([^/\"]+)")
_SCOPE = re.compile(
    r"(?i).*/resource/subscriptions/([^/]+)(?:/resourceGroups/([^/]+))?(?:/overview|/resources)?"
)


def shown_on(page: Page) -> list[str] | None:
    if not _PORTAL.fullmatch(page.host):
        return None
    path = unquote(page.path)  # A blade's parameters may be encoded twice.
    if cluster := _CLUSTER.search(path):
        pool, rest = _POOL.findall(path)[:1], path[cluster.end() :]
        # Any other blade is about something in the cluster, which a delete must not take for it.
        is_a_tab = path[: cluster.start()].endswith("/resource") and rest.strip("/").count("/") == 0
        return [*cluster.groups(), *pool] if pool or is_a_tab else None
    return list(filter(None, scope.groups())) if (scope := _SCOPE.fullmatch(path)) else None


def guesses(clues: Clues) -> Iterator[tuple[str, str, str]]:
    node = re.match(r"(?i)azure:///subscriptions/([^/]+)/", clues.provider_id)
    subscription = node[1] if node else ""
    if clues.names:
        cluster, _, user = clues.names
        if group := re.fullmatch(rf"cluster(?:User|Admin)_(.+)_{re.escape(cluster)}", user):
            yield subscription, group[1], cluster
    if node or re.search(
        r"\.(?:azmk8s\.io|aks\.containerservice\.azure\.us|azk8s\.cn)$", clues.host
    ):
        yield subscription, "", ""
