"""What AKS does once it has accepted a request.

An operation is a generator that yields the seconds which its next step takes.
"""

import itertools
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import TypeAlias

from nodepools.testing._kubernetes.backend import ApiError
from nodepools.testing._timeline import Timeline
from nodepools.testing.emulator import Emulator, Machine
from nodepools_aks.emulator.model import (
    NODE_GROUP,
    NODE_GROUP_ID,
    SUBSCRIPTION_ID,
    TENANT,
    AgentPool,
    Assignment,
    Json,
    Lock,
    Operation,
    Resource,
)

Steps: TypeAlias = Iterator[float]

_DRAIN_ROUNDS = 60
_DRAIN_PAUSE = 10.0


class _Failure(Exception):
    def __init__(self, code: str, message: str, *details: Json) -> None:
        self.error: Json = {"code": code, "message": message, "details": list(details)}


class Cloud(Emulator[AgentPool]):
    def __init__(self, timeline: Timeline, pace: float, quirks: Iterable[str]) -> None:
        super().__init__(timeline, pace, quirks)
        self.cluster = Resource()
        self.uid = ""
        self.entra = False
        """Whether the API server takes Entra ID tokens, and has no local accounts."""
        self.tenant = TENANT
        """The one whose tokens the API server takes. The subscription's is `TENANT`."""
        self.locks: list[Lock] = []
        self.roles = [Assignment(SUBSCRIPTION_ID, ("*",))]
        self.denials: list[Assignment] = []
        self.stores: dict[str, Json] = {}
        """The disks, snapshots, accounts and shares in the node resource group, by the id's end."""
        self.operations: dict[str, Operation] = {}
        self._serial = itertools.count(1)

    def guid(self) -> str:
        return str(uuid.uuid5(uuid.NAMESPACE_OID, str(next(self._serial))))

    def node_labels(self, pool: AgentPool, machine: Machine) -> Mapping[str, str]:
        return {
            "agentpool": pool.name,
            "kubernetes.azure.com/agentpool": pool.name,
            "kubernetes.azure.com/cluster": NODE_GROUP,
            "kubernetes.azure.com/mode": pool.settings["mode"].lower(),
        }

    def new_pool(self, name: str, properties: Json) -> AgentPool:
        digits = 0 if "reused-scale-set-names" in self.quirks else next(self._serial)
        pool = self.pools[name] = AgentPool(
            name=name,
            size=0,
            autoscaling=None,
            machine_type="",
            labels={},
            taints=[],
            scale_set=f"aks-{name}-{31_000_000 + digits}-vmss",
            unique_id=self.guid(),
            etag=self.guid(),
        )
        pool.configure(properties)
        return pool

    # Operations

    def begin(self, subject: Resource, state: str, title: str, steps: Steps) -> Operation:
        """Start an operation, in place of any that is under way."""
        self.preempt(subject)
        started = datetime.fromtimestamp(self.timeline.time(), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        operation = Operation(self.guid(), title, state, started)
        subject.operation = subject.latest = operation
        self.operations[operation.id] = operation
        subject.state, subject.error = state, None
        self._touch(subject)

        def advance() -> None:
            if subject.operation is not operation:
                return
            try:
                self.later(next(steps), advance)
            except StopIteration:
                self._end(subject, operation, "Succeeded", None)
            except _Failure as failure:
                self._end(subject, operation, "Failed", failure.error)

        advance()
        return operation

    def preempt(self, subject: Resource) -> None:
        if operation := subject.operation:
            message = "This operation has been preempted by a delete operation."
            error = {"code": "AKSOperationPreemptedByDelete", "message": message}
            if "old-wording" in self.quirks:
                message = "The operation was overriden and canceled by a later operation."
                error = {"code": "Canceled", "message": message}
            status = "Canceled" if "old-wording" in self.quirks else "Failed"
            self._end(subject, operation, status, error)

    def remove_pool(self, pool: AgentPool) -> None:
        if pool.state != "Deleting":
            self.preempt(pool)
        super().remove_pool(pool)

    def _end(self, subject: Resource, operation: Operation, how: str, error: Json | None) -> None:
        operation.status = subject.state = how
        operation.error = subject.error = error
        subject.operation = None
        self._touch(subject)

    def _touch(self, subject: Resource) -> None:
        for each in (subject, *(self.pools.values() if subject is self.cluster else ())):
            each.etag = self.guid()

    def _opening(self, seconds: float) -> Steps:
        reason = self.next_failure()
        yield seconds
        if reason:
            raise _Failure("InternalOperationError", reason)

    def creating(self, pool: AgentPool) -> Steps:
        yield from self._opening(30)
        yield from self._reconciling(pool)

    def updating(self, pool: AgentPool, properties: Json) -> Steps:
        before = pool.properties()
        pool.configure(properties)
        try:
            yield from self._opening(20)
            yield from self._reconciling(pool)
        except _Failure:
            if "rolls-back" in self.quirks:
                pool.configure(before | {"count": len(pool.active)})
            raise

    def deleting_machines(self, pool: AgentPool, machines: Sequence[Machine]) -> Steps:
        yield from self._opening(10)
        self._check_unlocked()
        if "keeps-count" not in self.quirks:
            pool.size = max(pool.size - sum(each in pool.active for each in machines), 0)
        for machine in machines:  # With no drain.
            self.terminate(pool, machine)
        yield self.SHUTDOWN_SECONDS + 1

    def deleting_pool(self, pool: AgentPool, *, drain: bool) -> Steps:
        yield from self._opening(10)
        self._check_unlocked()
        if drain:
            yield from self._draining(pool.active, "DeleteVMSSAgentPoolFailed")
        for machine in list(pool.machines):
            self.terminate(pool, machine)
        yield self.SHUTDOWN_SECONDS + 15
        self.remove_pool(pool)

    def deleting_cluster(self) -> Steps:
        for pool in self.pools.values():
            self.preempt(pool)
        yield from self._opening(60)
        self._check_unlocked()
        self.kubernetes.stop()
        yield 180
        self.remove_cluster()

    # Machines

    def grow(self, pool: AgentPool, *, at_once: bool = False) -> None:
        """Deallocated machines start before new ones are made."""
        for _ in range(pool.size - len(pool.active)):
            stopped = next((each for each in pool.machines if each.state == "stopped"), None)
            self.launch(pool, stopped or pool.new_machine(), at_once=at_once)

    def _reconciling(self, pool: AgentPool) -> Steps:
        for machine in list(pool.machines):
            if machine.state == "running":
                self.register(pool, machine)
            elif machine.state == "stopped" and not pool.deallocates:
                self.terminate(pool, machine)
        if surplus := pool.active[pool.size :]:
            self._check_unlocked()
            yield from self._draining(surplus, "ScaleVMSSAgentPoolFailed")
            for machine in surplus:
                self.terminate(pool, machine, keep=pool.deallocates)
        if any(each.state == "leaving" for each in pool.machines):
            yield self.SHUTDOWN_SECONDS + 1
        if len(pool.active) < pool.size:
            if self.out_of_stock:
                yield self.BOOT_SECONDS
                message = "We do not have sufficient capacity for the requested VM size."
                raise _Failure("AllocationFailed", message)
            self.grow(pool)
            yield self.BOOT_SECONDS + 1

    def _check_unlocked(self) -> None:
        if any(lock.covers(NODE_GROUP_ID) for lock in self.locks):
            message = f"The scope '{NODE_GROUP_ID}' cannot perform delete operation: it is locked."
            raise _Failure("ScopeLocked", message)

    def _draining(self, machines: Sequence[Machine], code: str) -> Steps:
        """AKS's own drain keeps budgets, and gives up after ten minutes."""
        nodes = [each.node for each in machines if each.state == "running"]
        if not self._pods_on(nodes):
            return
        cordoned = [node for node in nodes if self._set_cordon(node, True)]
        for _ in range(_DRAIN_ROUNDS):
            for pod in self._pods_on(nodes):
                path = "/api/v1/namespaces/{namespace}/pods/{name}/eviction".format_map(pod)
                names = {"name": pod["name"], "namespace": pod["namespace"]}
                eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": names}
                with suppress(ApiError, OSError):
                    self.kubernetes.request("POST", path, eviction)
            yield _DRAIN_PAUSE
            if not self._pods_on(nodes):
                break
        for node in cordoned:
            self._set_cordon(node, False)
        if left := [pod["name"] for pod in self._pods_on(nodes)]:
            message = f"Drain did not complete pods [{' '.join(left)}] within 10m0s"
            cause = {"code": "PodDrainFailure", "message": message}
            raise _Failure(code, "We are unable to serve this request.", cause)

    def _pods_on(self, nodes: Sequence[str]) -> list[Json]:
        """Return the metadata of the pods that a drain moves."""
        pods = [pod["metadata"] for node in nodes for pod in self.kubernetes.pods_on(node)]
        return [
            pod
            for pod in pods
            if not any(o["kind"] in ("DaemonSet", "Node") for o in pod.get("ownerReferences", ()))
        ]

    def _set_cordon(self, node: str, cordoned: bool) -> bool:
        """Return whether that was a change."""
        path = f"/api/v1/nodes/{node}"
        with suppress(ApiError, OSError):
            if self.kubernetes.request("GET", path)["spec"].get("unschedulable", False) != cordoned:
                self.kubernetes.request(
                    "PATCH", path, {"spec": {"unschedulable": cordoned or None}}
                )
                return True
        return False
