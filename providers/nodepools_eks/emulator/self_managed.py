"""Auto Scaling groups whose instances join the cluster, though EKS knows nothing of them."""

from dataclasses import dataclass, field
from itertools import cycle, islice
from numbers import Real

from nodepools import Autoscaling, InvalidInputError, NotFoundError
from nodepools.testing.emulator import Json, Pool, checked_count
from nodepools_eks.emulator.account import Account
from nodepools_eks.emulator.groups import PROCESSES, PROTECTIONS
from nodepools_eks.emulator.model import (
    ACCOUNT,
    CLUSTER_TAG,
    SUBNETS,
    Group,
    Hook,
    template_named,
)

KIND = "asg"
OPTIONS = (
    "zones",
    "weights",
    "capacity_type",
    "protected",
    "standby",
    "warm_pool",
    "hook",
    "retains",
    "refreshing",
    "suspended",
    "deletion_protection",
    "operator",
)
ROLE = f"arn:aws:iam::{ACCOUNT}:role/sandbox-self-managed-nodes"

_TYPES = ("m6i.xlarge", *(f"m6i.{size}xlarge" for size in (2, 4, 8, 12, 16, 24, 32)))
_UNITS_OF_AN_INSTANCE = {"vcpu": 4, "memory-mib": 16384}
_HOOK_SECONDS = 120


@dataclass(eq=False, kw_only=True)
class SelfManagedGroup(Group):
    """Its `tags` are its `group_tags`."""

    cloud: Account = field(repr=False)

    @property
    def group_name(self) -> str:
        return self.name.removeprefix(f"{KIND}:")

    def fire_scheduled_action(
        self, *, min: int | None = None, desired: int | None = None, max: int | None = None
    ) -> bool:
        """Set the sizes that are given, and return whether the group let it happen."""
        with self.cloud.timeline.lock:
            if "ScheduledActions" in self.suspended or self.is_being_deleted:
                return False
            least, size, most = self.sizes_after(min, desired, max)
            if not 0 <= least <= size <= most:
                return False
            self.set_bounds(least, most)
            self.cloud.set_size(self, size)
            return True

    def fail_health_check(self, node_or_id: str) -> None:
        """Have the group find an instance unhealthy. No protection from scale-in saves it."""
        with self.cloud.timeline.lock:
            for instance in self.instances:
                if node_or_id in (instance.node, instance.id):
                    instance.healthy = False
                    self.cloud.set_size(self, self.size)
                    return
        raise NotFoundError(f"{self.name} has no instance {node_or_id!r}.")


def add_group(cloud: Account, new: Pool, bounds: Autoscaling, options: Json) -> None:
    """Add a group at rest, given the options of `add_pool`."""
    types = new.machine_type.split(",") if new.machine_type else [_TYPES[0]]
    tags = {CLUSTER_TAG + cloud.name: "owned"} | new.tags
    standby = checked_count("standby", options.get("standby", 0))
    suspended = [_choice("suspended", each, PROCESSES) for each in options.get("suspended", ())]
    pool = SelfManagedGroup(
        cloud=cloud,
        name=new.name,
        machine_type=types[0],
        labels=new.labels,
        taints=new.taints,
        tags=tags,
        group_tags=tags,
        propagated={CLUSTER_TAG + cloud.name},
        cluster=cloud.name,
        uuid=cloud.new_uuid(),
        created_at=cloud.timeline.time(),
        zones=_zones(options.get("zones", len(SUBNETS))),
        role=ROLE,
        template=template_named(new.name.removeprefix(f"{KIND}:")[:100] + "-nodes"),
        rotation=_rotation(types, options),
        hook=_hook(options),
        refresh="InProgress" if options.get("refreshing") else None,
        group_fields=_fields(options),
        orphaned=not cloud.cluster_exists,
    )
    if (least_warm := options.get("warm_pool")) is not None:
        if pool.rotation:
            raise InvalidInputError("A group with weights can have no warm pool.")
        pool.warm_pool = {"MinSize": checked_count("warm_pool", least_warm), "PoolState": "Stopped"}
    cloud.pools[pool.name] = pool
    cloud.access_entries.setdefault(ROLE, "EC2_LINUX")
    pool.set_bounds(bounds.min, bounds.max)
    cloud.set_size(pool, new.size, at_once=True)
    for zone in islice(cycle(pool.zones), standby):
        instance = cloud.new_instance(pool, zone)
        instance.standby, instance.protected = True, bool(options.get("protected"))
        cloud.launch(pool, instance, at_once=True)
    pool.set_suspended({*suspended})


def _choice(option: str, given: str, choices: tuple[str, ...]) -> str:
    if given not in choices:
        raise InvalidInputError(f"{option} takes {', '.join(choices)}, not {given!r}.")
    return given


def _zones(given: int | list[str]) -> list[str]:
    known = tuple(SUBNETS.values())
    if isinstance(given, int):
        given = list(known[:given]) if 0 < given <= len(known) else []
    if not given:
        raise InvalidInputError(f"zones is a list of zones, or a number from 1 to {len(known)}.")
    return sorted({_choice("zones", zone, known) for zone in given})


def _rotation(types: list[str], options: Json) -> list[tuple[str, int]]:
    """Each weight belongs to an instance type of its own."""
    weights = [checked_count("weights", each) for each in options.get("weights", ())]
    if unit := options.get("capacity_type"):
        _choice("capacity_type", unit, tuple(_UNITS_OF_AN_INSTANCE))
        weights = weights or [_UNITS_OF_AN_INSTANCE[unit]]
    type_of = dict(zip(sorted({*weights}), dict.fromkeys([*types, *_TYPES]), strict=False))
    if 0 in weights or len(type_of) < len({*weights}):
        raise InvalidInputError(f"weights are up to {len(_TYPES)} different numbers from 1 up.")
    return [(type_of[weight], weight) for weight in weights]


def _hook(options: Json) -> Hook | None:
    retains = bool(options.get("retains"))
    if (seconds := options.get("hook", _HOOK_SECONDS if retains else None)) is None:
        return None
    if isinstance(seconds, bool) or not (isinstance(seconds, Real) and float(seconds) >= 0):
        raise InvalidInputError(f"hook is a number of seconds, not {seconds!r}.")
    return Hook("drain-hook", float(seconds), retains)


def _fields(options: Json) -> Json:
    fields: Json = {"NewInstancesProtectedFromScaleIn": bool(options.get("protected"))}
    if unit := options.get("capacity_type"):
        fields["DesiredCapacityType"] = unit
    if protection := options.get("deletion_protection"):
        fields["DeletionProtection"] = _choice("deletion_protection", protection, PROTECTIONS)
    if options.get("operator"):
        fields["Operator"] = {"Principal": "operator.amazonaws.com"}
    if options.get("retains"):
        triggers = {"TerminateHookAbandon": "retain"}
        fields["InstanceLifecyclePolicy"] = {"RetentionTriggers": triggers}
    return fields
