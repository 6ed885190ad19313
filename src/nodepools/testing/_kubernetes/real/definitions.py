"""Installs CRDs on a real API server."""

from collections.abc import Sequence
from functools import partial

from nodepools.testing._kubernetes.backend import Backend, unless
from nodepools.testing._kubernetes.kinds import KINDS
from nodepools.testing._kubernetes.objects import Json, dig, timestamp

_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def install(cluster: Backend, definitions: Sequence[Json]) -> None:
    for definition in definitions:
        with unless(409):
            cluster.request("POST", _CRDS, definition)
    for definition in definitions:
        what = f"the CRD {dig(definition, 'metadata.name')}"
        cluster.timeline.wait_for(partial(_is_usable, cluster, definition), what)


def _is_usable(cluster: Backend, definition: Json) -> bool:
    path = f"{_CRDS}/{dig(definition, 'metadata.name')}"
    kind = KINDS[dig(definition, "spec.names.kind")]
    live = cluster.request("GET", path)
    if live.condition("Established").get("status") != "True":
        return False
    # For a CRD's first five seconds, the server holds each creation back for two.
    earlier = {"lastTransitionTime": timestamp(cluster.timeline.time() - 60)}
    status = {"conditions": [each | earlier for each in live["status"]["conditions"]]}
    with unless(404, 409, 429):
        cluster.request("PATCH", f"{path}/status", {"status": status})
        cluster.request("GET", kind.path())
        listed = cluster.request("GET", kind.root)["resources"]
        return any(each["name"] == kind.plural for each in listed)
    return False
