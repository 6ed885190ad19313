"""What happens in ACK over time: tasks, their locks, and machines that come and go."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import ClassVar

from nodepools import InvalidInputError
from nodepools.testing.emulator import (
    Emulator,
    Failure,
    Json,
    Machine,
    Pool,
    Steps,
    checked_count,
    checked_version,
)
from nodepools_ack.emulator.model import (
    REGION,
    VERSION,
    VSWITCH_ZONES,
    AckPool,
    Instance,
    Task,
    stock_image,
)

_ACCEPTED_SECONDS = 5
_PURCHASE_SECONDS = 20
_RETRY_SECONDS = 60
_CHURN_SECONDS = 120
_DRAIN_MINUTES = 30
_DELETE_POOL_SECONDS = 30
_DELETE_CLUSTER_SECONDS = 350

_NAME = r"[^\W_][\w-]{0,62}"
_NAME_RULE = "up to 63 letters, digits, hyphens and underscores, from a letter or digit"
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
    POOL_OPTIONS = ("version", "prepaid", "hand_added", "never_joined", "recycle", "legacy", "type")
    NAME_IS_IN_ID = False

    def set_up(self) -> None:
        if not re.fullmatch(_NAME, self.name):
            raise InvalidInputError(f"{self.name!r} is not a valid CLUSTER: use {_NAME_RULE}.")
        self.key = ""
        self.tasks: dict[str, Task] = {}
        self.left_behind: list[str] = []
        """The instances that have left the cluster and are still billed."""

    # What others do

    def renew_cluster(self) -> None:
        is_id = not self.key and re.fullmatch(r"c[0-9a-f]{32}", self.name.lower())
        self.key = self.name.lower() if is_id else f"c{self.new_hex(32)}"
        self.cluster_id = f"ack://{REGION}/{self.key}"
        self.resting_state = "running"
        self.protected = False
        self.running: list[Task] = []

    def protect(self) -> None:
        self.protected = True

    def break_cluster(self) -> None:
        self.resting_state = "failed"

    def node_labels(self, pool: AckPool, machine: Machine) -> Mapping[str, str]:
        return {
            "ack.aliyun.com": self.key,
            "alibabacloud.com/nodepool-id": pool.id,
            "node.alibabacloud.com/nodepool-id": pool.id,
            "topology.kubernetes.io/region": REGION,
        }

    def kubelet_version(self, pool: AckPool, machine: Machine) -> str:
        return f"v{machine.version}" if isinstance(machine, Instance) else ""

    def add_pool(self, new: Pool, options: Json) -> str:
        version = checked_version("version", options.get("version", VERSION))
        version += "" if version.count(".") > 1 else ".1-aliyun.1"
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
        pool = self.new_pool(body, newest_image=False)
        pool.labels, pool.taints, pool.tags = new.labels, new.taints, new.tags
        pool.autoscaling = new.autoscaling
        pool.desired_size = None if options.get("legacy") else 0
        pool.aim_for(new.size)
        self.fill(pool, lambda: replace(self._new_machine(pool), version=version), at_once=True)
        for machine in pool.members()[:hand_added]:
            machine.hand_added, machine.prepaid = True, False
        for machine in pool.members()[new.size - lost :]:
            machine.lost, machine.state = True, "starting"
            self.kubernetes.remove_node(machine.node)
        return f"{self.cluster_id}/{pool.id}"

    def resize_pool(self, pool: AckPool, size: int) -> None:
        pool.widen_bounds(size)
        pool.aim_for(size)
        for machine in pool.serving()[size:]:
            self.discard(pool, machine)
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
        task = Task(f"T-{self.new_hex(24)}", self.key, pool, activity, kind, self.timeline.time())
        self.tasks[task.id] = task
        self.running.append(task)
        return task

    def _close(self, task: Task, failure: Failure | None = None) -> None:
        if task in self.running:
            self.running.remove(task)
        if task.state == "running":
            task.state = "fail" if failure else "success"
        if failure:
            code = failure.code or self._leave_failed(task, failure.message)
            task.error = {"code": code, "message": failure.message}

    def _start(self, pool: AckPool | None, activity: str, steps: Steps) -> Task:
        """The task ends early if what it works on vanishes."""
        task = self._open(pool, activity)
        steps = self.unless_failing(_PURCHASE_SECONDS, steps)
        self.run(steps, lambda: task in self.running, partial(self._close, task))
        return task

    def _leave_failed(self, task: Task, reason: str) -> str:
        """Return the error's code."""
        if task.activity in ("deleting", "initial"):
            state = "delete_failed" if task.activity == "deleting" else "failed"
            (task.pool or self).resting_state = state
            if task.pool:
                task.pool.trouble = reason
        resizes = task.activity in ("scaling", "removing")
        return "NodepoolScaleFailed.WaitForDesiredSizeTimeout" if resizes else "TaskFailed"

    def new_pool(self, body: Json, *, newest_image: bool = True) -> AckPool:
        pool = AckPool(id=f"np{self.new_hex(32)}", name=body["nodepool_info"]["name"])
        pool.configure(body)
        built = self.image_date(newest=newest_image)
        pool.group.setdefault("image_id", stock_image(pool.group["image_type"], built))
        self.pools[pool.name] = pool
        return pool

    def create(self, body: Json) -> Task:
        pool = self.new_pool(body)
        pool.desired_size = body["scaling_group"].get("desired_size")
        pool.size = pool.autoscaling.min if pool.autoscaling else pool.desired_size or 0
        growing = self._churning if self._churns(pool) else self._scaling
        return self._start(pool, "initial", growing(pool))

    def modify(self, pool: AckPool, body: Json) -> Task:
        size = body.get("scaling_group", {}).get("desired_size")

        def modifying() -> Steps:
            if size is not None:
                pool.desired_size = pool.size = size
            yield _ACCEPTED_SECONDS
            before, autoscaled = pool.size, pool.autoscaling
            self._configure(pool, body)
            if self._churns(pool) and not autoscaled:
                yield from self._churning(pool)
            elif size is not None or pool.size != before:
                yield from self._scaling(pool)

        activity = "updating" if size is None else "scaling" if size >= pool.size else "removing"
        return self._start(pool, activity, modifying())

    def _configure(self, pool: AckPool, body: Json) -> None:
        if "empty-tags-ignored" in self.quirks and body.get("scaling_group", {}).get("tags") == []:
            del body["scaling_group"]["tags"]
        autoscaled = pool.autoscaling
        pool.configure(body)
        if name := body.get("nodepool_info", {}).get("name"):
            self.pools[name] = self.pools.pop(pool.name)
            pool.name = name
        if body.get("update_nodes"):
            self.update_nodes(pool)
        if bounds := pool.autoscaling:
            added = sum(machine.hand_added for machine in pool.serving())
            pool.size = min(max(pool.size - added, bounds.min), bounds.max) + added
        elif autoscaled:
            pool.desired_size = None if "autoscaler-drops-size" in self.quirks else pool.size

    def remove_nodes(
        self, pool: AckPool, machines: list[Instance], *, drain: bool, release: bool
    ) -> Task:
        def removing() -> Steps:
            yield from self.waiting_for_budgets(machines if drain else [], _DRAIN_MINUTES)
            pool.aim_for(max(pool.size - len(set(machines) & set(pool.active)), 0))
            yield from self._shutting_down(pool, machines, release=release)

        return self._start(pool, "removing_nodes", removing())

    def delete_pool(self, pool: AckPool) -> Task:
        def deleting() -> Steps:
            yield from self.waiting_for_budgets(pool.active, _DRAIN_MINUTES)
            yield _DELETE_POOL_SECONDS
            # The scaling group replaces its machines as fast as they are taken away.
            if pool.autoscaling and pool.autoscaling.min and pool.active:
                raise Failure("ScalingGroup's instances not empty")
            self.remove_pool(pool)

        return self._start(pool, "deleting", deleting())

    def delete_cluster(self) -> Task:
        def deleting() -> Steps:
            yield _DELETE_CLUSTER_SECONDS
            self.remove_cluster()

        return self._start(None, "deleting", deleting())

    def remove_cluster(self) -> None:
        super().remove_cluster()
        for task in list(self.running):
            self._close(task)

    # Machines

    def _scaling(self, pool: AckPool) -> Steps:
        serving = pool.serving()
        if len(serving) > pool.size:
            takes_all = "scale-in-takes-all" in self.quirks
            newest_first = [each for each in reversed(serving) if takes_all or each.releasable]
            leaving = newest_first[: len(serving) - pool.size]
            yield from self.waiting_for_budgets(leaving, _DRAIN_MINUTES)
            stop = pool.group["scaling_policy"] == "recycle"
            yield from self._shutting_down(pool, leaving, stop=stop)
        elif self.out_of_stock and len(serving) < pool.size:
            self._keep_trying(pool)
            yield _PURCHASE_SECONDS
            raise Failure(
                "The instance type is out of stock.", "RecommendEmpty.InstanceTypeNoStock"
            )
        else:
            # The task ends once the instances exist, well before they have joined.
            self._grow(pool)
            yield _PURCHASE_SECONDS

    def _churns(self, pool: AckPool) -> bool:
        paid_by_use = pool.group["instance_charge_type"] == "PostPaid"
        return bool(pool.autoscaling and paid_by_use) and "autoscaler-churns" in self.quirks

    def _churning(self, pool: AckPool) -> Steps:
        """Overshoot by up to the pool's size, and then take the newest machines away."""
        size = pool.size
        pool.size = max(size, min(2 * size, pool.autoscaling.max if pool.autoscaling else 0))
        self._grow(pool)
        pool.size = size
        yield _CHURN_SECONDS
        yield from self._scaling(pool)

    def _keep_trying(self, pool: AckPool) -> None:
        if self.holds(pool) and len(pool.serving()) < pool.size:
            self._grow(pool)
            self.later(_RETRY_SECONDS, lambda: self._keep_trying(pool))

    def _grow(self, pool: AckPool, *, at_once: bool = False) -> None:
        self.fill(pool, lambda: self._new_machine(pool), at_once=at_once)

    def _new_machine(self, pool: AckPool) -> Instance:
        zones = [VSWITCH_ZONES.get(each, f"{REGION}-h") for each in pool.group["vswitch_ids"]]
        crowding = Counter(machine.zone for machine in pool.serving())
        instance_id = f"i-bp1{self.new_hex(17)}"
        high, low = divmod(next(self.serial), 250)
        return Instance(
            instance_id,
            f"{REGION}.10.0.{high}.{low + 1}",
            f"{REGION}.{instance_id}",
            min(zones, key=crowding.__getitem__),
            prepaid=pool.group["instance_charge_type"] == "PrePaid",
        )

    def _shutting_down(
        self, pool: AckPool, machines: list[Instance], *, release: bool = True, stop: bool = False
    ) -> Steps:
        for machine in machines:
            if not (release and machine.releasable):
                self.left_behind.append(machine.id)
            self.terminate(pool, machine, keep=stop and machine.releasable)
        yield self.SHUTDOWN_SECONDS + _ACCEPTED_SECONDS
