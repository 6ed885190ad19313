"""A stand-in for the cluster autoscaler. It keeps within each pool's bounds, as they are now."""

import math
from collections import Counter

from nodepools.testing._kubernetes.embedded.scheduler import matches
from nodepools.testing._kubernetes.objects import Object

_SCAN_SECONDS = 20
_SECONDS_BETWEEN_GROWTHS = 80
_TAINT = {"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}


class Autoscaler:
    def __init__(self, world, unneeded_seconds):
        self._world = world
        self.unneeded_seconds = unneeded_seconds
        """How long a node must have been empty before it goes."""
        self.leaves_parked_pools = False
        self._empty_since = {}
        self._grew_at = -math.inf

    def scan(self):
        world = self._world
        world.box.after(world.seconds(_SCAN_SECONDS), self.scan)
        if not world.kubernetes.is_serving:
            return
        pools = [pool for pool in world.emulator.pools.values() if self._manages(pool)]
        if pending := world.unschedulable():
            self._grow_for(pending, pools)
        elif self.unneeded_seconds < math.inf:
            for pool in pools:
                self._shrink_if_unneeded(pool)

    def _manages(self, pool):
        is_parked = self.leaves_parked_pools and "nodepools-record" in pool.tags
        return pool.autoscaling and not (is_parked or self._world.may_be_deleting(pool))

    def _grow_for(self, pending, pools):
        world = self._world
        if world.now - self._grew_at < world.seconds(_SECONDS_BETWEEN_GROWTHS):
            return
        for pool in pools:
            node = Object(metadata={"name": "", "labels": pool.labels})
            if may_grow(pool) and any(matches(p["spec"], node) for p in pending):
                self._grew_at = world.now
                grow(world, pool)
                return

    def _shrink_if_unneeded(self, pool):
        world, empty = self._world, empty_machines(self._world, pool)
        since = {machine: self._empty_since.get(machine, world.now) for machine in empty}
        for machine in pool.machines:
            self._empty_since.pop(machine, None)
        self._empty_since |= since
        due = [each for each in empty if world.now - since[each] >= self.unneeded_seconds]
        if due and may_shrink(pool):
            shrink(world, pool, due[0])


def empty_machines(world, pool):
    running = [each for each in pool.active if world.store.find("Node", "", each.node)]
    if world.cloud == "eks":  # Else AWS would even out the zones, and end a busy machine for that.
        zones = Counter(machine.zone for machine in pool.active)
        running = [each for each in running if zones[each.zone] == max(zones.values())]
    return [machine for machine in running if not world.emulator.movable_pods([machine])]


def may_grow(pool):
    return pool.autoscaling and pool.size < pool.autoscaling.max


def may_shrink(pool):
    return pool.autoscaling and pool.autoscaling.min < pool.size == len(pool.active)


def grow(world, pool):
    before = set(pool.active)
    with world.resized_by_autoscaler(pool):
        world.box.resize_pool(pool.name, pool.size + 1)
    world.autoscaled |= dict.fromkeys(set(pool.active) - before, world.now)


def shrink(world, pool, machine):
    emulator, size = world.emulator, pool.size - 1
    with world.resized_by_autoscaler(pool):
        node = world.store.get("Node", "", machine.node)
        world.store.patch(node, {"spec": {"taints": [*node["spec"].get("taints", ()), _TAINT]}})
        emulator.terminate(pool, machine)
        if world.cloud == "gke":
            (group,) = (each for each in pool.groups if each.zone == machine.zone)
            emulator.set_target(pool, group, group.target - 1)
        else:
            emulator.resize_pool(pool, size)
    world.scaled_in[machine.node] = pool
