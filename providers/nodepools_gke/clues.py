"""What Google's console, and the contexts that gcloud writes, tell of an id."""

import re
from collections.abc import Iterator

from nodepools.provider import Clues, Page

_CONSOLES = ("console.cloud.google.com", "console.developers.google.com")
_CLUSTER = r"/([a-z-]+\d+(?:-[a-z]\w*)?)/([^/]+)"
_PAGES = (
    r"/kubernetes/list(?:/.*)?",
    rf"/kubernetes/nodepool(?:/details?)?{_CLUSTER}/([^/]+)(?:/.*)?",
    # Only its tabs: the page of a workload must not pass for the cluster's in a delete.
    rf"/kubernetes/(?:clusters|clusters/details?){_CLUSTER}(?:/[^/]*)?",
)


def shown_on(page: Page) -> list[str] | None:
    path = re.sub(r";[^/]*", "", page.path)  # Such as ;tab=nodes.
    shown = next(filter(None, (re.fullmatch(each, path) for each in _PAGES)), None)
    if not (shown and page.host in _CONSOLES):
        return None
    return [page.query.get("project", ""), *shown.groups()]


def guesses(clues: Clues) -> Iterator[tuple[str, ...]]:
    for name in clues.names:
        match name.split("_"):
            case ["gke", project, location, cluster]:
                yield project, location, cluster
            case ["connectgateway", project, *_]:  # The rest names a membership, not a cluster.
                yield project, "", ""
    # A node's zone need not be its cluster's location.
    if node := re.match(r"gce://([^/]+)/", clues.provider_id):
        yield node[1], "", ""
