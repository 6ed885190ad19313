"""What is in a cluster, as far as its deletion must know."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from nodepools._drain import Right
from nodepools._engine import objects
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.objects import Collection, Item
from nodepools._kube import API_SERVER, Node, list_nodes
from nodepools._kube.client import Object, lacks_right
from nodepools._kube.listing import read_pages
from nodepools._kube.pods import Pod
from nodepools._model.errors import AccessDeniedError

NODES = Collection("v1", "Node", "nodes", namespaced=False)
PODS = Collection("v1", "Pod", "pods")
VOLUMES = Collection("v1", "PersistentVolume", "persistentvolumes", namespaced=False)

_INLINE_STORAGE = {"azureDisk", "azureFile", "csi"}


class Resident(NamedTuple):
    """A pod, with what a drain does not keep of it."""

    pod: Pod
    images: tuple[str, ...]
    inline_volumes: tuple[Object, ...]

    @classmethod
    def parse(cls, raw: Object) -> Self:
        images = tuple(each.get("image", "") for each in raw["spec"]["containers"])
        volumes = raw["spec"].get("volumes") or ()
        return cls(Pod.parse(raw), images, tuple(v for v in volumes if _INLINE_STORAGE & v.keys()))


@dataclass(frozen=True)
class Contents:
    nodes: Sequence[Node]
    volumes: Sequence[Item]
    residents: Sequence[Resident] | None
    """None if we may not list pods."""


async def read_contents(cluster: ClusterScope) -> Contents:
    def read_pods() -> list[Resident]:
        return read_pages(cluster.kube, PODS.path(), Resident.parse, {}).items

    nodes = await list_nodes(cluster.ctx, cluster.kube)
    volumes = await objects.items(cluster, VOLUMES)
    try:
        residents = await cluster.ctx.fetch(API_SERVER, read_pods)
    except AccessDeniedError as error:
        if not lacks_right(error):
            raise
        return Contents(nodes, volumes, None)
    return Contents(nodes, volumes, residents)


def right_to(verb: str, collection: Collection) -> Right:
    return Right(verb, collection.plural, collection.api_version.rpartition("/")[0])


def annotation(item: Item, key: str) -> str:
    return str((item["metadata.annotations"] or {}).get(key, ""))
