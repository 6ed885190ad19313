"""The first reading of a cluster, and of our rights in it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

from nodepools._drain.plan.snapshot import NAMESPACE_NAME, Snapshot
from nodepools._drain.request import DrainRequest
from nodepools._kube import PEER, ApiError, KubeClient
from nodepools._kube.client import Object, lacks_right
from nodepools._kube.informer import Store
from nodepools._kube.listing import METADATA, fetch_all, read_pages
from nodepools._kube.pods import Pod, Ref
from nodepools._kube.services import Service, has_load_balancer, webhooks_in
from nodepools._kube.workloads import Quota
from nodepools._model.errors import AccessDeniedError
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.values import listed
from nodepools._runtime import Context

T = TypeVar("T")

Keep: TypeAlias = Callable[[], None]
Reader: TypeAlias = Callable[[], Keep]
"""Runs on any thread, and returns what stores its result on the caller's."""

_DAEMON_SETS = "/apis/apps/v1/daemonsets"
_SERVICES = "/api/v1/services"
_INGRESSES = "/apis/networking.k8s.io/v1/ingresses"
_NAMESPACES = "/api/v1/namespaces"
_QUOTAS = "/api/v1/resourcequotas"
_POD_AUTOSCALERS = "/apis/autoscaling/v2/horizontalpodautoscalers"
_WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/{}webhookconfigurations"
_AUTOSCALER_STATUS = "/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status"
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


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
    """Fills a snapshot. A right that is denied becomes a finding, so that all are told at once."""

    def __init__(self, ctx: Context, client: KubeClient, snapshot: Snapshot) -> None:
        self._ctx = ctx
        self._client = client
        self._snapshot = snapshot
        self._denied: dict[Right, str] = {}
        self._done: set[Reader] = set()
        self._asked_to_surge_in: set[str] = set()

    @property
    def findings(self) -> list[Finding]:
        return [right.missing(consequence) for right, consequence in sorted(self._denied.items())]

    async def read(self, request: DrainRequest) -> None:
        snapshot, kinds = self._snapshot, self._snapshot.workloads
        # Alone at first: if the server cannot be reached, one request is enough to say so.
        (await self._ctx.fetch(PEER, partial(self._store, snapshot.nodes)))()
        stores: list[Store[Any]] = [snapshot.pods, snapshot.budgets, snapshot.volumes]
        stores += [kinds["Deployment"], kinds["StatefulSet"]]
        readers: list[Reader] = [partial(self._store, s) for s in stores]
        readers += [self._webhooks, self._services]
        if not request.knows_pools:
            readers.append(self._cluster_autoscaler)
        await self._read_all(readers)

        owners = {pod.owner.kind for pod in snapshot.pods.items.values()}
        readers = [self._daemon_sets] if "DaemonSet" in owners else []
        if "ReplicaSet" in owners:
            readers.append(partial(self._store, kinds["ReplicaSet"]))
        if snapshot.volumes.items:
            readers.append(partial(self._store, snapshot.attachments))
        if self._selects_namespaces():
            readers.append(self._namespaces)
        await self._read_all(readers)
        nodes = filter(request.selects, snapshot.nodes.items.values())
        if names := [node.name for node in nodes]:
            await self.read_for(request, [p for name in names for p in snapshot.pods_on(name)])

    async def read_webhooks(self) -> None:
        """Read only what tells whether admission webhooks have pods."""
        await self._read_all([self._webhooks])
        if self._snapshot.webhooks:
            readers: list[Reader] = [self._services, partial(self._store, self._snapshot.pods)]
            await self._read_all(readers + [self._namespaces] * self._selects_namespaces())

    async def read_volumes(self) -> None:
        """Read only what tells on which nodes data is."""
        snapshot = self._snapshot
        await self._read_all([partial(self._store, snapshot.volumes)])
        if any(volume.local for volume in snapshot.volumes.items.values()):
            stores: list[Store[Any]] = [snapshot.nodes, snapshot.pods]
            await self._read_all([partial(self._store, each) for each in stores])

    async def read_pods(self) -> None:
        if not self._snapshot.pods.version:
            await self._read_all([partial(self._store, self._snapshot.pods)])

    async def read_for(self, request: DrainRequest, pods: Sequence[Pod]) -> None:
        """Read what matters only if such pods are on the nodes, and has not been read yet."""
        snapshot, policy = self._snapshot, request.policy
        workloads = filter(None, map(snapshot.workload, {pod.owner for pod in pods}))
        lone = {w.key for w in workloads if w.key.kind == "Deployment" and w.own_replicas == 1}
        may_surge = bool(lone) and policy.surge is not False
        has_claims = any(pod.claims for pod in pods)
        balanced = any(service.is_load_balancer for service in snapshot.services.values())
        wanted = {
            self._ingresses: not balanced and policy.load_balancer_delay is None,
            self._claims: has_claims,
            self._csi_nodes: has_claims,
            self._pod_autoscalers: may_surge,
            self._quotas: may_surge,
        }
        readers: list[Reader] = [
            r for r, needed in wanted.items() if needed and r not in self._done
        ]
        self._done.update(readers)
        jobs = {pod.owner for pod in pods if pod.owner.kind == "Job" and pod.live}
        if not (policy.wait_for_jobs or jobs <= snapshot.jobs.items.keys()):
            readers.append(self._jobs)
        await self._read_all(readers)
        if policy.surge is None and Right.to_list(_POD_AUTOSCALERS) not in self._denied:
            await self._ask_to_surge({each.namespace for each in lone})

    async def lacking(self, needs: Mapping[Right, set[str]]) -> list[Finding]:
        """Ask about rights to write, each needed in some namespaces or, with none, everywhere."""
        answers = await fetch_all(
            self._ctx, [partial(each.is_held, self._client, "") for each in needs]
        )
        findings = []
        for (right, namespaces), everywhere in zip(needs.items(), answers, strict=True):
            if not everywhere:
                denied = await self._denied_in(right, namespaces)
                if denied or not namespaces:
                    findings.append(right.missing(namespaces=denied))
        return findings

    async def _denied_in(self, right: Right, namespaces: Iterable[str]) -> list[str]:
        places = sorted(namespaces)
        granted = await fetch_all(
            self._ctx, [partial(right.is_held, self._client, p) for p in places]
        )
        return [place for place, may in zip(places, granted, strict=True) if not may]

    async def _ask_to_surge(self, namespaces: set[str]) -> None:
        if not (namespaces := namespaces - self._asked_to_surge_in):
            return
        self._asked_to_surge_in |= namespaces
        right = Right("patch", "deployments", "apps")
        if await self._denied_in(right, [""]):
            if denied := await self._denied_in(right, namespaces):
                self._denied[right] = f" in {listed(denied)}, so no replica is added there"
            namespaces.difference_update(denied)
        self._snapshot.may_surge_in |= namespaces

    def _selects_namespaces(self) -> bool:
        """Whether some rule that we follow goes by the labels of namespaces."""
        needs = (pod.needs for pod in self._snapshot.pods.items.values())
        selectors = [t.namespace_selector for n in needs for t in (*n.affinity, *n.anti_affinity)]
        hooks = (hook for hook in self._snapshot.webhooks if hook.fails_closed and hook.admits_pods)
        selectors += [hook.namespace_selector for hook in hooks]
        return any(each.key != NAMESPACE_NAME for selector in selectors for each in selector or ())

    async def _read_all(self, readers: list[Reader]) -> None:
        for keep in await fetch_all(self._ctx, readers):
            keep()

    def _store(self, store: Store[Any], consequence: str = "") -> Keep:
        listing = self._if_permitted(store.path, partial(store.read, self._client), consequence)
        return lambda: store.replace(listing) if listing else None

    def _daemon_sets(self) -> Keep:
        read = partial(read_pages, self._client, _DAEMON_SETS, _daemon_set, {}, METADATA)
        listing = self._if_permitted(_DAEMON_SETS, read, ", so no DaemonSet's pod is evicted")

        def keep() -> None:
            if listing:
                owners = {pod.owner for pod in self._snapshot.pods.items.values()}
                named = {owner for owner in owners if owner.kind == "DaemonSet"}
                self._snapshot.lost_daemon_sets = named.difference(listing.items)

        return keep

    def _webhooks(self) -> Keep:
        consequence = ", so webhooks' pods are neither kept for last nor protected"
        hooks = [
            hook
            for kind in ("mutating", "validating")
            for each in self._optional(_WEBHOOKS.format(kind), webhooks_in, consequence)
            for hook in each
        ]
        return partial(self._snapshot.webhooks.extend, hooks)

    def _services(self) -> Keep:
        consequence = ", so load balancers and webhooks' pods go unseen"
        services = self._optional(_SERVICES, Service.parse, consequence)
        return partial(self._snapshot.services.update, {each.key: each for each in services})

    def _ingresses(self) -> Keep:
        found = self._optional(_INGRESSES, has_load_balancer, ", so their load balancers go unseen")
        return partial(setattr, self._snapshot, "has_ingress", any(found))

    def _namespaces(self) -> Keep:
        found = self._optional(_NAMESPACES, _labels, ", so rules that select them are not followed")
        return partial(self._snapshot.namespaces.update, found)

    def _claims(self) -> Keep:
        return self._store(self._snapshot.claims, ", so one that only its pod keeps goes unseen")

    def _csi_nodes(self) -> Keep:
        return self._store(self._snapshot.csi_nodes, ", so limits on attached volumes go unseen")

    def _jobs(self) -> Keep:
        return self._store(self._snapshot.jobs, ", so one that an eviction would fail goes unseen")

    def _quotas(self) -> Keep:
        quotas = self._optional(_QUOTAS, Quota.parse, ", so one that refuses a surge goes unseen")
        return partial(self._snapshot.quotas.extend, quotas)

    def _pod_autoscalers(self) -> Keep:
        consequence = ", so one that would undo a surge goes unseen, and none is made unasked"
        targets = self._optional(_POD_AUTOSCALERS, _target, consequence)
        return partial(self._snapshot.autoscaled.update, targets)

    def _cluster_autoscaler(self) -> Keep:
        found = True
        try:
            self._client.request("GET", _AUTOSCALER_STATUS)
        except AccessDeniedError as error:
            if not lacks_right(error):
                raise
        except ApiError as error:
            found = error.status != 404
        return partial(setattr, self._snapshot, "has_autoscaler", found)

    def _optional(self, path: str, parse: Callable[[Object], T], consequence: str) -> list[T]:
        read = partial(read_pages, self._client, path, parse, {})
        listing = self._if_permitted(path, read, consequence)
        return listing.items if listing else []

    def _if_permitted(self, path: str, read: Callable[[], T], consequence: str = "") -> T | None:
        try:
            return read()
        except AccessDeniedError as error:
            if not lacks_right(error):
                raise
            self._denied[Right.to_list(path)] = consequence
            return None


def _daemon_set(raw: Object) -> Ref:
    return Ref("DaemonSet", raw["metadata"]["namespace"], raw["metadata"]["name"])


def _labels(raw: Object) -> tuple[str, dict[str, str]]:
    return raw["metadata"]["name"], raw["metadata"].get("labels") or {}


def _target(raw: Object) -> Ref:
    target = raw["spec"]["scaleTargetRef"]
    return Ref(target["kind"], raw["metadata"]["namespace"], target["name"])
