"""The kinds of object that the sandbox knows, and where the API keeps them."""

from dataclasses import dataclass
from urllib.parse import quote

from nodepools.testing._kubernetes.objects import Json, Object, dig


@dataclass(frozen=True)
class Kind:
    name: str
    plural: str
    api_version: str = "v1"
    namespaced: bool = True
    subresources: tuple[str, ...] = ("status",)
    short_names: tuple[str, ...] = ()
    custom: bool = False
    """Whether it is served only once its CRD has been installed."""

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def qualified(self) -> str:
        """As error messages spell it: `deployments.apps`."""
        return f"{self.plural}.{self.group}".rstrip(".")

    @property
    def root(self) -> str:
        return f"/{'apis' if self.group else 'api'}/{self.api_version}"

    def path(self, namespace: str = "", name: str = "") -> str:
        scope = ("namespaces", namespace) if namespace else ()
        segments = filter(None, (*scope, self.plural, name))
        return "/".join([self.root, *(quote(segment, safe="") for segment in segments)])


_SCALABLE = ("status", "scale")
_ADMISSION = "admissionregistration.k8s.io/v1"

KINDS = {
    kind.name: kind
    for kind in (
        Kind("ConfigMap", "configmaps", subresources=(), short_names=("cm",)),
        Kind("Event", "events", subresources=(), short_names=("ev",)),
        Kind("Namespace", "namespaces", namespaced=False, short_names=("ns",)),
        Kind("Node", "nodes", namespaced=False, short_names=("no",)),
        Kind("PersistentVolume", "persistentvolumes", namespaced=False, short_names=("pv",)),
        Kind("PersistentVolumeClaim", "persistentvolumeclaims", short_names=("pvc",)),
        Kind("Pod", "pods", subresources=("status", "eviction"), short_names=("po",)),
        Kind("ResourceQuota", "resourcequotas", short_names=("quota",)),
        Kind("Service", "services", short_names=("svc",)),
        Kind("DaemonSet", "daemonsets", "apps/v1", short_names=("ds",)),
        Kind("Deployment", "deployments", "apps/v1", True, _SCALABLE, ("deploy",)),
        Kind("ReplicaSet", "replicasets", "apps/v1", True, _SCALABLE, ("rs",)),
        Kind("StatefulSet", "statefulsets", "apps/v1", True, _SCALABLE, ("sts",)),
        Kind("CronJob", "cronjobs", "batch/v1", short_names=("cj",)),
        Kind("Job", "jobs", "batch/v1"),
        Kind("PodDisruptionBudget", "poddisruptionbudgets", "policy/v1", short_names=("pdb",)),
        Kind("HorizontalPodAutoscaler", "horizontalpodautoscalers", "autoscaling/v2"),
        Kind("Ingress", "ingresses", "networking.k8s.io/v1", short_names=("ing",)),
        Kind("EndpointSlice", "endpointslices", "discovery.k8s.io/v1", subresources=()),
        Kind("CSINode", "csinodes", "storage.k8s.io/v1", False, ()),
        Kind("StorageClass", "storageclasses", "storage.k8s.io/v1", False, (), ("sc",)),
        Kind("VolumeAttachment", "volumeattachments", "storage.k8s.io/v1", False),
        Kind("MutatingWebhookConfiguration", "mutatingwebhookconfigurations", _ADMISSION, False),
        Kind(
            "ValidatingWebhookConfiguration", "validatingwebhookconfigurations", _ADMISSION, False
        ),
        Kind("APIService", "apiservices", "apiregistration.k8s.io/v1", False),
        Kind("NodePool", "nodepools", "karpenter.sh/v1", False, _SCALABLE, custom=True),
        Kind("NodeClaim", "nodeclaims", "karpenter.sh/v1", False, custom=True),
    )
}


def collection_of(obj: Json) -> str:
    return KINDS[obj["kind"]].path(dig(obj, "metadata.namespace", ""))


def path_of(obj: Json) -> str:
    return f"{collection_of(obj)}/{quote(obj['metadata']['name'], safe='')}"


def manifest(kind: str, name: str, namespace: str = "", **fields: object) -> Object:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return Object(apiVersion=KINDS[kind].api_version, kind=kind, metadata=metadata, **fields)
