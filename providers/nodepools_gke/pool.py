"""A GKE node pool."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from nodepools import BlockedError, Finding, FindingCode, NodePool, Phase, PoolSpec, State, Taint
from nodepools.provider import (
    DETAIL,
    Change,
    ClusterState,
    Intent,
    Json,
    Machine,
    MachineState,
    PoolDriver,
    PoolState,
    RetryableError,
    Sizing,
    listed,
    merged,
    refuse_later_version,
    taint_constants,
    with_marks,
)
from nodepools_gke import flex_start, permissions, specs
from nodepools_gke.client import GkeClient
from nodepools_gke.errors import autopilot
from nodepools_gke.groups import groups_of, read_managers
from nodepools_gke.marks import in_phase, require_room
from nodepools_gke.operations import gke_change
from nodepools_gke.resizing import Resizer
from nodepools_gke.sizing import Detail, autoscaling_settings
from nodepools_gke.states import is_autopilot, labels_of, pool_state

_NOT_OURS_TO_SEND = "managed by GKE|reserved for gke"
_PERMISSIONS = {
    Intent.SHRINK: (permissions.UPDATE_GROUPS, "remove machines from"),
    Intent.SCALE_TO_ZERO: (permissions.UPDATE_POOLS, "empty"),
    Intent.DELETE: (permissions.UPDATE_POOLS, "delete"),
}


class GkePoolDriver(PoolDriver[GkeClient]):
    def get(self) -> PoolState | None:
        if not (pool := self.client.pool(self.resource_id)):
            return None
        state = self._with_groups(pool)
        if state.groups or not pool.get("instanceGroupUrls") or state.state is State.DELETING:
            return state
        # All of its groups are gone. So may the pool be, and a write would reach its successor.
        listed = self.client.listed_pool(self.resource_id)
        return self._with_groups(listed) if listed and listed != pool else state

    def _with_groups(self, pool: Json) -> PoolState:
        read_at, read = self.client.now(), partial(read_managers, self.client, [pool])
        if pool.get("status") == "STOPPING":  # It is polled for minutes, and its size is moot.
            key = ("deleting", *pool.get("instanceGroupUrls", ()))
            return pool_state(pool, self.client.once(key, read)[0], -math.inf)
        return pool_state(pool, read()[0], read_at)

    def list_machines(self, state: PoolState) -> Sequence[Machine]:
        is_fresh = self.client.is_fresh(state)
        groups = [each for each in groups_of(state) if not (is_fresh and each.is_empty)]
        found = self.client.connection.map(lambda group: group.machines(self.client), groups)
        return [machine for machines in found for machine in machines]

    def preflight(
        self, intent: Intent, cluster: ClusterState, state: PoolState, staying: Sequence[PoolState]
    ) -> Sequence[Finding]:
        if is_autopilot(cluster.raw):
            return [autopilot(self.id)]
        pool, findings = self.id, []
        try:
            refuse_later_version(state.marks.get(DETAIL, ""))
        except BlockedError as error:
            findings += [replace(each, objects=(pool,)) for each in error.findings]
        if intent in _PERMISSIONS:
            findings += permissions.lacking(self.client, self.resource_id, *_PERMISSIONS[intent])
        if intent is Intent.SCALE_TO_ZERO and state.sizing.size and flex_start.is_queued(state.raw):
            fix = "Delete it, or drain it and park it once the autoscaler has emptied it."
            findings.append(flex_start.only_by_request(pool, "restore could not refill it", fix))
        if intent is not Intent.UPDATE and (prepaid := _prepaid_capacity(state)):
            message = f"The machines of {pool} run on {prepaid}, which is billed when idle too."
            fix = "Shrink or delete it in Compute Engine if nothing else needs it."
            findings.append(Finding(FindingCode.STILL_BILLED, message, (pool,), fix))
        if intent is Intent.SCALE_TO_ZERO and Detail.parse(state.sizing.detail).autoprovisioned:
            message = f"GKE may delete the auto-provisioned {pool} once empty, with its record."
            findings.append(Finding(FindingCode.AUTO_PROVISIONED, message, (pool,)))
        return findings

    def set_marks(self, state: PoolState, marks: Mapping[str, str]) -> Change | None:
        # Kubernetes labels, since a change of resource labels recreates every node.
        if state.marks == marks:
            return None
        refuse_later_version(state.marks.get(DETAIL, ""), marks.get(DETAIL, ""))
        # A parked pool that autoscales counts as woken, and the next park would forget its size.
        stays_on = flex_start.is_flex_start(state.raw) and state.sizing.autoscaling
        ends_park = in_phase(state.marks, Phase.PARKING)
        if stays_on and ends_park and in_phase(marks, Phase.PARKED):
            return None
        labels = with_marks(labels_of(state.raw), marks)
        if marks.keys() - state.marks.keys():
            require_room(self.resource_id, labels)
        description = "write its record" if marks else "remove its record"
        return self._put_labels(state, description, labels)

    def set_autoscaling(self, state: PoolState, goal: Sizing) -> Change | None:
        detail = Detail.parse(goal.detail)
        bounds = goal.autoscaling if goal.autoscaling and goal.autoscaling.max else None
        if state.sizing.autoscaling == bounds:
            return None
        if bounds:
            detail = detail if detail.bounds else Detail.parse(state.sizing.detail)
            settings = autoscaling_settings(bounds, detail, len(state.spec.zones or ()), state.raw)
            return self._set_autoscaling(f"autoscale within {bounds}", settings)
        off = self._set_autoscaling("turn autoscaling off", {})
        # A goal without detail only pauses growth for a removal, which can do without that.
        if goal.detail or not flex_start.is_flex_start(state.raw):
            return off
        what = f"autoscaling of {state.key}"
        return None if what in self.client.refused else flex_start.attempt(self.client, what, off)

    def resize(self, state: PoolState, goal: Sizing) -> Change | None:
        refuse_later_version(goal.detail)
        return Resizer(self.client, self.resource_id, state).towards(goal)

    def add_machines(self, state: PoolState, zones: Sequence[str]) -> Change | None:
        return Resizer(self.client, self.resource_id, state).add_in(zones)

    def remove_machines(self, state: PoolState, machines: Sequence[Machine]) -> Change:
        active = [each for each in machines if each.state is not MachineState.LEAVING]
        for group in groups_of(state):
            if ids := [each.id for each in active or machines if each.group == group.key]:
                names = listed(each.rpartition("/")[2] for each in ids)
                return group.deleting(self.client, f"remove {names}", ids)
        raise RetryableError("the pool's instance groups have changed")

    def update(self, state: PoolState, changes: PoolSpec) -> Change:
        # GKE takes one kind of change in each update.
        if changes.labels is not None and specs.own_labels(changes.labels) != state.spec.labels:
            current = labels_of(state.raw)
            kept = {key: current[key] for key in current.keys() - (state.spec.labels or {})}
            return self._put_labels(state, "set its labels", kept | dict(changes.labels))
        if changes.taints is not None:
            taints = {*state.template.added_taints, *changes.taints}
            if taints != set(specs.taints_of(state.raw)):
                return self._put_taints(state, sorted(taints))
        return self._update_native(state, changes)

    def delete(self, state: PoolState) -> Change:
        return self._change("delete the pool", "delete_node_pool")

    def _set_autoscaling(self, description: str, settings: object) -> Change:
        request = {"autoscaling": specs.message({"autoscaling": settings}).autoscaling}
        return self._change(description, "set_node_pool_autoscaling", **request)

    def _update_native(self, state: PoolState, changes: PoolSpec) -> Change:
        live = specs.canonical(state.spec).native
        now = specs.message(live)
        goal = specs.message(merged(live, specs.canonical(changes).native))
        if goal.management != now.management:
            method = "set_node_pool_management"
            return self._change("set its management", method, management=goal.management)
        if goal.config.tags != now.config.tags:
            return self._put(state, "set its network tags", tags={"tags": goal.config.tags})
        upgrades = goal.upgrade_settings
        return self._put(state, "set its upgrade settings", upgrade_settings=upgrades)

    def _put_labels(self, state: PoolState, description: str, labels: Mapping[str, str]) -> Change:
        return self._put_all(state, description, "labels", labels, specs.own_labels(labels))

    def _put_taints(self, state: PoolState, taints: Sequence[Taint]) -> Change:
        managed = set(state.template.added_taints) - {specs.GPU_TAINT}  # Users may set that one.
        every, own = (
            list(specs.message({"config": {"taints": taint_constants(some)}}).config.taints)
            for some in (taints, [each for each in taints if each not in managed])
        )
        return self._put_all(state, "set its taints", "taints", every, own)

    def _put_all(
        self, state: PoolState, description: str, kind: str, every: object, own: object
    ) -> Change:
        """Replace the labels or the taints, keeping those that GKE added.

        Leaving those out might remove them, so that is done only once GKE has refused them.
        """
        first, second = (self._put(state, description, **{kind: {kind: s}}) for s in (every, own))
        return first if every == own else first.or_else(second, when=_NOT_OURS_TO_SEND)

    def _put(self, state: PoolState, description: str, **fields: object) -> Change:
        # The SDK calls node_version and image_type required, but they would start an upgrade.
        etag = state.raw.get("etag", "")
        return self._change(description, "update_node_pool", etag=etag, **fields)

    def _change(self, description: str, method: str, **request: object) -> Change:
        return gke_change(self.client, self.resource_id, description, method, **request)


class GkePool(NodePool):
    driver = GkePoolDriver


def _prepaid_capacity(state: PoolState) -> str | None:
    config = state.raw.get("config", {})
    affinity = config.get("reservationAffinity", {})
    if affinity.get("consumeReservationType") == "SPECIFIC_RESERVATION":
        return f"the reservation {listed(affinity.get('values', ()))}"
    if group := config.get("nodeGroup"):
        return f"the sole-tenant node group {group}"
    return None
