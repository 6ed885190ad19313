"""All that a drain knows of a cluster, indexed so that no decision has to scan it."""

from collections import defaultdict
from functools import partial
from typing import Any

from nodepools._drain.baseline import Baseline
from nodepools._kube import Node
from nodepools._kube.budgets import Budget
from nodepools._kube.informer import Store
from nodepools._kube.listing import NODES, PODS
from nodepools._kube.pods import Pod, Ref
from nodepools._kube.selectors import Selector, matches
from nodepools._kube.services import Service, Webhook
from nodepools._kube.storage import Attachment, Claim, CsiNode, Volume
from nodepools._kube.workloads import Job, Quota, Workload

NAMESPACE_NAME = "kubernetes.io/metadata.name"


class Snapshot:
    def __init__(self) -> None:
        self.nodes = Store(NODES, Node.parse)
        self.pods = Store(PODS, Pod.parse)
        self.budgets = Store("/apis/policy/v1/poddisruptionbudgets", Budget.parse)
        self.workloads = {
            kind: Store(f"/apis/apps/v1/{kind.lower()}s", partial(Workload.parse, kind))
            for kind in ("Deployment", "StatefulSet", "ReplicaSet")
        }
        self.volumes = Store("/api/v1/persistentvolumes", Volume.parse)
        self.attachments = Store("/apis/storage.k8s.io/v1/volumeattachments", Attachment.parse)
        self.claims = Store("/api/v1/persistentvolumeclaims", Claim.parse)
        self.csi_nodes = Store("/apis/storage.k8s.io/v1/csinodes", CsiNode.parse)
        self.jobs = Store("/apis/batch/v1/jobs", Job.parse)
        self.baseline = Baseline()
        self.services: dict[tuple[str, str], Service] = {}
        self.webhooks: list[Webhook] = []
        self.has_ingress = False
        """Whether a load balancer serves some Ingress."""
        self.quotas: list[Quota] = []
        self.namespaces: dict[str, dict[str, str]] = {}
        """Their labels, if some selector asks for them."""
        self.may_surge_in: set[str] = set()
        """The namespaces in which we may add a replica, and can see what would take it back."""
        self.unsurged: dict[Ref, str] = {}
        """The Deployments for which a surge has been given up, each with the reason."""
        self.refusals: dict[Ref, str] = {}
        """What events say of workloads whose pods are not admitted."""
        self.scales: dict[Ref, int] = {}
        """How many replicas a custom resource asks for, where we had cause to find out."""
        self.lost_daemon_sets: set[Ref] = set()
        """Those that pods name as their owner, and that do not exist."""
        self.autoscaled: set[Ref] = set()
        """The targets of HorizontalPodAutoscalers."""
        self.has_autoscaler = False
        """Whether there is a sign of a cluster autoscaler, or no right to look for one."""
        self.surged: dict[Ref, Workload] = {}
        """The Deployments that bear our record of an added replica."""
        self._on_node: dict[str, dict[str, Pod]] = defaultdict(dict)
        self._of_owner: dict[Ref, dict[str, Pod]] = defaultdict(dict)
        self._claimed: dict[tuple[str, str] | None, Volume] = {}
        self._attached: dict[str, dict[str, str]] = defaultdict(dict)
        self._controlled: dict[Ref, dict[Ref, None]] = defaultdict(dict)
        self._by_label: dict[tuple[str, str, str], list[Ref]] | None = None
        self.pods.observers.append(self._index_pod)
        self.workloads["Deployment"].observers.append(self._index_surge)
        for store in self.workloads.values():
            store.observers.append(self._index_controller)
        self.volumes.observers.append(self._index_volume)
        self.attachments.observers.append(self._index_attachment)
        self.budgets.observers.append(self._index_budget)

    def changing(self) -> list[Store[Any]]:
        """Return the stores that a drain must keep current."""
        optional: list[Store[Any]] = [*self.workloads.values(), self.attachments, self.claims]
        return [self.nodes, self.pods, self.budgets, *(each for each in optional if each.items)]

    def pods_on(self, node: str) -> list[Pod]:
        """Return a node's pods, or for "" those that have no node yet."""
        return list(self._on_node[node].values())

    def pods_of(self, owner: Ref) -> list[Pod]:
        return list(self._of_owner[owner].values())

    def replicas_of(self, owner: Ref) -> list[Pod]:
        """Return its pods, less any that run to an end, such as an operator's backup."""
        return [pod for pod in self._of_owner[owner].values() if not pod.finite]

    def workload(self, owner: Ref) -> Workload | None:
        store = self.workloads.get(owner.kind)
        return store.items.get(owner) if store else None

    def top_owner(self, owner: Ref) -> Ref:
        workload = self.workload(owner)
        return (workload and workload.controller) or owner

    def siblings_of(self, owner: Ref) -> list[Ref]:
        """Return the other workloads that its controller has."""
        return [each for each in self._controlled.get(self.top_owner(owner), ()) if each != owner]

    def selects_namespace(self, selector: Selector, name: str) -> bool | None:
        """Return None if that depends on labels which we could not read."""
        if name not in self.namespaces and any(each.key != NAMESPACE_NAME for each in selector):
            return None
        return matches(selector, self.namespaces.get(name, {NAMESPACE_NAME: name}))

    def backs(self, pod: Pod, service: tuple[str, str]) -> bool:
        found = self.services.get(service) if pod.namespace == service[0] else None
        return bool(found and found.selector and matches(found.selector, pod.labels))

    def volumes_of(self, pod: Pod) -> list[Volume]:
        found = (self._claimed.get((pod.namespace, claim)) for claim in pod.claims)
        return [volume for volume in found if volume]

    def attached_to(self, node: str) -> set[str]:
        """Return the names of the volumes that are attached to a node."""
        return set(self._attached[node].values())

    def budgets_of(self, pod: Pod) -> list[Budget]:
        if not self.budgets.items:
            return []
        if self._by_label is None:
            self._by_label = self._budgets_by_label()
        candidates = (
            self.budgets.items[key]
            for label, value in (("", ""), *pod.labels.items())
            for key in self._by_label.get((pod.namespace, label, value), ())
        )
        return [budget for budget in candidates if matches(budget.selector, pod.labels)]

    def _budgets_by_label(self) -> dict[tuple[str, str, str], list[Ref]]:
        """File each budget under one label that its pods must have, or under none."""
        index = defaultdict(list)
        for key, budget in self.budgets.items.items():
            required = [each for each in budget.selector if each.operator == "In"]
            pairs = [(each.key, value) for each in required[-1:] for value in each.values]
            for label, value in pairs or [("", "")]:
                index[key.namespace, label, value].append(key)
        return index

    def _index_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old:
            del self._on_node[old.node][old.uid], self._of_owner[old.owner][old.uid]
        if new:
            self._on_node[new.node][new.uid] = self._of_owner[new.owner][new.uid] = new

    def _index_surge(self, old: Workload | None, new: Workload | None) -> None:
        if old:
            self.surged.pop(old.key, None)
        if new and new.surge:
            self.surged[new.key] = new

    def _index_controller(self, old: Workload | None, new: Workload | None) -> None:
        if old and old.controller:
            del self._controlled[old.controller][old.key]
        if new and new.controller:
            self._controlled[new.controller][new.key] = None

    def _index_volume(self, old: Volume | None, new: Volume | None) -> None:
        if old and self._claimed.get(old.claim) is old:
            del self._claimed[old.claim]
        if new:
            self._claimed[new.claim] = new

    def _index_attachment(self, old: Attachment | None, new: Attachment | None) -> None:
        if old:
            del self._attached[old.node][old.key]
        if new:
            self._attached[new.node][new.key] = new.volume

    def _index_budget(self, old: Budget | None, new: Budget | None) -> None:
        if not (old and new and old.selector == new.selector):
            self._by_label = None
