"""All that a drain knows of a cluster, indexed so that no decision has to scan it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from nodepools._drain.baseline import Baseline
from nodepools._drain.plan.restarts import Restarts
from nodepools._kube import Budget, Node, Pod, Ref, Store, Workload
from nodepools._kube.informer import Index
from nodepools._kube.listing import NODES, PODS
from nodepools._kube.selectors import Selector, matches
from nodepools._kube.services import Service, Webhook
from nodepools._kube.storage import Attachment, Claim, CsiNode, Volume
from nodepools._kube.workloads import Job, Quota

NAMESPACE_NAME = "kubernetes.io/metadata.name"


class Snapshot:
    def __init__(self, check: Callable[[], object]) -> None:
        self.check = check
        """Ends the call if its time is up. Each long loop over the snapshot calls it."""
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
        self.restarts = Restarts()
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
        self._on_node = Index(lambda pod: pod.node, self.pods)
        self._of_owner = Index(lambda pod: pod.owner, self.pods)
        self._claimed = Index(lambda volume: volume.claim, self.volumes)
        self._attached = Index(lambda attachment: attachment.node, self.attachments)
        self._controlled = Index(lambda each: each.controller, *self.workloads.values())
        self._surged = Index(lambda each: bool(each.surge), self.workloads["Deployment"])
        self._budgets_by_label: dict[tuple[str, str, str], list[Ref]] | None = None
        self.budgets.observers.append(self._see_budget)
        self.pods.observers.append(self.restarts.see_pod)

    @contextmanager
    def past_the_deadline(self) -> Iterator[None]:
        """Let a call that is over work out what it was waiting for."""
        check, self.check = self.check, lambda: None
        try:
            yield
        finally:
            self.check = check

    def changing(self) -> list[Store[Any]]:
        """Return the stores that a drain must keep current."""
        optional: list[Store[Any]] = [*self.workloads.values(), self.attachments, self.claims]
        return [self.nodes, self.pods, self.budgets, *(each for each in optional if each.items)]

    def unfollowed(self, pods: Collection[Pod]) -> list[Store[Any]]:
        """Return the other stores, in which what belongs to these new pods would be missing."""
        kinds = {pod.owner.kind for pod in pods}
        stores: list[Store[Any]] = [s for kind, s in self.workloads.items() if kind in kinds]
        if any(pod.claims for pod in pods):
            stores += [self.attachments, self.claims]
        return [each for each in stores if not each.items]

    def surged(self) -> list[Workload]:
        """Return the Deployments that bear our record of an added replica."""
        return self._surged[True]

    def pods_on(self, node: str) -> list[Pod]:
        """Return a node's pods, or for "" those that have no node yet."""
        return self._on_node[node]

    def pods_of(self, owner: Ref) -> list[Pod]:
        return self._of_owner[owner]

    def replicas_of(self, owner: Ref) -> list[Pod]:
        """Return its pods, less any that run to an end, such as an operator's backup."""
        return [pod for pod in self._of_owner[owner] if not pod.finite]

    def workload(self, owner: Ref) -> Workload | None:
        store = self.workloads.get(owner.kind)
        return store.items.get(owner) if store else None

    def top_owner(self, owner: Ref) -> Ref:
        workload = self.workload(owner)
        return (workload and workload.controller) or owner

    def siblings_of(self, owner: Ref) -> list[Ref]:
        """Return the other workloads that its controller has."""
        return [each.key for each in self._controlled[self.top_owner(owner)] if each.key != owner]

    def selects_namespace(self, selector: Selector, name: str) -> bool | None:
        """Return None if that depends on labels which we could not read."""
        if name not in self.namespaces and any(each.key != NAMESPACE_NAME for each in selector):
            return None
        return matches(selector, self.namespaces.get(name, {NAMESPACE_NAME: name}))

    def backs(self, pod: Pod, service: tuple[str, str]) -> bool:
        found = self.services.get(service) if pod.namespace == service[0] else None
        return bool(found and found.selector and matches(found.selector, pod.labels))

    def volumes_of(self, pod: Pod) -> list[Volume]:
        return [each for claim in pod.claims for each in self._claimed[pod.namespace, claim][-1:]]

    def attached_to(self, node: str) -> set[str]:
        """Return the names of the volumes that are attached to a node."""
        return {attachment.volume for attachment in self._attached[node]}

    def budgets_of(self, pod: Pod) -> list[Budget]:
        if not self.budgets.items:
            return []
        if self._budgets_by_label is None:
            self._budgets_by_label = self._index_budgets()
        candidates = (
            self.budgets.items[key]
            for label, value in (("", ""), *pod.labels.items())
            for key in self._budgets_by_label.get((pod.namespace, label, value), ())
        )
        return [budget for budget in candidates if matches(budget.selector, pod.labels)]

    def _index_budgets(self) -> dict[tuple[str, str, str], list[Ref]]:
        """File each budget under the rarest label that its pods must have, or under none.

        All of a Helm chart's releases select by the chart's name too.
        """
        choices = {
            key: [
                [(key.namespace, each.key, value) for value in each.values]
                for each in budget.selector
                if each.operator == "In"
            ]
            for key, budget in self.budgets.items.items()
        }
        uses = Counter(label for each in choices.values() for labels in each for label in labels)
        index = defaultdict(list)
        for key, each in choices.items():
            unlabelled = [(key.namespace, "", "")]
            for label in min(
                each, key=lambda labels: sum(uses[n] for n in labels), default=unlabelled
            ):
                index[label].append(key)
        return index

    def _see_budget(self, old: Budget | None, new: Budget | None) -> None:
        if not (old and new and old.selector == new.selector):
            self._budgets_by_label = None
