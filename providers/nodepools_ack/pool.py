"""An ACK node pool."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from nodepools import Finding, FindingCode, NodePool, PoolSpec, State
from nodepools.provider import (
    Change,
    ClusterState,
    Intent,
    Json,
    Machine,
    MachineState,
    Poll,
    PoolDriver,
    PoolState,
    RetryableError,
    Sizing,
    counted,
    inheriting,
    merged,
    plain,
    refuse_blockers,
    with_marks,
)
from nodepools_ack import bodies, findings, specs, states, tasks
from nodepools_ack.client import AckClient
from nodepools_ack.ids import as_pool_id
from nodepools_ack.marks import refuse_later_formats, upgrades_mark
from nodepools_ack.states import Instance

# The ids travel in the query string.
_REMOVED_AT_ONCE = 100
_UPDATE = (tasks.UPDATE,)
_GROWTH = (tasks.SCALE_OUT, tasks.CREATE)


class AckPoolDriver(PoolDriver[AckClient]):
    @property
    def _cluster(self) -> str:
        return self.resource_id.parts[1]

    def get(self) -> PoolState | None:
        pool = self._find()
        return states.pool_state(self.client, self._cluster, pool) if pool else None

    def _find(self) -> Json | None:
        """Go by id once there is one, since a pool can be renamed, and by name if that is gone."""
        segment = str(self.resource_id.pool)
        if key := as_pool_id(segment) or self.uid:
            pool = self.client.pool(self._cluster, key)
            if pool or as_pool_id(segment):
                return pool
        for pool in self.client.pools(self._cluster):
            if pool["nodepool_info"].get("name") == segment:
                # The listing lacks some settings, such as the hardening of instance metadata.
                return self.client.pool(self._cluster, pool["nodepool_info"]["nodepool_id"])
        return None

    def list_machines(self, state: PoolState) -> list[Instance]:
        return states.instances(self.client, self._cluster, state.raw)

    def preflight(
        self, intent: Intent, cluster: ClusterState, state: PoolState, staying: Sequence[PoolState]
    ) -> list[Finding]:
        refuse_later_formats(state.marks)
        empties = intent in (Intent.SCALE_TO_ZERO, Intent.DELETE)
        machines = self.list_machines(state) if empties else []
        found = []
        if prohibition := findings.prohibition(self.id, intent, cluster, state, machines):
            found.append(prohibition)
        elif empties and _needs_role(intent, state) and self.client.lacks_lifecycle_role():
            found.append(findings.missing_role(self.id))
        found += findings.never_released(self.id, machines)
        if intent is Intent.UPDATE:
            found += findings.unconsented_return(self.id, state)
        elif intent is Intent.SHRINK and state.state is State.DEGRADED:
            found += findings.out_of_reach(self.id, state, self.list_machines(state))
        elif intent is Intent.SCALE_TO_ZERO:
            found += findings.bought_again(self.id, state, machines)
            found += findings.only_stopped(self.id, machines) if states.recycles(state.raw) else []
        if empties:
            found += findings.idle_cluster(self.id, cluster, staying)
        return found

    # A pool whose delete failed takes nothing but another delete. `preflight` lets only that
    # through, and only for an empty pool, so there is nothing to record or to turn off first.

    def set_marks(self, state: PoolState, marks: Mapping[str, str]) -> Change | None:
        if state.marks == marks or states.delete_failed(state.raw):
            return None
        tags = with_marks(bodies.writable_tags(state.raw), marks)
        return self._tag(state, "write the record" if marks else "remove the record", tags)

    def set_autoscaling(self, state: PoolState, goal: Sizing) -> Change | None:
        refuse_later_formats(state.marks, goal.detail)
        if state.sizing.autoscaling == goal.autoscaling or states.delete_failed(state.raw):
            return None
        if goal.autoscaling is None:
            body = {"auto_scaling": {"enable": False}}
            return self._modify(state, "turn autoscaling off", body)
        body = {"auto_scaling": bodies.to_bounds(goal.autoscaling)}
        return self._modify(state, f"set autoscaling to {goal.autoscaling}", body)

    def resize(self, state: PoolState, goal: Sizing) -> Change | None:
        refuse_later_formats(state.marks, goal.detail)
        if goal.size == 0:
            return None if states.delete_failed(state.raw) else self._empty(state)
        if goal.size == state.sizing.size:
            return self._set_size(state, goal.size) if self._fell_short(state) else None
        shrinks = goal.size < state.sizing.size
        if shrinks and len(states.staying(self.list_machines(state))) > goal.size:
            raise RetryableError("ACK would choose which machines go")
        return self._set_size(state, goal.size)

    def _fell_short(self, state: PoolState) -> bool:
        """Whether a task that failed has left the size set, and its machines lacking."""
        lacking = states.count(state.raw, "total") < state.sizing.size
        if not lacking or state.state not in (State.READY, State.DEGRADED):
            return False
        return bool(tasks.last_failure(self.client, self._cluster, state.key, _GROWTH))

    def _empty(self, state: PoolState) -> Change | None:
        """Scale in, then remove by id what that leaves: prepaid and hand-added machines."""
        desired = states.desired_size(state.raw)
        if desired or (desired is None and state.sizing.size and states.recycles(state.raw)):
            return self._set_size(state, 0)
        left = states.staying(self.list_machines(state))
        if any(machine.offline for machine in left):  # They have no id to be removed by.
            return self._set_size(state, 0)
        return self._take_out(state, left) if left else None

    def _set_size(self, state: PoolState, size: int) -> Change:
        body = {"scaling_group": {"desired_size": size}}
        types = _GROWTH if size >= max(state.sizing.size, 1) else (tasks.SCALE_IN,)
        change = self._modify(state, f"set the size to {size}", body, types)
        found = []
        if states.desired_size(state.raw) is None:
            message = "The pool had no desired size. From now on it has one, and ACK maintains it."
            found.append(Finding(FindingCode.DESIRED_SIZE, message, (self.id,)))
        if size > state.sizing.size and states.is_prepaid(state.raw):
            found.append(findings.subscribes(self.id, size - state.sizing.size))
        return replace(change, findings=tuple(found))

    def remove_machines(self, state: PoolState, machines: Sequence[Machine]) -> Change:
        ids = {machine.id for machine in machines}
        chosen = [each for each in states.staying(self.list_machines(state)) if each.id in ids]
        refuse_blockers(f"shrink {self.id}", findings.out_of_reach(self.id, state, chosen))
        kept = findings.never_released(self.id, self._next_batch(chosen))
        return replace(self._take_out(state, chosen), findings=tuple(kept))

    @staticmethod
    def _next_batch(machines: Sequence[Instance]) -> list[Instance]:
        """One request releases all of its machines or none, so the two kinds go in turn."""
        listed = [each for each in machines if each.listed]
        if not listed:
            raise RetryableError("its machines are still joining or leaving")
        return ([each for each in listed if not each.kept_as] or listed)[:_REMOVED_AT_ONCE]

    def _take_out(self, state: PoolState, machines: Sequence[Instance]) -> Change:
        batch = self._next_batch(machines)
        query = {
            "instance_ids": json.dumps([each.id for each in batch], separators=(",", ":")),
            "drain_node": False,
            "release_node": not batch[0].kept_as,
            "concurrency": True,
        }
        description = f"remove {counted(len(batch), 'machine')}"
        action = "RemoveNodePoolNodes"
        return self._change(state, description, action, [tasks.REMOVE_NODES], query=query)

    def update(self, state: PoolState, changes: PoolSpec) -> Change:
        if changes.labels is not None or changes.taints is not None:
            goal = inheriting(changes, state.spec)
            config = {"labels": bodies.to_pairs(goal.labels or {}), "taints": plain(goal.taints)}
            body = {"kubernetes_config": config, "update_nodes": True}
            return self._modify(state, "update the labels and taints", body)
        tags = bodies.writable_tags(state.raw)
        if named := specs.changed_tags(changes):
            return self._tag(state, "update the tags", tags | named)
        current = {"management": plain(state.spec.native.get("management") or {})}
        update = merged(current, {"management": changes.native["management"]})
        if not upgrades_mark(update).items() <= tags.items():
            update["scaling_group"] = {"tags": bodies.to_pairs(tags | upgrades_mark(update))}
        return self._modify(state, "update management", update)

    def delete(self, state: PoolState) -> Change:
        machines = self.list_machines(state)
        if any(machine.state is not MachineState.STOPPED for machine in machines):
            raise RetryableError("the pool still has machines")
        # `force` means "although it has machines". Here they are all stopped.
        query = {"force": bool(machines)}
        action = "DeleteClusterNodepool"
        change = self._change(state, "delete the pool", action, [tasks.DELETE], query=query)
        if not states.delete_failed(state.raw):
            return change
        # The state itself tells, whether or not tasks can be read.
        return replace(change, failed_before=lambda: " ".join(state.problems))

    def _tag(self, state: PoolState, description: str, tags: Mapping[str, str]) -> Change:
        """Replace all of the pool's tags. ACK has no way to change only some."""
        # ACK may ignore an empty list. Only a call that waits can find out, and try another way.
        if not tags and (state.key in self.client.tags_cleared or not self.client.waits):
            tags = {bodies.FILLER_TAG: "none"}
        body = {"scaling_group": {"tags": bodies.to_pairs(tags)}}
        change = self._modify(state, description, body)

        def clear() -> Poll | None:
            poll = change.send()
            self.client.tags_cleared.add(state.key)
            return poll

        return change if tags else replace(change, send=clear)

    def _modify(
        self, state: PoolState, description: str, body: Json, types: Collection[str] = _UPDATE
    ) -> Change:
        return self._change(state, description, "ModifyClusterNodePool", types, body=body)

    def _change(
        self, state: PoolState, description: str, action: str, types: Collection[str], **parts: Json
    ) -> Change:
        """`types` are those of the tasks that such a request starts."""
        ids = {"cluster": self._cluster, "pool": state.key}
        send = partial(tasks.start, self.client, action, f"pool {state.spec.name}", **ids, **parts)
        failed = partial(tasks.last_failure, self.client, self._cluster, state.key, types)
        return Change(description, send, failed_before=failed)


class AckPool(NodePool):
    driver = AckPoolDriver


def _needs_role(intent: Intent, state: PoolState) -> bool:
    """Whether emptying the pool, or coming back from that, sets its size."""
    has_size = states.desired_size(state.raw) is not None or states.recycles(state.raw)
    return bool(state.sizing.size) and (has_size or intent is Intent.SCALE_TO_ZERO)
