"""GKE's ids: ours, resource names, self links and kubeconfig contexts."""

from nodepools.provider import IdFormat, ResourceId, Segment
from nodepools_gke import clues

_NAME = r"[a-z](?:[a-z0-9-]{0,38}[a-z0-9])?"
_NAME_RULE = "up to 40 lower-case letters, digits and hyphens, from a letter to a letter or digit"
_DOMAIN = r"[a-z0-9-]+(?:\.[a-z0-9-]+)*"

PROJECT = Segment(
    "PROJECT",
    rf"[0-9]{{1,20}}|(?:{_DOMAIN}:)?[a-z](?:[a-z0-9-]{{0,28}}[a-z0-9])?",
    "a project's id, such as my-project or example.com:my-project, or its number",
)
LOCATION = Segment(
    "LOCATION",
    r"[a-z]+(?:-[a-z]+)+[0-9]+(?:-[a-z][a-z0-9]*)?",
    "the cluster's region or zone, such as us-central1 or us-central1-a",
)

IDS = IdFormat(
    "gke",
    (PROJECT, LOCATION, Segment("CLUSTER", _NAME, _NAME_RULE)),
    Segment("POOL", _NAME, _NAME_RULE),
    shortest_scope=1,
    spellings=(
        r"(?:(?:https:)?//container\.googleapis\.com)?/?(?:v1(?:beta1)?/)?"
        r"projects/(?P<PROJECT>[^/]*)/(?:locations|zones)/(?P<LOCATION>[^/]*)"
        r"/clusters/(?P<CLUSTER>[^/]*)(?:/nodePools/(?P<POOL>[^/]*))?",
        r"gke_(?P<PROJECT>[^_]*)_(?P<LOCATION>[^_]*)_(?P<CLUSTER>[^_]*)",
    ),
    console=clues.shown_on,
    guesses=clues.guesses,
)


def resource_name(address: ResourceId) -> str:
    """Return GKE's name for a pool, a cluster or a location."""
    kinds = ("projects", "locations", "clusters", "nodePools")
    parts = filter(None, (*address.parts, address.pool))
    return "/".join(f"{kind}/{part}" for kind, part in zip(kinds, parts, strict=False))
