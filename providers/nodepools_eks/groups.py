"""The Auto Scaling group behind a node group. It alone knows the machines, and the true size."""

from collections import ChainMap, Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nodepools.provider import Json, Machine, MachineState, well_formed
from nodepools_eks.client import EksClient

_NAMES_IN_A_REQUEST = 50
_SERVING = (MachineState.STARTING, MachineState.RUNNING)
_STATES = {
    "Pending": MachineState.STARTING,
    "Terminating": MachineState.LEAVING,
    "Detaching": MachineState.LEAVING,
    "Warmed": MachineState.STOPPED,
}


def groups_of(client: EksClient, nodegroups: Iterable[Mapping[str, Any]]) -> list[Json]:
    """Return each node group's Auto Scaling group, which is empty where it does not exist."""
    return groups_named(client, [group_name(nodegroup) for nodegroup in nodegroups])


def groups_named(client: EksClient, names: Sequence[str | None]) -> list[Json]:
    def describe(some: list[str]) -> dict[str | None, Json]:
        subject, method = f"the Auto Scaling group {some[0]}", "describe_auto_scaling_groups"
        groups = client.every(
            "autoscaling", method, "AutoScalingGroups", subject, AutoScalingGroupNames=some
        )
        with well_formed(subject):
            return {group["AutoScalingGroupName"]: group for group in groups}

    wanted, size = [name for name in names if name], _NAMES_IN_A_REQUEST
    batches = [wanted[start : start + size] for start in range(0, len(wanted), size)]
    found = ChainMap(*client.connection.map(describe, batches))
    return [found.get(name, {}) for name in names]


def group_of(client: EksClient, nodegroup: Mapping[str, Any]) -> Json:
    return groups_of(client, [nodegroup])[0]


def tags_of(group: Json) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in group.get("Tags", ())}


def tag_on(group: Json, key: str) -> str | None:
    return tags_of(group).get(key)


def count_by_zone(group: Json, machines: Iterable[Machine]) -> Counter[str]:
    counts = Counter(dict.fromkeys(group.get("AvailabilityZones", ()), 0))
    counts.update(machine.zone for machine in machines)
    return counts


def are_even(zones: Counter[str]) -> bool:
    """If not, the group replaces a machine that nobody has drained, unless that is suspended."""
    return max(zones.values(), default=0) - min(zones.values(), default=0) <= 1


def suspended_in(group: Json) -> list[str]:
    return [each.get("ProcessName", "") for each in group.get("SuspendedProcesses", ())]


def machines_in(group: Json) -> Sequence[Machine]:
    with well_formed(f"the Auto Scaling group {group.get('AutoScalingGroupName')}"):
        return [
            _machine(instance)
            for instance in group.get("Instances", ())
            if instance["LifecycleState"] not in ("Terminated", "Detached")
        ]


def instances_in(group: Json, state: str) -> list[str]:
    instances = group.get("Instances", ())
    return [each["InstanceId"] for each in instances if state in each["LifecycleState"]]


def serving_in(group: Json) -> list[Machine]:
    """Return the machines that count towards its size."""
    alive = [each for each in machines_in(group) if each.state in _SERVING]
    standby = instances_in(group, "Standby")
    return [each for each in alive if each.id not in standby]


def protected_in(group: Json) -> list[str]:
    """Return the instances that a lower size would leave running."""
    instances = group.get("Instances", ())
    protected = {each["InstanceId"] for each in instances if each.get("ProtectedFromScaleIn")}
    return [each.id for each in serving_in(group) if each.id in protected]


def group_name(nodegroup: Mapping[str, Any]) -> str | None:
    """A node group has none in its first moments, or if its creation failed early."""
    groups = nodegroup.get("resources", {}).get("autoScalingGroups", ())
    return next((group["name"] for group in groups if group.get("name")), None)


def _machine(instance: Json) -> Machine:
    """A state that is new to us counts as running, so that the machine is drained."""
    state = _STATES.get(instance["LifecycleState"].partition(":")[0], MachineState.RUNNING)
    name, zone = instance["InstanceId"], instance["AvailabilityZone"]
    return Machine(name, f"aws:///{zone}/{name}", state, zone)
