"""The kinds of object behind which a controller keeps something in the cloud."""

from collections.abc import Callable
from dataclasses import dataclass

from nodepools._engine.objects import Collection, Item
from nodepools._engine.teardown.contents import NODES, annotation
from nodepools._kube.nodes import KARPENTER_POOL

ENDPOINT_GROUPS_OF_SERVICE = "cloud.google.com/neg-status"

_MANAGED_KARPENTER = ("eks.amazonaws.com", "karpenter.azure.com")


@dataclass(frozen=True)
class Kind:
    group: str
    versions: tuple[str, ...]
    name: str
    plural: str
    namespaced: bool = True
    counts: Callable[[Item], bool] = lambda item: True
    """Whether there is something in the cloud behind this one."""
    is_authored: Callable[[Item], bool] = lambda item: True
    """Whether it is someone's own, which no controller would derive again from other objects."""
    built_in: bool = False

    def collections(self) -> list[Collection]:
        versions = (f"{self.group}/{version}".lstrip("/") for version in self.versions)
        return [Collection(each, self.name, self.plural, self.namespaced) for each in versions]


def _is_exposed(service: Item) -> bool:
    standalone_group = "exposed_ports" in annotation(service, "cloud.google.com/neg")
    has_groups = standalone_group and annotation(service, ENDPOINT_GROUPS_OF_SERVICE)
    return service["spec.type"] == "LoadBalancer" or bool(has_groups)


def _is_standalone(identity: Item) -> bool:
    return not any("/stack" in key for key in identity["metadata.labels"] or ())


def _is_self_hosted(item: Item) -> bool:
    """The machines of EKS Auto Mode, and Karpenter's on AKS, go with their cluster."""
    reference = item["spec.nodeClassRef"] or item["spec.template.spec.nodeClassRef"] or {}
    group = reference.get("group") or reference.get("apiVersion", "").partition("/")[0]
    return group not in _MANAGED_KARPENTER


def _is_karpenters(node: Item) -> bool:
    labels = node["metadata.labels"] or {}
    managed = labels.get("eks.amazonaws.com/compute-type") == "auto" or any(
        key.startswith(("karpenter.azure.com/", "kubernetes.azure.com/")) for key in labels
    )
    return not managed and (KARPENTER_POOL in labels or "karpenter.sh/provisioner-name" in labels)


def _never(item: Item) -> bool:
    return False


_V1, _EITHER = ("v1",), ("v1", "v1beta1")

GATEWAY = Kind("gateway.networking.k8s.io", _EITHER, "Gateway", "gateways")
INGRESS = Kind("networking.k8s.io", _V1, "Ingress", "ingresses", built_in=True)
SERVICE = Kind("", _V1, "Service", "services", counts=_is_exposed, built_in=True)
ENDPOINT_GROUP = Kind(
    "networking.gke.io",
    ("v1beta1",),
    "ServiceNetworkEndpointGroup",
    "servicenetworkendpointgroups",
    is_authored=_never,
)
NODE_POOL = Kind("karpenter.sh", _EITHER, "NodePool", "nodepools", False, _is_self_hosted)
NODE_CLAIM = Kind(
    "karpenter.sh", _EITHER, "NodeClaim", "nodeclaims", False, _is_self_hosted, _never
)
NODE = Kind("", _V1, NODES.kind, NODES.plural, False, _is_karpenters, _never, built_in=True)
NODE_CLASS = Kind("karpenter.k8s.aws", _EITHER, "EC2NodeClass", "ec2nodeclasses", False)
SNAPSHOT = Kind(
    "snapshot.storage.k8s.io", _V1, "VolumeSnapshotContent", "volumesnapshotcontents", False
)

BALANCERS = (GATEWAY, INGRESS, SERVICE)
BACKENDS = (
    *(
        Kind(
            group, _EITHER, "TargetGroupBinding", "targetgroupbindings", is_authored=_is_standalone
        )
        for group in ("elbv2.k8s.aws", "eks.amazonaws.com")
    ),
    Kind("alibabacloud.com", _V1, "AlbConfig", "albconfigs", False),
    ENDPOINT_GROUP,
)
"""A controller would bring these back for as long as a balancer needs them."""
MACHINES = (NODE_POOL, NODE_CLAIM, NODE)
REMOVED = (*BALANCERS, *BACKENDS, *MACHINES, NODE_CLASS)
"""In the order in which they go."""


def kind_of(api_version: str, name: str) -> Kind | None:
    group, _, version = api_version.rpartition("/")
    return next(
        (k for k in REMOVED if (k.group, k.name) == (group, name) and version in k.versions), None
    )
