"""The Auto Scaling group behind a node group. It alone knows the machines, and the true size."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nodepools.provider import Machine, MachineState, RetryableError
from nodepools_eks.api import EksApi, Json
from nodepools_eks.errors import shaped

_NAMES_IN_A_REQUEST = 50


def group_name(nodegroup: Mapping[str, Any]) -> str | None:
    """A node group has none in its first moments, or if its creation failed early."""
    groups = nodegroup.get("resources", {}).get("autoScalingGroups", ())
    return next((group["name"] for group in groups if group.get("name")), None)


def groups_of(api: EksApi, nodegroups: Iterable[Mapping[str, Any]]) -> list[Json | None]:
    """Return each node group's Auto Scaling group, or None where it does not exist."""
    return _groups(api, [group_name(nodegroup) for nodegroup in nodegroups])


def group_named(api: EksApi, name: str) -> Json:
    return _groups(api, [name])[0] or {}


def _groups(api: EksApi, names: Sequence[str | None]) -> list[Json | None]:
    wanted = [name for name in names if name]
    found: dict[str | None, Json] = {}
    for start in range(0, len(wanted), _NAMES_IN_A_REQUEST):
        some = wanted[start : start + _NAMES_IN_A_REQUEST]
        groups = api.every(
            "autoscaling",
            "describe_auto_scaling_groups",
            "AutoScalingGroups",
            f"the Auto Scaling group {some[0]}",
            AutoScalingGroupNames=some,
        )
        with shaped(f"the Auto Scaling group {some[0]}"):
            found |= {group["AutoScalingGroupName"]: group for group in groups}
    return [found.get(name) for name in names]


def group_of(api: EksApi, nodegroup: Mapping[str, Any]) -> Json:
    return groups_of(api, [nodegroup])[0] or {}


def suspended_in(group: Json) -> list[str]:
    return [each.get("ProcessName", "") for each in group.get("SuspendedProcesses", ())]


def machines_in(group: Json) -> Sequence[Machine]:
    with shaped(f"the Auto Scaling group {group.get('AutoScalingGroupName')}"):
        return _machines_in(group)


def _machines_in(group: Json) -> Sequence[Machine]:
    return [
        Machine(
            instance["InstanceId"],
            f"aws:///{instance['AvailabilityZone']}/{instance['InstanceId']}",
            _machine_state(instance["LifecycleState"]),
            instance["AvailabilityZone"],
        )
        for instance in group.get("Instances", ())
        if instance["LifecycleState"] not in ("Terminated", "Detached")
    ]


def terminate(api: EksApi, nodegroup: Mapping[str, Any], machine: Machine) -> None:
    """Remove one machine, and lower the size by one."""
    # Asking twice might lower the size twice, and the group would pick a second machine itself.
    staying = (m for m in machines_in(group_of(api, nodegroup)) if m.state != MachineState.LEAVING)
    if machine.id not in (each.id for each in staying):
        raise RetryableError(f"{machine.id} is already leaving")
    api.call(
        "autoscaling",
        "terminate_instance_in_auto_scaling_group",
        f"the instance {machine.id}",
        InstanceId=machine.id,
        ShouldDecrementDesiredCapacity=True,
    )


def _machine_state(lifecycle: str) -> MachineState:
    """A state that is new to us counts as running, so that the machine is drained."""
    return {
        "Pending": MachineState.STARTING,
        "Terminating": MachineState.LEAVING,
        "Detaching": MachineState.LEAVING,
        "Warmed": MachineState.STOPPED,
    }.get(lifecycle.partition(":")[0], MachineState.RUNNING)
