"""What happens in the project, whichever API asked for it: groups, machines and operations."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from nodepools.testing.emulator import Emulator, Json, Machine
from nodepools_gke.emulator import model
from nodepools_gke.emulator.errors import gke_error
from nodepools_gke.emulator.model import REGION, ZONES, Group, NodePool, digest

STOCKOUT = "The zone does not have enough resources available to fulfill the request."

_OPERATIONS_AT_ONCE = 5
_RETRY_SECONDS = 60


@dataclass(eq=False)
class Operation:
    name: str
    kind: str
    pool: NodePool | None
    """None if it holds the whole cluster."""
    target: str | None
    """The name of the pool that it is about."""
    started: str
    done: bool = False
    error: Json | None = None
    nodes: int = 0
    """How many nodes it sets out to recreate."""


class Project(Emulator[NodePool]):
    def set_up(self) -> None:
        self.project = "sandbox-project"
        self.cluster_id = f"gke://{self.project}/{REGION}/{self.name}"
        self.project_number = "123456789012"
        self.denied: set[str] = set()
        """The IAM permissions that callers lack."""
        self.missing_zones: list[str] = []
        """Those that do not answer when clusters are listed."""
        self.cluster: Json = {}
        """The fields of the cluster's description that vary."""
        self.operations: dict[str, Operation] = {}
        self.compute_operations: dict[str, Json] = {}
        self.spent: dict[str, tuple[int, int]] = {}
        """For each API, the latest minute and how many requests it has had."""

    def node_labels(self, pool: NodePool, machine: Machine) -> Mapping[str, str]:
        spot = {"cloud.google.com/gke-spot": "true"} if pool.settings["config"].get("spot") else {}
        return {"cloud.google.com/gke-nodepool": pool.name, **spot}

    def kubelet_version(self, pool: NodePool, machine: Machine) -> str:
        return f"v{pool.settings['version']}"

    # Pools and their groups

    def new_pool(self, body: Json) -> NodePool:
        """Add a pool with empty groups, from a `NodePool` message."""
        name, settings = body["name"], model.filled_in(body, self.project)
        config = settings["config"]
        pool = NodePool(
            name=name,
            machine_type=config.pop("machineType", "e2-medium"),
            taints=model.read_taints(config.pop("taints", [])),
            groups=[self._new_group(name, zone) for zone in body.get("locations") or ZONES],
            settings=settings,
        )
        pool.set_labels(config.pop("labels", {}) | pool.added_labels)
        pool.taints += pool.added_taints
        pool.set_bounds(body.get("autoscaling", {}))
        self.pools[name] = pool
        return pool

    def _new_group(self, pool: str, zone: str) -> Group:
        serial = next(self.serial)
        tag = digest(pool, zone, "reused-group-names" in self.quirks or serial)[:8]
        return Group(f"gke-{self.name}-{pool[:15]}-{tag}-grp", 7_000_000_000 + serial, zone)

    def set_target(
        self, pool: NodePool, group: Group, target: int, *, at_once: bool = False
    ) -> None:
        """Resize a group. If it must choose, it drops the oldest machines, drained or not."""
        group.target = target
        pool.size = sum(each.target for each in pool.groups)
        standing = pool.standing(group)
        del group.unborn[max(target - len(standing), 0) :]
        for machine in standing[: max(len(standing) - target, 0)]:
            self.discard(pool, machine) if at_once else self.terminate(pool, machine)
        for _ in range(target - len(standing) - len(group.unborn)):
            group.unborn.append(f"{group.name.removesuffix('grp')}{next(self.serial):04x}")
        self._create_machines(pool, group, at_once)

    def _create_machines(self, pool: NodePool, group: Group, at_once: bool = False) -> None:
        if not group.unborn or not self.holds(pool):
            return
        if self.out_of_stock and not at_once:
            self.later(_RETRY_SECONDS, lambda: self._create_machines(pool, group))
            return
        while group.unborn:
            name = group.unborn.pop(0)
            provider_id = f"gce://{self.project}/{group.zone}/{name}"
            self.launch(pool, Machine(name, name, provider_id, group.zone), at_once=at_once)

    # GKE's operations

    def running(self) -> list[Operation]:
        return [each for each in self.operations.values() if not each.done]

    def check_free(self, pool: NodePool | None, *, whole_cluster: bool = False) -> None:
        """Refuse an operation on `pool`, or on a new one, that cannot run beside the others."""
        whole_cluster = whole_cluster or "one-operation" in self.quirks
        for other in self.running():
            if not (whole_cluster or other.pool in (None, pool)):
                continue
            if "terse-errors" in self.quirks:
                raise gke_error(
                    "FAILED_PRECONDITION",
                    f"Operation {other.name} is currently upgrading cluster {self.name}. "
                    "Please wait and try again once it is done.",
                )
            message = f"Cluster is running incompatible operation {other.name}."
            raise gke_error("FAILED_PRECONDITION", message, "CLUSTER_ALREADY_HAS_OPERATION")
        if len(self.running()) >= _OPERATIONS_AT_ONCE:
            raise gke_error(
                "RESOURCE_EXHAUSTED",
                f'Too many operations: cluster "{self.name}" hits the concurrent operations quota '
                f"{_OPERATIONS_AT_ONCE}, please try again later.",
            )

    def operation_name(self) -> str:
        serial = next(self.serial)
        return f"operation-{1_700_000_000_000 + serial}-{digest(serial)[:8]}"

    def record(self, kind: str, target: str | None, pool: NodePool | None = None) -> Operation:
        name = self.operation_name()
        self.operations[name] = Operation(name, kind, pool, target, self.now().isoformat())
        return self.operations[name]

    def begin(self, kind: str, pool: NodePool | None, status: str = "RECONCILING") -> Operation:
        operation = self.record(kind, pool.name if pool else None, pool)
        if pool:
            pool.status = status
        else:
            self.cluster["status"] = status
        return operation

    def end(
        self, operation: Operation, failure: str | None = None, status: str = "RUNNING"
    ) -> None:
        operation.done = True
        operation.error = {"code": 13, "message": failure} if failure else None
        problem = failure if status != "RUNNING" else None
        if operation.pool:
            operation.pool.status, operation.pool.problem = status, problem
        else:
            self.cluster |= {"status": status, "statusMessage": problem or ""}

    def remove_pool(self, pool: NodePool) -> None:
        super().remove_pool(pool)
        self._cut_short(each for each in self.running() if each.pool is pool)

    def remove_cluster(self) -> None:
        super().remove_cluster()
        self._cut_short(self.running())

    def _cut_short(self, operations: Iterable[Operation]) -> None:
        for operation in operations:
            operation.done = True
            operation.error = {"code": 5, "message": "Not found: the target was deleted."}
