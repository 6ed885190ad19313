"""What AKS does once it has accepted a request."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from nodepools.testing.emulator import ApiError, Emulator, Failure, Json, Machine, Steps
from nodepools_aks.emulator.model import (
    GROUP,
    SUBSCRIPTION,
    TENANT,
    AgentPool,
    Lock,
    Names,
    Operation,
    Resource,
)

_DRAIN_ROUNDS = 60
_DRAIN_PAUSE = 10.0


class Cloud(Emulator[AgentPool]):
    def set_up(self) -> None:
        self.cluster_id = f"aks://{SUBSCRIPTION}/{GROUP}/{self.name}".lower()
        self.names = Names(self.name)
        self.cluster = Resource()
        self.uid = ""
        self.entra = False
        """Whether the API server takes Entra ID tokens, and has no local accounts."""
        self.tenant = TENANT
        """The one whose tokens the API server takes. The subscription's is `TENANT`."""
        self.locks: list[Lock] = []
        self.operations: dict[str, Operation] = {}
        self.buckets: dict[str, tuple[float, float]] = {}
        """For each quota, its level and when that was."""

    def node_labels(self, pool: AgentPool, machine: Machine) -> Mapping[str, str]:
        return {
            "agentpool": pool.name,
            "kubernetes.azure.com/agentpool": pool.name,
            "kubernetes.azure.com/cluster": self.names.node_group,
            "kubernetes.azure.com/mode": pool.settings["mode"].lower(),
            "kubernetes.azure.com/node-image-version": pool.image,
        }

    def kubelet_version(self, pool: AgentPool, machine: Machine) -> str:
        return f"v{pool.version}"

    def new_pool(self, name: str, properties: Json, *, newest_image: bool = True) -> AgentPool:
        digits = 0 if "reused-scale-set-names" in self.quirks else next(self.serial)
        pool = self.pools[name] = AgentPool(
            name=name,
            names=self.names,
            scale_set=f"aks-{name}-{31_000_000 + digits}-vmss",
            unique_id=self.new_uuid(),
            etag=self.new_uuid(),
            image_date=self.image_date(newest=newest_image and "creationData" not in properties),
        )
        pool.configure(properties)
        return pool

    # Operations

    def begin(self, subject: Resource, state: str, title: str, steps: Steps) -> Operation:
        """Start an operation, in place of any that is under way."""
        self.preempt(subject)
        operation = Operation(self.new_uuid(), title, state, f"{self.now():%Y-%m-%dT%H:%M:%SZ}")
        subject.operation = subject.latest = operation
        self.operations[operation.id] = operation
        subject.state, subject.error = state, None
        self._touch(subject)

        def end(failure: Failure | None) -> None:
            error = vars(failure) if failure else None
            self._end(subject, operation, "Failed" if error else "Succeeded", error)

        self.run(steps, lambda: subject.operation is operation, end)
        return operation

    def preempt(self, subject: Resource) -> None:
        if operation := subject.operation:
            message = "This operation has been preempted by a delete operation."
            status, code = "Failed", "AKSOperationPreemptedByDelete"
            if "old-wording" in self.quirks:
                message = "The operation was overriden and canceled by a later operation."
                status = code = "Canceled"
            self._end(subject, operation, status, {"code": code, "message": message})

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
            each.etag = self.new_uuid()

    def _opening(self, seconds: float) -> Steps:
        reason = self.next_failure()
        yield seconds
        if reason:
            raise Failure(reason, "InternalOperationError")

    def creating(self, pool: AgentPool) -> Steps:
        yield from self._opening(30)
        yield from self._reconciling(pool)

    def updating(self, pool: AgentPool, properties: Json) -> Steps:
        before = pool.properties()
        pool.configure(properties)
        try:
            yield from self._opening(20)
            yield from self._reconciling(pool)
        except Failure:
            if "rolls-back" in self.quirks:
                pool.configure(before | {"count": len(pool.active)})
            raise

    def deleting_machines(self, pool: AgentPool, machines: Sequence[Machine]) -> Steps:
        yield from self._opening(10)
        if "keeps-count" not in self.quirks:
            pool.size = max(pool.size - sum(each in pool.active for each in machines), 0)
        for machine in machines:  # With no drain.
            self.terminate(pool, machine)
        yield self.SHUTDOWN_SECONDS + 1

    def deleting_pool(self, pool: AgentPool, *, drain: bool) -> Steps:
        yield from self._opening(10)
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
        self.kubernetes.stop()
        yield 180
        self.remove_cluster()

    # Machines

    def _reconciling(self, pool: AgentPool) -> Steps:
        self.update_nodes(pool)
        for machine in list(pool.machines):
            if machine.state == "stopped" and not pool.deallocates:
                self.terminate(pool, machine)
        if surplus := pool.active[pool.size :]:
            yield from self._draining(surplus, "ScaleVMSSAgentPoolFailed")
            for machine in surplus:
                self.terminate(pool, machine, keep=pool.deallocates)
        if any(each.state == "leaving" for each in pool.machines):
            yield self.SHUTDOWN_SECONDS + 1
        if len(pool.active) < pool.size:
            if self.out_of_stock:
                yield self.BOOT_SECONDS
                message = "We do not have sufficient capacity for the requested VM size."
                raise Failure(message, "AllocationFailed")
            self.fill(pool, pool.new_machine)
            yield self.BOOT_SECONDS + 1

    def _draining(self, machines: Sequence[Machine], code: str) -> Steps:
        """AKS's own drain keeps budgets, and gives up after ten minutes."""
        machines = [each for each in machines if each.state == "running"]
        if not self.movable_pods(machines):
            return
        cordoned = [each.node for each in machines if self._set_cordon(each.node, True)]
        for _ in range(_DRAIN_ROUNDS):
            for pod in self.movable_pods(machines):
                names = {"name": pod.name, "namespace": pod.namespace}
                path = "/api/v1/namespaces/{namespace}/pods/{name}/eviction".format_map(names)
                eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": names}
                with suppress(ApiError, OSError):
                    self.kubernetes.request("POST", path, eviction)
            yield _DRAIN_PAUSE
            if not self.movable_pods(machines):
                break
        for node in cordoned:
            self._set_cordon(node, False)
        if left := [pod.name for pod in self.movable_pods(machines)]:
            message = f"Drain did not complete pods [{' '.join(left)}] within 10m0s"
            cause = {"code": "PodDrainFailure", "message": message}
            raise Failure("We are unable to serve this request.", code, cause)

    def _set_cordon(self, node: str, cordoned: bool) -> bool:
        """Return whether that was a change."""
        path, patch = f"/api/v1/nodes/{node}", {"spec": {"unschedulable": cordoned or None}}
        with suppress(ApiError, OSError):
            if self.kubernetes.request("GET", path)["spec"].get("unschedulable", False) != cordoned:
                self.kubernetes.request("PATCH", path, patch)
                return True
        return False
