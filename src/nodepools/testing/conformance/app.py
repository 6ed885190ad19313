"""A budgeted app, for the checks that move pods."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from nodepools import Cluster
from nodepools._kube import API_SERVER
from nodepools.testing._kubernetes.objects import Object
from nodepools.testing.conformance.scene import KEEP_OUT

REPLICAS = 2
_IMAGE = "registry.k8s.io/pause:3.10"


@dataclass
class App:
    """It runs on the pools that have `labels`, and may lose one pod at a time."""

    cluster: Cluster
    name: str

    @property
    def labels(self) -> dict[str, str]:
        return {KEEP_OUT.key: self.name}

    @contextmanager
    def running(self) -> Iterator[None]:
        pod = {
            "containers": [{"name": "app", "image": _IMAGE}],
            "nodeSelector": self.labels,
            "tolerations": [KEEP_OUT.to_dict()],
        }
        template = {"metadata": {"labels": self.labels}, "spec": pod}
        with (
            self._made("/apis/apps/v1", "deployments", replicas=REPLICAS, template=template),
            self._made("/apis/policy/v1", "poddisruptionbudgets", maxUnavailable=1),
        ):
            yield

    def ready_pods(self) -> int:
        pods = self._request("GET", "/api/v1", f"pods?labelSelector={KEEP_OUT.key}%3D{self.name}")
        return sum(Object(pod).is_serving for pod in pods["items"])

    @contextmanager
    def _made(self, api: str, plural: str, **spec: object) -> Iterator[None]:
        spec["selector"] = {"matchLabels": self.labels}
        self._request("POST", api, plural, {"metadata": {"name": self.name}, "spec": spec})
        try:
            yield
        finally:
            self._request("DELETE", api, f"{plural}/{self.name}")

    def _request(self, method: str, api: str, resource: str, body: object = None) -> Any:
        path = f"{api}/namespaces/default/{resource}"
        return self.cluster._read(
            60,
            None,
            lambda s: s.ctx.fetch(API_SERVER, lambda: s.kube.request(method, path, body=body)),
        )
