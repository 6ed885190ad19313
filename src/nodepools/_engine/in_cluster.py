"""The client for pools that are Kubernetes objects."""

from collections.abc import Mapping
from dataclasses import replace

from nodepools._engine.refs import ClusterRef
from nodepools._engine.same_cluster import (
    address_of,
    are_nodes,
    authorities_of,
    certificates_in,
)
from nodepools._kube import ApiError, KubeClient, Node, Object
from nodepools._kube.client import answer_or_refusal
from nodepools._kube.listing import NODES, read_pages
from nodepools._model.errors import InvalidInputError, NotFoundError
from nodepools.provider import Client, Machine

_ROOT_CA = "/api/v1/namespaces/kube-system/configmaps/kube-root-ca.crt"


def get_if_present(
    kube: KubeClient, path: str, query: Mapping[str, object] | None = None
) -> Object | None:
    """Return None only if the API server itself says that the object does not exist."""
    try:
        return kube.request("GET", path, query=query)
    except ApiError as error:
        if error.says_absent:
            return None
        raise


class InClusterClient(Client):
    """Every cluster has a NodePool `default`, so a kubeconfig must prove where it leads."""

    def __init__(self, cluster: ClusterRef, cloud: Client, kube: KubeClient) -> None:
        super().__init__(cluster.id, cloud.connection)
        self._cluster = cluster
        self._cloud = cloud
        self._kube = kube
        self._first_seen: dict[str, float] = {}

    @property
    def kube(self) -> KubeClient:
        if self._cluster.connector.access.kubeconfig is not None:
            self.once("kubeconfig", self._confirm_kubeconfig)
        return self._kube

    def api_versions(self) -> set[str]:
        """Return those that are served. The paths of any other answer as a proxy might."""
        groups = self.once("groups", lambda: self._kube.request("GET", "/apis")["groups"])
        return {version["groupVersion"] for group in groups for version in group["versions"]}

    def get(self, path: str) -> Object | None:
        return get_if_present(self.kube, path)

    def items(self, path: str, query: Mapping[str, object] | None = None) -> list[Object]:
        return read_pages(self.kube, path, dict, query or {}).items

    def seconds_since_first(self, sighting: str) -> float:
        """Return how long ago this call first saw something, by its own clock."""
        return self.now() - self._first_seen.setdefault(sighting, self.now())

    def _confirm_kubeconfig(self) -> None:
        connector, id = self._cluster.connector, self._cluster.id
        if not (seen := connector.driver(self._cloud, id).overview()):
            raise NotFoundError(f"There is no cluster {id}.")
        route, genuine = self._kube.route, authorities_of(seen)
        trusted = certificates_in(route.ca_pem or b"")
        has_server = address_of(route.server) in map(address_of, seen.servers)
        if has_server and (genuine & trusted or not (genuine and trusted)):
            return
        has_machines = self._has_machines()
        if has_machines or (has_machines is None and genuine & (trusted | self._root_ca())):
            return
        raise InvalidInputError(
            f"Nothing shows that the kubeconfig {connector.access.kubeconfig} leads to {id}, and "
            "not to another cluster. Choose another context, or open it without a kubeconfig."
        )

    def _has_machines(self) -> bool | None:
        """Whether the cloud's machines are nodes there. None if it has none that run."""
        connector, id, cloud = self._cluster.connector, self._cluster.id, self._cloud
        nodes = read_pages(self._kube, NODES, Node.parse, {}).items
        machines: list[Machine] = []
        for pool in connector.driver(cloud, id).list_pools():
            machines += connector.pool_driver(cloud, replace(id, pool=pool.key)).list_machines(pool)
            if are_nodes(machines, nodes):
                break
        return are_nodes(machines, nodes)

    def _root_ca(self) -> set[bytes]:
        """Behind an access proxy, only the cluster's own copy tells its authority."""
        answer = answer_or_refusal(lambda: self._kube.request("GET", _ROOT_CA))
        data = {} if isinstance(answer, ApiError) else answer.get("data", {})
        return certificates_in(data.get("ca.crt", "").encode())
