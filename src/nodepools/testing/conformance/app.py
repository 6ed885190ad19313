"""An app with a PodDisruptionBudget, for the checks that move pods."""

from contextlib import suppress
from dataclasses import dataclass, field

from nodepools._kube import ApiError
from nodepools.provider import Json, at
from nodepools.testing.conformance.scene import KEEP_OUT, Nonconformance, Scene, new_name

REPLICAS = 2

# Given a selector and a toleration with one key, GKE's auto-provisioning would make a pool to suit.
_LABEL = f"{KEEP_OUT.key}.app"
_SECONDS_TO_START = 900
_NOBODY = 65535
_RESOURCES = {"cpu": "50m", "memory": "32Mi"}
_RESTRICTED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "readOnlyRootFilesystem": True,
    "runAsNonRoot": True,
    "runAsUser": _NOBODY,
    "seccompProfile": {"type": "RuntimeDefault"},
}


@dataclass
class App:
    """It runs in a namespace of its own, and only on the pools that have its `labels`."""

    scene: Scene
    name: str = field(default_factory=new_name)

    @property
    def labels(self) -> dict[str, str]:
        return {_LABEL: self.name}

    @property
    def namespace(self) -> str:
        return f"nodepools-conformance-{self.name}"

    def create(self, max_unavailable: int = 1) -> None:
        self.scene.at_exit(f"the namespace {self.namespace}", self.delete)
        policy = {"pod-security.kubernetes.io/enforce": "restricted"}
        self._post("/api/v1/namespaces", {"metadata": {"name": self.namespace, "labels": policy}})
        container = {
            "name": "app",
            "image": self.scene.image,
            "resources": {"requests": _RESOURCES, "limits": _RESOURCES},
            "securityContext": _RESTRICTED,
        }
        pod = {
            "automountServiceAccountToken": False,
            "containers": [container],
            "nodeSelector": self.labels,
            "tolerations": [KEEP_OUT.to_dict()],
        }
        template = {"metadata": {"labels": self.labels}, "spec": pod}
        self._add("apps/v1", "deployments", replicas=REPLICAS, template=template)
        self._add("policy/v1", "poddisruptionbudgets", maxUnavailable=max_unavailable)

    def delete(self) -> None:
        try:
            self.scene.kube("DELETE", f"/api/v1/namespaces/{self.namespace}")
        except ApiError as error:
            if not (error.says_absent or error.status == 409):  # 409: it is terminating.
                raise

    def wait_until_ready(self) -> None:
        with suppress(Nonconformance):
            self.scene.wait_for(lambda: self.ready_pods() == REPLICAS, "pods", _SECONDS_TO_START)
            return
        reasons = sorted({reason for pod in self.pods() for reason in _reasons(pod)})
        raise Nonconformance(
            f"The app was not Ready after {_SECONDS_TO_START} s: "
            f"{', '.join(reasons) or 'an admission policy may refuse its pods'}."
        )

    def pods(self) -> list[Json]:
        return list(self.scene.kube("GET", f"/api/v1/namespaces/{self.namespace}/pods")["items"])

    def ready_pods(self) -> int:
        return len(self.nodes())

    def nodes(self) -> list[str]:
        """Return the node of each Ready pod."""
        return [pod["spec"]["nodeName"] for pod in self.pods() if _is_ready(pod)]

    def _add(self, api: str, plural: str, **spec: object) -> None:
        spec["selector"] = {"matchLabels": self.labels}
        body = {"metadata": {"name": "app"}, "spec": spec}
        self._post(f"/apis/{api}/namespaces/{self.namespace}/{plural}", body)

    def _post(self, path: str, body: Json) -> None:
        try:
            self.scene.kube("POST", path, body)
        except ApiError as error:
            if error.status != 409:  # A request whose reply was lost has made it.
                raise


def _is_ready(pod: Json) -> bool:
    conditions = {each["type"]: each["status"] for each in at(pod, "status.conditions") or ()}
    return conditions.get("Ready") == "True" and not at(pod, "metadata.deletionTimestamp")


def _reasons(pod: Json) -> list[str]:
    waiting = [at(each, "state.waiting") for each in at(pod, "status.containerStatuses") or ()]
    states = [*filter(None, waiting), *(at(pod, "status.conditions") or ())]
    return [each["reason"] for each in states if each.get("reason")]
