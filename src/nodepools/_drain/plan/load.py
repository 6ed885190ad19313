"""The first reading of a cluster, and of our rights in it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

from nodepools._drain.plan.restarts import Stop
from nodepools._drain.plan.snapshot import NAMESPACE_NAME, Snapshot
from nodepools._drain.request import DrainRequest
from nodepools._kube import API_SERVER, ApiError, KubeClient, Object, Pod, Ref, Store
from nodepools._kube.client import JSON, if_permitted
from nodepools._kube.listing import METADATA, ObjectList, fetch_all, read_pages
from nodepools._kube.services import Service, has_load_balancer, webhooks_in
from nodepools._kube.workloads import Quota
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.values import listed
from nodepools._runtime import Context

T = TypeVar("T")

_DAEMON_SETS = "/apis/apps/v1/daemonsets"
_SERVICES = "/api/v1/services"
_INGRESSES = "/apis/networking.k8s.io/v1/ingresses"
_NAMESPACES = "/api/v1/namespaces"
_QUOTAS = "/api/v1/resourcequotas"
_POD_AUTOSCALERS = "/apis/autoscaling/v2/horizontalpodautoscalers"
_WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/{}webhookconfigurations"
_AUTOSCALER_STATUS = "/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status"
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"

# What follows if a list is denied. A drain cannot do without any other.
_WITHOUT = {
    "daemonsets": "no DaemonSet's pod is evicted",
    "mutatingwebhookconfigurations": "webhooks' pods are neither kept for last nor protected",
    "validatingwebhookconfigurations": "webhooks' pods are neither kept for last nor protected",
    "services": "load balancers and webhooks' pods go unseen",
    "ingresses": "their load balancers go unseen",
    "namespaces": "rules that select them are not followed",
    "persistentvolumeclaims": "one that only its pod keeps goes unseen",
    "csinodes": "limits on attached volumes go unseen",
    "events": "an operator's pod that has just stopped goes unseen",
    "jobs": "one that an eviction would fail goes unseen",
    "resourcequotas": "one that refuses a surge goes unseen",
    "horizontalpodautoscalers": "one that would undo a surge goes unseen, and none is made unasked",
}


class Right(NamedTuple):
    verb: str
    resource: str
    group: str = ""

    @classmethod
    def to_list(cls, path: str) -> "Right":
        parts = path.split("/")
        return cls("list", parts[-1], parts[2] if parts[1] == "apis" else "")

    def is_held(self, client: KubeClient, namespace: str) -> bool:
        resource, _, part = self.resource.partition("/")
        attributes = {"verb": self.verb, "group": self.group, "namespace": namespace}
        review = {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {
                "resourceAttributes": attributes | {"resource": resource, "subresource": part}
            },
        }
        return bool(client.request("POST", _REVIEWS, body=review)["status"].get("allowed"))

    def missing(self, consequence: str = "", namespaces: Iterable[str] = ()) -> Finding:
        """Return a blocker, or with a `consequence` that can be lived with, a warning."""
        where = f" in {names}" if (names := listed(namespaces)) else ""
        resource = f"{self.resource}.{self.group}".rstrip(".")
        return Finding(
            FindingCode.MISSING_RIGHT,
            f"This user may not {self.verb} {resource}{where}{consequence}.",
            fix=f"Grant it: apiGroups [{self.group!r}], resources [{self.resource!r}], "
            f"verbs [{self.verb!r}].",
            blocking=not consequence,
        )


class SnapshotLoader:
    """Fills a snapshot. A right that is denied becomes a finding, so that all are told at once.

    Nothing counts as read until its answer is in: another task may ask for the same meanwhile.
    """

    def __init__(self, ctx: Context, client: KubeClient) -> None:
        self.snapshot = Snapshot(ctx.deadline.check)
        self._ctx = ctx
        self._client = client
        self._denied: dict[Right, str] = {}
        self._done: set[object] = set()
        self._asked_to_surge_in: set[str] = set()
        self._with_operators: set[str] = set()

    @property
    def findings(self) -> list[Finding]:
        return [right.missing(consequence) for right, consequence in sorted(self._denied.items())]

    async def read(self, request: DrainRequest) -> None:
        snapshot, kinds = self.snapshot, self.snapshot.workloads
        # Alone at first: if the server cannot be reached, one request is enough to say so.
        await self.fill(snapshot.nodes)
        stores: list[Store[Any]] = [snapshot.pods, snapshot.budgets, snapshot.volumes]
        stores += [kinds["Deployment"], kinds["StatefulSet"]]
        reads = [*map(self.fill, stores), self._webhooks(), self._services()]
        if not request.knows_pools:
            reads.append(self._cluster_autoscaler())
        await self._ctx.together(reads)

        owners = {pod.owner.kind for pod in snapshot.pods.items.values()}
        reads = [self._namespaces()]
        if "DaemonSet" in owners:
            reads.append(self._daemon_sets())
        if "ReplicaSet" in owners:
            reads.append(self.fill(kinds["ReplicaSet"]))
        if snapshot.volumes.items:
            reads.append(self.fill(snapshot.attachments))
        await self._ctx.together(reads)
        if names := [node.name for node in snapshot.nodes.items.values() if request.selects(node)]:
            await self.read_for(request, [pod for name in names for pod in snapshot.pods_on(name)])

    async def read_webhooks(self) -> None:
        """Read only what tells whether admission webhooks have pods."""
        await self._webhooks()
        if self.snapshot.webhooks:
            pods = self.fill(self.snapshot.pods)
            await self._ctx.together([self._services(), self._namespaces(), pods])

    async def read_volumes(self) -> None:
        """Read only what tells on which nodes data is."""
        snapshot = self.snapshot
        await self.fill(snapshot.volumes)
        if any(volume.local for volume in snapshot.volumes.items.values()):
            await self._ctx.together([self.fill(snapshot.nodes), self.fill(snapshot.pods)])

    async def read_for_newcomers(self, request: DrainRequest, pods: Sequence[Pod]) -> None:
        """Read what pods need that have come to the nodes since the plan."""
        stores = self.snapshot.unfollowed(pods)
        if self._claims not in self._done:  # Then `read_for` lists them.
            stores = [each for each in stores if each is not self.snapshot.claims]
        await self._ctx.together(map(self.fill, stores))
        await self.read_for(request, pods)

    async def read_for(self, request: DrainRequest, pods: Sequence[Pod]) -> None:
        """Read what matters only if such pods are on the nodes, and has not been read yet."""
        snapshot, policy = self.snapshot, request.policy
        workloads = filter(None, map(snapshot.workload, {pod.owner for pod in pods}))
        lone = {w.key for w in workloads if w.key.kind == "Deployment" and w.own_replicas == 1}
        balanced = any(service.is_load_balancer for service in snapshot.services.values())
        wanted = {
            self._ingresses: not balanced and policy.load_balancer_delay is None,
            self._claims: any(pod.claims for pod in pods),
            self._limits_on_replicas: bool(lone) and policy.surge is not False,
        }
        due = [read for read, needed in wanted.items() if needed and read not in self._done]
        reads = [read() for read in due]
        jobs = {pod.owner for pod in pods if pod.owner.kind == "Job" and pod.live}
        if not (policy.wait_for_jobs or jobs <= snapshot.jobs.items.keys()):
            reads.append(self.fill(snapshot.jobs))
        operated = (pod for pod in pods if pod.has_operator and pod.has_identity)
        paced = (pod for pod in operated if policy.max_unavailable or not snapshot.budgets_of(pod))
        namespaces = {pod.namespace for pod in paced}
        await self._ctx.together([*reads, self._stops(namespaces - self._with_operators)])
        self._with_operators |= namespaces
        self._done.update(due)
        if policy.surge is None and Right.to_list(_POD_AUTOSCALERS) not in self._denied:
            await self._ask_to_surge({each.namespace for each in lone} - self._asked_to_surge_in)

    async def reread_stops(self) -> None:
        await self._stops(self._with_operators)

    async def fill(self, store: Store[Any]) -> None:
        if listing := await self._list(store.path, store.parse):
            store.replace(listing, self.snapshot.check)

    async def lacking(self, needs: Mapping[Right, set[str]]) -> list[Finding]:
        """Ask about rights to write, each needed in some namespaces or, with none, everywhere."""
        answers = await fetch_all(self._ctx, [partial(r.is_held, self._client, "") for r in needs])
        findings = []
        for (right, namespaces), everywhere in zip(needs.items(), answers, strict=True):
            if not everywhere:
                denied = await self._denied_in(right, namespaces)
                if denied or not namespaces:
                    findings.append(right.missing(namespaces=denied))
        return findings

    async def _denied_in(self, right: Right, namespaces: Iterable[str]) -> list[str]:
        places = sorted(namespaces)
        held = await fetch_all(self._ctx, [partial(right.is_held, self._client, p) for p in places])
        return [place for place, may in zip(places, held, strict=True) if not may]

    async def _ask_to_surge(self, namespaces: set[str]) -> None:
        right, denied = Right("patch", "deployments", "apps"), []
        if namespaces and await self._denied_in(right, [""]):
            denied = await self._denied_in(right, namespaces)
        if denied:
            self._denied[right] = f" in {listed(denied)}, so no replica is added there"
        self._asked_to_surge_in |= namespaces
        self.snapshot.may_surge_in |= namespaces.difference(denied)

    async def _daemon_sets(self) -> None:
        if listing := await self._list(_DAEMON_SETS, _daemon_set, METADATA):
            owners = {pod.owner for pod in self.snapshot.pods.items.values()}
            named = {owner for owner in owners if owner.kind == "DaemonSet"}
            self.snapshot.lost_daemon_sets = named.difference(listing.items)

    async def _webhooks(self) -> None:
        for kind in ("mutating", "validating"):
            for hooks in await self._items(_WEBHOOKS.format(kind), lambda c: [*webhooks_in(c)]):
                self.snapshot.webhooks += hooks

    async def _services(self) -> None:
        self.snapshot.services = {s.key: s for s in await self._items(_SERVICES, Service.parse)}

    async def _ingresses(self) -> None:
        self.snapshot.has_ingress = any(await self._items(_INGRESSES, has_load_balancer))

    async def _namespaces(self) -> None:
        """Read their labels, if some rule that we follow goes by those."""
        needs = (pod.needs for pod in self.snapshot.pods.items.values())
        selectors = [t.namespace_selector for n in needs for t in (*n.affinity, *n.anti_affinity)]
        hooks = (hook for hook in self.snapshot.webhooks if hook.fails_closed and hook.admits_pods)
        selectors += [hook.namespace_selector for hook in hooks]
        if any(each.key != NAMESPACE_NAME for selector in selectors for each in selector or ()):
            self.snapshot.namespaces = dict(await self._items(_NAMESPACES, _labels))

    async def _claims(self) -> None:
        await self.fill(self.snapshot.claims)
        await self.fill(self.snapshot.csi_nodes)

    async def _stops(self, namespaces: Iterable[str]) -> None:
        """Read which pods have just stopped, where only our pace protects an operator's."""
        stops: list[Stop] = []

        async def read(namespace: str) -> None:
            path = f"{_NAMESPACES}/{quote(namespace, safe='')}/events"
            if listing := await self._list(path, Stop.parse, fieldSelector="reason=Killing"):
                stops.extend(listing.items)

        if Right("list", "events") not in self._denied:
            await self._ctx.together(map(read, sorted(namespaces)))
        if stops:
            self.snapshot.restarts.add(stops, self.snapshot.pods.items.values())

    async def _limits_on_replicas(self) -> None:
        self.snapshot.autoscaled = set(await self._items(_POD_AUTOSCALERS, _target))
        self.snapshot.quotas = await self._items(_QUOTAS, Quota.parse)

    async def _cluster_autoscaler(self) -> None:
        self.snapshot.has_autoscaler = True
        try:
            with if_permitted():
                await self._ctx.fetch(
                    API_SERVER, lambda: self._client.request("GET", _AUTOSCALER_STATUS)
                )
        except ApiError as error:
            self.snapshot.has_autoscaler = error.status != 404

    async def _items(self, path: str, parse: Callable[[Object], T]) -> list[T]:
        return listing.items if (listing := await self._list(path, parse)) else []

    async def _list(
        self, path: str, parse: Callable[[Object], T], accept: str = JSON, **query: str
    ) -> ObjectList[T] | None:
        read = partial(read_pages, self._client, path, parse, query, accept)
        with if_permitted():
            return await self._ctx.fetch(API_SERVER, read)
        right = Right.to_list(path)
        self._denied[right] = f", so {loss}" if (loss := _WITHOUT.get(right.resource)) else ""
        return None


def _daemon_set(raw: Object) -> Ref:
    return Ref("DaemonSet", raw["metadata"]["namespace"], raw["metadata"]["name"])


def _labels(raw: Object) -> tuple[str, dict[str, str]]:
    return raw["metadata"]["name"], raw["metadata"].get("labels") or {}


def _target(raw: Object) -> Ref:
    target = raw["spec"]["scaleTargetRef"]
    return Ref(target["kind"], raw["metadata"]["namespace"], target["name"])
