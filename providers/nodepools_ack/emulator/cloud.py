"""What happens in ACK over time: tasks, their locks, and machines that come and go."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import count
from typing import ClassVar

from nodepools import InvalidInputError
from nodepools.provider import checked_count
from nodepools.testing._timeline import Timeline
from nodepools.testing.emulator import Emulator, Machine, NewPool
from nodepools_ack.emulator.model import (
    REGION,
    VSWITCH_ZONES,
    AckPool,
    Instance,
    Json,
    Task,
)

_ACCEPTED_SECONDS = 5
_PURCHASE_SECONDS = 20
_RETRY_SECONDS = 60
_CHURN_SECONDS = 120
_DRAIN_SECONDS = 30 * 60
_DELETE_POOL_SECONDS = 30
_DELETE_CLUSTER_SECONDS = 350

_OPTIONS = ("prepaid", "hand_added", "never_joined", "recycle", "legacy", "type")
_CLUSTER_ACTIVITY = {"initial": "scaling", "removing_nodes": "removing", "deleting": "updating"}
_TASK_TYPES = {
    "initial": "create",
    "updating": "update",
    "upgrading": "upgrade",
    "scaling": "scaleout",
    "removing": "scalein",
    "removing_nodes": "node_remove",
    "deleting": "delete",
}


class AckCloud(Emulator[AckPool]):
    QUIRKS: ClassVar[Mapping[str, str]] = {
        "pool-locks": "A task locks only its own pool, not the whole cluster.",
        "tasks-denied": "DescribeTaskInfo is denied, as under a policy scoped to one cluster.",
        "unjoined-unlisted": "The node list leaves out machines that have not joined yet.",
        "empty-tags-ignored": "An empty list of tags changes nothing, instead of clearing them.",
        "autoscaler-drops-size": "Turning autoscaling off leaves the pool with no desired size.",
        "unset-size-is-zero": "A pool with no desired size is described with one of 0.",
        "scale-in-takes-all": "Scaling in also detaches prepaid and hand-added machines.",
        "older-absence": "A missing pool has the older error code; a deleted cluster is described.",
        "autoscaler-churns": "Turning autoscaling on starts extra machines, and takes them away.",
        "all-attached": "Every node's source is ess_attach, as that of a hand-added one is.",
        "upgrades-described": "auto_upgrade_os and auto_upgrade_runtime are described.",
        "tasks-oldest-first": "A cluster's tasks are listed with the oldest first.",
        "resize-is-update": "The task that changes a size has the type of any other update.",
    }

    def __init__(self, timeline: Timeline, pace: float, quirks: Iterable[str]) -> None:
        super().__init__(timeline, pace, quirks)
        self._serial = count(1)
        self.tasks: dict[str, Task] = {}
        self.left_behind: list[str] = []
        """The instances that have left the cluster and are still billed."""
        self.renew_cluster()

    def _new_id(self, prefix: str, digits: int) -> str:
        return prefix + hashlib.sha256(b"%d" % next(self._serial)).hexdigest()[:digits]

    # What others do

    def renew_cluster(self) -> None:
        self.key = self._new_id("c", 32)
        self.cluster_id = f"ack://{REGION}/{self.key}"
        self.resting_state = "running"
        self.protected = False
        self.running: list[Task] = []

    def protect(self) -> None:
        self.protected = True

    def break_cluster(self) -> None:
        self.resting_state = "failed"

    def authenticate(self, token: str) -> str | None:
        """ACK hands out client certificates, never tokens."""
        return None

    def node_labels(self, pool: AckPool, machine: Machine) -> Mapping[str, str]:
        return {
            "ack.aliyun.com": self.key,
            "alibabacloud.com/nodepool-id": pool.id,
            "node.alibabacloud.com/nodepool-id": pool.id,
            "topology.kubernetes.io/region": REGION,
        }

    def add_pool(self, new: NewPool) -> str:
        options = new.options
        if unknown := options.keys() - _OPTIONS:
            raise InvalidInputError(f"Unknown options {sorted(unknown)}: use {list(_OPTIONS)}.")
        hand_added = checked_count("hand_added", options.get("hand_added", 0))
        lost = checked_count("never_joined", options.get("never_joined", 0))
        if hand_added + lost > new.size:
            raise InvalidInputError("hand_added and never_joined together cannot be above size.")
        group = {
            "instance_types": [new.machine_type or "ecs.g7.xlarge"],
            "vswitch_ids": list(VSWITCH_ZONES),
            "scaling_policy": "recycle" if options.get("recycle") else "release",
        }
        prepaid = {"instance_charge_type": "PrePaid", "period": 1, "period_unit": "Month"}
        body: Json = {
            "nodepool_info": {"name": new.name, "type": options.get("type", "ess")},
            "scaling_group": {**group, **(prepaid if options.get("prepaid") else {})},
        }
        pool = self.new_pool(body)
        pool.labels, pool.taints, pool.tags = dict(new.labels), list(new.taints), dict(new.tags)
        pool.autoscaling = new.autoscaling
        pool.desired_size = None if options.get("legacy") else 0
        pool.aim_for(new.size)
        self._grow(pool, at_once=True)
        for machine in pool.members()[:hand_added]:
            machine.hand_added, machine.prepaid = True, False
        for machine in pool.members()[new.size - lost :]:
            machine.lost, machine.state = True, "starting"
            self.kubernetes.remove_node(machine.node)
        return f"{self.cluster_id}/{pool.id}"

    def resize_pool(self, pool: AckPool, size: int) -> None:
        if bounds := pool.autoscaling:
            pool.autoscaling = type(bounds)(min(bounds.min, size), max(bounds.max, size))
        pool.aim_for(size)
        for machine in pool.serving()[size:]:
            self._discard(pool, machine)
        self._grow(pool, at_once=True)

    def occupy(self, pool: AckPool | None, seconds: float) -> None:
        task = self._open(pool, "updating" if pool else "upgrading")
        self.later(seconds, lambda: self._close(task))

    # States follow from the tasks that are running

    def pool_state(self, pool: AckPool) -> str:
        return next((t.activity for t in self.running if t.pool is pool), pool.resting_state)

    def cluster_state(self) -> str:
        if not self.cluster_exists:
            return "deleted"
        if own := [task.activity for task in self.running if task.pool is None]:
            return own[-1]
        if self.running and "pool-locks" not in self.quirks:
            return _CLUSTER_ACTIVITY.get(self.running[0].activity, self.running[0].activity)
        return self.resting_state

    def remove_pool(self, pool: AckPool) -> None:
        self.left_behind += [each.id for each in pool.members() if not each.releasable]
        super().remove_pool(pool)
        for task in [task for task in self.running if task.pool is pool]:
            self._close(task)

    # Tasks

    def _open(self, pool: AckPool | None, activity: str) -> Task:
        hidden = activity in ("scaling", "removing") and "resize-is-update" in self.quirks
        kind = (
            f"{'nodepool' if pool else 'cluster'}_{'update' if hidden else _TASK_TYPES[activity]}"
        )
        task = Task(self._new_id("T-", 24), self.key, pool, activity, kind, self.timeline.time())
        self.tasks[task.id] = task
        self.running.append(task)
        return task

    def _close(self, task: Task, code: str = "", message: str = "") -> None:
        if task in self.running:
            self.running.remove(task)
        if task.state == "running":
            task.state = "fail" if code else "success"
            task.error = {"code": code, "message": message} if code else None

    def _then(self, task: Task, seconds: float, step: Callable[[], object]) -> None:
        """Take a task's next step later, unless what it works on has vanished by then."""
        self.later(seconds, lambda: step() if task in self.running else None)

    def _start(self, pool: AckPool | None, activity: str, work: Callable[[Task], None]) -> Task:
        task = self._open(pool, activity)
        if reason := self.next_failure():
            self._then(task, _PURCHASE_SECONDS, lambda: self._fail(task, reason))
        else:
            work(task)
        return task

    def _fail(self, task: Task, reason: str) -> None:
        if task.activity in ("deleting", "initial"):
            state = "delete_failed" if task.activity == "deleting" else "failed"
            (task.pool or self).resting_state = state
            if task.pool:
                task.pool.trouble = reason
        resizes = task.activity in ("scaling", "removing")
        code = "NodepoolScaleFailed.WaitForDesiredSizeTimeout" if resizes else "TaskFailed"
        self._close(task, code, reason)

    def new_pool(self, body: Json) -> AckPool:
        pool = AckPool(
            id=self._new_id("np", 32),
            name=body["nodepool_info"]["name"],
            size=0,
            autoscaling=None,
            machine_type="",
            labels={},
            taints=[],
        )
        pool.configure(body)
        self.pools[pool.name] = pool
        return pool

    def create(self, body: Json) -> Task:
        pool = self.new_pool(body)
        pool.desired_size = body["scaling_group"].get("desired_size")
        pool.size = pool.autoscaling.min if pool.autoscaling else pool.desired_size or 0
        grow = self._churn if self._churns(pool) else self._scale
        return self._start(pool, "initial", lambda task: grow(task, pool))

    def modify(self, pool: AckPool, body: Json) -> Task:
        size = body.get("scaling_group", {}).get("desired_size")

        def work(task: Task) -> None:
            if size is not None:
                pool.desired_size = pool.size = size
            self._then(task, _ACCEPTED_SECONDS, lambda: apply(task))

        def apply(task: Task) -> None:
            before, autoscaled = pool.size, pool.autoscaling
            self._configure(pool, body)
            if self._churns(pool) and not autoscaled:
                self._churn(task, pool)
            elif size is None and pool.size == before:
                self._close(task)
            else:
                self._scale(task, pool)

        activity = "updating" if size is None else "scaling" if size >= pool.size else "removing"
        return self._start(pool, activity, work)

    def _configure(self, pool: AckPool, body: Json) -> None:
        if "empty-tags-ignored" in self.quirks and body.get("scaling_group", {}).get("tags") == []:
            del body["scaling_group"]["tags"]
        autoscaled = pool.autoscaling
        pool.configure(body)
        if name := body.get("nodepool_info", {}).get("name"):
            self.pools[name] = self.pools.pop(pool.name)
            pool.name = name
        if body.get("update_nodes"):
            for machine in pool.machines:
                if machine.state == "running":
                    self.register(pool, machine)
        if bounds := pool.autoscaling:
            added = sum(machine.hand_added for machine in pool.serving())
            pool.size = min(max(pool.size - added, bounds.min), bounds.max) + added
        elif autoscaled:
            pool.desired_size = None if "autoscaler-drops-size" in self.quirks else pool.size

    def remove_nodes(
        self, pool: AckPool, machines: list[Instance], *, drain: bool, release: bool
    ) -> Task:
        def remove(task: Task) -> None:
            pool.aim_for(max(pool.size - len(set(machines) & set(pool.serving())), 0))
            self._shut_down(task, pool, machines, release=release)

        def work(task: Task) -> None:
            self._drain(task, machines if drain else [], lambda: remove(task))

        return self._start(pool, "removing_nodes", work)

    def delete_pool(self, pool: AckPool) -> Task:
        def finish(task: Task) -> None:
            # The scaling group replaces its machines as fast as they are taken away.
            if pool.autoscaling and pool.autoscaling.min and pool.serving():
                self._fail(task, "ScalingGroup's instances not empty")
            else:
                self.remove_pool(pool)

        def work(task: Task) -> None:
            self._drain(
                task,
                pool.serving(),
                lambda: self._then(task, _DELETE_POOL_SECONDS, lambda: finish(task)),
            )

        return self._start(pool, "deleting", work)

    def delete_cluster(self) -> Task:
        def work(task: Task) -> None:
            self._then(task, _DELETE_CLUSTER_SECONDS, self.remove_cluster)

        return self._start(None, "deleting", work)

    def remove_cluster(self) -> None:
        super().remove_cluster()
        for task in list(self.running):
            self._close(task)

    # Machines

    def _scale(self, task: Task, pool: AckPool) -> None:
        serving = pool.serving()
        if len(serving) > pool.size:
            takes_all = "scale-in-takes-all" in self.quirks
            newest_first = [each for each in reversed(serving) if takes_all or each.releasable]
            leaving = newest_first[: len(serving) - pool.size]
            stop = pool.group["scaling_policy"] == "recycle"
            self._drain(task, leaving, lambda: self._shut_down(task, pool, leaving, stop=stop))
        elif self.out_of_stock and len(serving) < pool.size:
            error = ("RecommendEmpty.InstanceTypeNoStock", "The instance type is out of stock.")
            self._then(task, _PURCHASE_SECONDS, lambda: self._close(task, *error))
            self._keep_trying(pool)
        else:
            # The task ends once the instances exist, well before they have joined.
            self._grow(pool)
            self._then(task, _PURCHASE_SECONDS, lambda: self._close(task))

    def _churns(self, pool: AckPool) -> bool:
        paid_by_use = pool.group["instance_charge_type"] == "PostPaid"
        return bool(pool.autoscaling and paid_by_use) and "autoscaler-churns" in self.quirks

    def _churn(self, task: Task, pool: AckPool) -> None:
        """Overshoot by up to the pool's size, and then take the newest machines away."""
        size = pool.size
        pool.size = max(size, min(2 * size, pool.autoscaling.max if pool.autoscaling else 0))
        self._grow(pool)
        pool.size = size
        self._then(task, _CHURN_SECONDS, lambda: self._scale(task, pool))

    def _keep_trying(self, pool: AckPool) -> None:
        if self.pools.get(pool.name) is pool and len(pool.serving()) < pool.size:
            self._grow(pool)
            self.later(_RETRY_SECONDS, lambda: self._keep_trying(pool))

    def _grow(self, pool: AckPool, *, at_once: bool = False) -> None:
        for _ in range(pool.size - len(pool.serving())):
            stopped = next((each for each in pool.machines if each.state == "stopped"), None)
            self.launch(pool, stopped or self._new_machine(pool), at_once=at_once)

    def _new_machine(self, pool: AckPool) -> Instance:
        zones = [VSWITCH_ZONES.get(each, f"{REGION}-h") for each in pool.group["vswitch_ids"]]
        crowding = Counter(machine.zone for machine in pool.serving())
        instance_id = self._new_id("i-bp1", 17)
        high, low = divmod(next(self._serial), 250)
        return Instance(
            instance_id,
            f"{REGION}.10.0.{high}.{low + 1}",
            f"{REGION}.{instance_id}",
            min(zones, key=crowding.__getitem__),
            prepaid=pool.group["instance_charge_type"] == "PrePaid",
        )

    def _shut_down(
        self,
        task: Task,
        pool: AckPool,
        machines: list[Instance],
        *,
        release: bool = True,
        stop: bool = False,
    ) -> None:
        for machine in machines:
            if not (release and machine.releasable):
                self.left_behind.append(machine.id)
            self.terminate(pool, machine, keep=stop and machine.releasable)
        self._then(task, self.SHUTDOWN_SECONDS + _ACCEPTED_SECONDS, lambda: self._close(task))

    def _drain(
        self, task: Task, machines: list[Instance], then: Callable[[], None], waited: int = 0
    ) -> None:
        """Wait while a budget holds a pod there. After half an hour the machines go regardless."""
        if waited < _DRAIN_SECONDS and self._held_by_budget(machines):
            again = waited + _RETRY_SECONDS
            self._then(task, _RETRY_SECONDS, lambda: self._drain(task, machines, then, again))
        else:
            then()

    def _held_by_budget(self, machines: list[Instance]) -> bool:
        pods = [pod["metadata"] for m in machines for pod in self.kubernetes.pods_on(m.node)]
        budgets: list[Json] = []
        if pods:
            with suppress(OSError):  # An API server that is down holds nothing back.
                path = "/apis/policy/v1/poddisruptionbudgets"
                budgets = self.kubernetes.request("GET", path)["items"]
        return any(
            pod["namespace"] == budget["metadata"]["namespace"]
            and selector.items() <= pod.get("labels", {}).items()
            for budget in budgets
            if not budget.get("status", {}).get("disruptionsAllowed")
            if (selector := budget["spec"].get("selector", {}).get("matchLabels"))
            for pod in pods
        )
