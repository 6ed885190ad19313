"""How Auto Scaling groups move over time, whoever manages them."""

import math
import zlib
from collections.abc import Iterable

from nodepools.testing.emulator import Emulator, Machine, Steps
from nodepools_eks.emulator.model import REGION, Group, Instance

_SYNC_SECONDS = 600
_RETRY_SECONDS = 60
_REBALANCE_SECONDS = 180
_POWER_OFF_SECONDS = 45
_CLOSING_SECONDS = 20


class Scaling(Emulator[Group]):
    def set_size(self, pool: Group, size: int, *, at_once: bool = False) -> None:
        pool.size = size
        self.later(_SYNC_SECONDS, pool.catch_up)
        self._replace_unhealthy(pool)
        self._fill(pool, at_once=at_once)
        self._trim(pool)
        self._size_warm_pool(pool)
        self.later(_REBALANCE_SECONDS, lambda: self._rebalance(pool))

    def release(self, pool: Group, instance: Instance) -> None:
        """Take an instance out of service, through the group's hook."""
        if instance.state != "leaving" or instance.is_retained:
            self._leave(pool, instance, hooked=not instance.is_retained)

    def force_out(self, pool: Group) -> None:
        """End every instance, whatever holds it."""
        for instance in list(pool.instances):
            self._leave(pool, instance, hooked=False)

    def new_instance(self, pool: Group, zone: str) -> Instance:
        number = next(self.serial)
        name = f"i-{zlib.crc32(self.name.encode()):08x}{number:09x}"
        node = f"ip-10-0-{number // 256}-{number % 256}.{REGION}.compute.internal"
        instance = Instance(
            name,
            node,
            f"aws:///{zone}/{name}",
            zone,
            instance_type=pool.machine_type,
            template=pool.template,
        )
        if pool.rotation:
            instance.instance_type, instance.weight = pool.rotation[0]
            pool.rotation.append(pool.rotation.pop(0))
        return instance

    def _register(self, pool: Group, machine: Machine) -> None:
        if not pool.orphaned:
            super()._register(pool, machine)

    def _leave(self, pool: Group, instance: Instance, *, hooked: bool) -> None:
        def leaving() -> Steps:
            instance.leaving_as = "Terminating"
            if hooked and (hook := pool.hook):
                instance.leaving_as = "Terminating:Wait"
                if hook.seconds == math.inf:
                    return
                yield hook.seconds
                if instance.leaving_as != "Terminating:Wait":  # It has been forced out.
                    return
                if hook.retains:
                    instance.leaving_as = "Terminating:Retained"
                    return
                instance.leaving_as = "Terminating:Proceed"
            yield _POWER_OFF_SECONDS
            if instance in pool.machines:
                self.discard(pool, instance)
                pool.closing_activities += 1
                yield _CLOSING_SECONDS
                pool.closing_activities -= 1

        if instance.state == "stopped":
            self.discard(pool, instance)
            return
        self._count_casualties(instance)
        instance.state = "leaving"
        self.run(leaving(), lambda: self.holds(pool))

    def _may_launch(self, pool: Group) -> bool:
        exists = self.holds(pool) and pool.has_group and not pool.is_being_deleted
        return exists and "Launch" not in pool.suspended

    def _fill(self, pool: Group, *, at_once: bool = False) -> None:
        if pool.capacity >= pool.size or not self._may_launch(pool):
            return
        if self.out_of_stock and not at_once:
            pool.report_no_capacity()
            self.later(_RETRY_SECONDS, lambda: self._fill(pool))
            return
        while pool.capacity < pool.size:
            self._launch_one(pool, at_once=at_once)
        self._size_warm_pool(pool)

    def _launch_one(self, pool: Group, *, at_once: bool = False) -> Instance:
        zone = min(pool.zones, key=pool.count_in)
        warm = next((each for each in pool.warm if each.zone == zone), None)
        instance = warm or self.new_instance(pool, zone)
        instance.protected = bool(pool.group_fields.get("NewInstancesProtectedFromScaleIn"))
        self.launch(pool, instance, at_once=at_once)
        return instance

    def _trim(self, pool: Group) -> None:
        """Weights may leave a group above its size, and never below it."""
        while "Terminate" not in pool.suspended:
            spare = (each for each in pool.counted if each.units <= pool.capacity - pool.size)
            if not (victim := _victim(pool, spare)):
                return
            self.release(pool, victim)

    def _replace_unhealthy(self, pool: Group) -> None:
        if not {"HealthCheck", "ReplaceUnhealthy", "Terminate"} & {*pool.suspended}:
            for instance in pool.counted:
                if not instance.healthy:
                    self.release(pool, instance)

    def _size_warm_pool(self, pool: Group) -> None:
        if not pool.warm_pool or "Status" in pool.warm_pool:
            return
        prepared = pool.warm_pool.get("MaxGroupPreparedCapacity", pool.bounds[1])
        wanted = max(prepared - pool.size, pool.warm_pool["MinSize"])
        for instance in pool.warm[wanted:] if "Terminate" not in pool.suspended else ():
            self.discard(pool, instance)
        while len(pool.warm) < wanted and self._may_launch(pool) and not self.out_of_stock:
            taken = [each.zone for each in (*pool.counted, *pool.warm)]
            instance = self.new_instance(pool, min(pool.zones, key=taken.count))
            instance.state = "stopped"
            pool.machines.append(instance)

    def _rebalance(self, pool: Group) -> None:
        if "AZRebalance" in pool.suspended or self.out_of_stock or not self._may_launch(pool):
            return
        fewest = min(map(pool.count_in, pool.zones))
        crowded = (each for each in pool.counted if pool.count_in(each.zone) > fewest + 1)
        if not (victim := _victim(pool, crowded)):
            return
        newcomer = self._launch_one(pool)

        def finish() -> None:
            is_spare = {victim, newcomer} <= {*pool.counted} and pool.capacity > pool.size
            if is_spare and "Terminate" not in pool.suspended:
                self.release(pool, victim)
            self.set_size(pool, pool.size)

        self.later(self.BOOT_SECONDS, finish)


def _victim(pool: Group, instances: Iterable[Instance]) -> Instance | None:
    """The oldest instance of the fullest zone goes first, cordoned or not."""
    exposed = (each for each in instances if not pool.is_protected(each))
    return max(exposed, key=lambda each: pool.count_in(each.zone), default=None)
