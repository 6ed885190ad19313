import pytest

from nodepools import BlockedError
from nodepools.testing._karpenter.definitions import definitions
from nodepools.testing._kubernetes.backend import unless
from nodepools.testing._kubernetes.embedded import routing
from nodepools.testing._kubernetes.kinds import KINDS, Kind, collection_of, manifest, path_of
from tests.inside import inside

CUSTOM = {
    kind.name: kind
    for kind in (
        Kind("Gateway", "gateways", "gateway.networking.k8s.io/v1beta1"),
        Kind("TargetGroupBinding", "targetgroupbindings", "elbv2.k8s.aws/v1beta1"),
        Kind("AlbConfig", "albconfigs", "alibabacloud.com/v1", False),
        Kind(
            "ServiceNetworkEndpointGroup",
            "servicenetworkendpointgroups",
            "networking.gke.io/v1beta1",
        ),
        Kind("EC2NodeClass", "ec2nodeclasses", "karpenter.k8s.aws/v1", False),
        Kind(
            "VolumeSnapshotContent", "volumesnapshotcontents", "snapshot.storage.k8s.io/v1", False
        ),
        Kind("Bucket", "buckets", "s3.services.k8s.aws/v1alpha1"),
    )
}
RELEASED_ROLE = [
    {"apiGroups": [""], "resources": ["nodes", "pods", "persistentvolumes"], "verbs": ["list"]},
    {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create"]},
    {
        "apiGroups": ["", "networking.k8s.io", "gateway.networking.k8s.io"],
        "resources": ["services", "ingresses", "gateways"],
        "verbs": ["list", "delete"],
    },
]


class Scene:
    """A cluster with a pool `blue` of one machine."""

    def __init__(self, box, monkeypatch):
        self.box, self._monkeypatch = box, monkeypatch
        self.api = inside(box).kubernetes.request
        self.blue = box.add_pool("blue", size=1)
        self.node = box.machines("blue")[0]

    def delete(self, **options):
        return self.box.open_cluster().delete(**options)

    def as_user(self, rules=RELEASED_ROLE):
        return self.box.open_cluster(
            kubeconfig=inside(self.box).kubernetes.kubeconfig_for("user", rules)
        )

    def refusal(self, cluster=None, **options):
        """Return the blockers of a delete, which must have changed nothing."""
        writes = self.box.writes()
        with pytest.raises(BlockedError) as refusal:
            (cluster or self.box.open_cluster()).delete(**options)
        assert (refusal.value.changes, self.box.writes()) == ((), writes)
        return [each for each in refusal.value.findings if each.blocking]

    def create(self, kind, name, metadata=(), **fields):
        if kind in CUSTOM:  # As if its definition were installed.
            self._monkeypatch.setitem(KINDS, kind, custom := CUSTOM[kind])
            self._monkeypatch.setitem(routing._SERVED, (custom.root, custom.plural), custom)
        elif KINDS[kind].custom:  # Without the stand-in, as these tests play the controller.
            inside(self.box).kubernetes.install(definitions())
        obj = manifest(kind, name, "default" if KINDS[kind].namespaced else "", **fields)
        obj["metadata"].update(metadata)
        created = self.api("POST", collection_of(obj), obj)
        if "status" in fields:
            created = self.api("PATCH", f"{path_of(obj)}/status", {"status": fields["status"]})
        return created

    def find(self, kind, name, namespace="default"):
        with unless(404):
            return self.api("GET", KINDS[kind].path(namespace * KINDS[kind].namespaced, name))

    def volume(self, policy="Retain", claim="data", **source):
        """Bind a claim to the volume `disk`, and return the pod spec that mounts it."""
        spec = {"storageClassName": "", "persistentVolumeReclaimPolicy": policy, **source}
        if claim:
            self.create("PersistentVolumeClaim", claim, spec={"volumeName": "disk"})
        self.create("PersistentVolume", "disk", spec=spec)
        self.box.advance(1)
        return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}

    def controller(self, kind, finalizer, when=lambda obj: True):
        """Lift a finalizer as its controller would. Return the names that it has cleaned up."""
        cleaned = []

        def reconcile():
            for obj in self.api("GET", KINDS[kind].path())["items"]:
                meta = obj["metadata"]
                held = meta.get("finalizers", ())
                if "deletionTimestamp" in meta and finalizer in held and when(obj):
                    rest = {"finalizers": [each for each in held if each != finalizer]}
                    self.api("PATCH", path_of(obj | {"kind": kind}), {"metadata": rest})
                    cleaned.append(meta["name"])
            self.box.after(20, reconcile)

        self.box.after(20, reconcile)
        return cleaned


@pytest.fixture
def on(sandbox, monkeypatch):
    return lambda cloud: Scene(sandbox(cloud), monkeypatch)


@pytest.fixture
def scene(box, monkeypatch):
    return Scene(box, monkeypatch)


@pytest.fixture
def told():
    """What the findings of one code say."""
    return lambda holder, code: " ".join(str(f) for f in holder.findings if f.code == code)
