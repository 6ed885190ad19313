"""An Auto Scaling group, as the core's states."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from nodepools import Autoscaling, BlockedError, PoolSpec, State, Taint
from nodepools.provider import (
    PAUSED,
    Json,
    Machine,
    NodeTemplate,
    PoolState,
    Sizing,
    at,
    our_marks,
    plain,
    well_formed,
)
from nodepools_eks.asg import findings
from nodepools_eks.asg.note import LAUNCH, REBALANCE, TAG, Note
from nodepools_eks.groups import machines_in, serving_in, suspended_in, tags_of
from nodepools_eks.sizing import Scaling

AUTOSCALER_TAG = "k8s.io/cluster-autoscaler/enabled"

_TEMPLATE = "k8s.io/cluster-autoscaler/node-template/"
_EKSCTL_NAME = "alpha.eksctl.io/nodegroup-name"
_TAINT = re.compile(r"(.*):(NoSchedule|PreferNoSchedule|NoExecute)")


@dataclass(frozen=True, kw_only=True)
class GroupState(PoolState):
    group: Json = field(repr=False, compare=False)


def group_in(state: PoolState) -> Json:
    assert isinstance(state, GroupState)
    return state.group


def weighed_machines(group: Json) -> list[Machine]:
    """Where the size is in vCPUs or MiB and AWS gives no weights, the machines share it evenly."""
    machines = machines_in(group)
    share = math.ceil(group["DesiredCapacity"] / max(len(machines), 1))
    usual = share if group.get("DesiredCapacityType", "units") != "units" else 1
    weights = {each["InstanceId"]: each.get("WeightedCapacity") for each in group["Instances"]}
    return [replace(each, weight=int(weights[each.id] or usual)) for each in machines]


def capacity_of(group: Json) -> int:
    serving = {each.id for each in serving_in(group)}
    return sum(each.weight for each in weighed_machines(group) if each.id in serving)


def scaling_of(group: Json) -> Scaling:
    return Scaling(group["MinSize"], group["DesiredCapacity"], group["MaxSize"])


def pool_state(cluster: str, group: Json, read_at: float, hooks: Sequence[str] = ()) -> PoolState:
    with well_formed(f"the Auto Scaling group {group.get('AutoScalingGroupName')}"):
        key, tags = f"asg:{group['AutoScalingGroupName']}", tags_of(group)
        id, machines = f"{cluster}/{key}", machines_in(group)
        try:
            note, damage = Note.on(id, group), []
        except BlockedError as error:  # It can be described all the same.
            note, damage = Note(paused=True), [each.message for each in error.findings]
        # These verbs count machines, and take the size for their number.
        uncountable = findings.weighted(id, group) or findings.in_standby(id, group)
        return GroupState(
            key=key,
            state=State.DELETING if "Status" in group else State.READY,
            sizing=_sizing(group, note),
            spec=_spec(key, group),
            marks=our_marks({name: value for name, value in tags.items() if name != TAG}),
            identity_labels={name: tags[name] for name in tags.keys() & {_EKSCTL_NAME}},
            tags=tags,
            template=NodeTemplate(
                zones=tuple(group.get("AvailabilityZones", ())),
                like=frozenset(each.provider_id for each in machines),
                available=AUTOSCALER_TAG in tags,
            ),
            uid=group["AutoScalingGroupARN"].split(":")[6],
            paused=note.paused,
            stalled=findings.retained(id, group),
            ceiling=findings.ceiling(id, group, note, capacity_of(group)),
            refuses=dict.fromkeys(("scale", "replace_nodes"), uncountable) if uncountable else {},
            problems=(*damage, *_problems(group, note, hooks)),
            read_at=read_at,
            raw=plain(group),
            group=group,
        )


def _sizing(group: Json, note: Note) -> Sizing:
    """The room that we leave for one machine to go is no autoscaler's."""
    least, most = group["MinSize"], group["MaxSize"]
    bounds = Autoscaling(least, most) if most - least > int(note.room) else None
    return Sizing(group["DesiredCapacity"], bounds)


def _spec(key: str, group: Json) -> PoolSpec:
    """Labels and taints are in its user data. Tags repeat them for the cluster autoscaler."""

    def told(what: str) -> Iterator[tuple[str, str]]:
        prefix, tags = f"{_TEMPLATE}{what}/", tags_of(group).items()
        return ((k.removeprefix(prefix), v) for k, v in tags if k.startswith(prefix))

    types = {each.get("InstanceType") for each in group["Instances"]}
    taints = ((name, _TAINT.fullmatch(text)) for name, text in told("taint"))
    share = at(
        group, "MixedInstancesPolicy.InstancesDistribution.OnDemandPercentageAboveBaseCapacity"
    )
    return PoolSpec(
        key,
        machine_type=types.pop() if len(types) == 1 else None,
        labels=dict(told("label")),
        taints=[Taint(name, *parts.groups()) for name, parts in taints if parts],
        spot=None if share is None else share < 100,
    )


def _problems(group: Json, note: Note, hooks: Sequence[str]) -> Iterator[str]:
    if note.paused and group["MaxSize"]:
        yield PAUSED
    elif REBALANCE in note.ours and not note.paused:
        yield "nodepools has suspended its zone rebalancing, until its zones are even."
    if LAUNCH in {*suspended_in(group)} - note.ours:
        yield "Its Launch process is suspended, so it cannot grow."
    yield from findings.held_by_hooks(group, hooks)
