"""What ACK forbids, and what it leaves behind."""

from collections.abc import Sequence

from nodepools import Finding, FindingCode
from nodepools.provider import (
    ClusterState,
    Impossible,
    Intent,
    MachineState,
    PoolState,
    at,
    counted,
)
from nodepools_ack import marks
from nodepools_ack.api import LIFECYCLE_ROLE
from nodepools_ack.states import Instance, delete_failed, is_prepaid, staying

_RELEASE = {
    "prepaid": "Convert them to pay-as-you-go and release them in ECS, or let them expire.",
    "hand-added": "Release them in ECS, or add them to another pool.",
}
_WAIVER = "allow={'buys-machines'}"


def _named(machines: Sequence[Instance]) -> str:
    return ", ".join(sorted(machine.id for machine in machines))


def never_released(pool_id: str, machines: Sequence[Instance]) -> list[Finding]:
    """Name every machine that goes on being billed: once it has left, ACK no longer lists it."""
    return [
        Finding(
            FindingCode.STILL_BILLED,
            f"ACK does not release {counted(len(kept), f'{kind} machine')}, "
            f"so billing goes on outside the cluster: {_named(kept)}.",
            (pool_id,),
            fix,
        )
        for kind, fix in _RELEASE.items()
        if (kept := [machine for machine in machines if machine.kept_as == kind])
    ]


def bought_again(pool_id: str, state: PoolState, machines: Sequence[Instance]) -> list[Finding]:
    """Object to a park from which `restore` would not come back with the same bill."""
    leaving = staying(machines)
    if kept := [each for each in leaving if each.kept_as]:
        kinds = " or ".join(sorted({str(each.kept_as) for each in kept}))
        fate = f"ACK only detaches its {counted(len(kept), f'{kinds} machine')}, still billed"
    elif is_prepaid(state.raw) and (leaving or state.sizing.size):
        fate = "The pool is prepaid"
    else:
        return []
    new = "new subscriptions" if is_prepaid(state.raw) else "other machines"
    message = f"{fate}. Growing the pool again would buy {new}."
    fix = f"Leave it running, or delete it if it is not to come back. Or pass {_WAIVER}."
    return [Finding(FindingCode.BUYS_MACHINES, message, (pool_id,), fix, blocking=True)]


def unconsented_return(pool_id: str, state: PoolState) -> list[Finding]:
    """Object to waking a prepaid pool that was parked with nobody having been asked."""
    if state.sizing.size or not is_prepaid(state.raw) or not marks.owes_consent(state.marks):
        return []
    message = (
        "The pool is prepaid, so each machine that it starts is a new subscription. "
        "Those that it had before it was parked may still be billed."
    )
    fix = f"Add those back to it in the ACK console, or pass {_WAIVER}."
    return [Finding(FindingCode.BUYS_MACHINES, message, (pool_id,), fix, blocking=True)]


def subscribes(pool_id: str, number: int) -> Finding:
    message = f"The pool is prepaid, so this buys {counted(number, 'new subscription')}."
    return Finding(FindingCode.BUYS_MACHINES, message, (pool_id,))


def out_of_reach(pool_id: str, state: PoolState, machines: Sequence[Instance]) -> list[Finding]:
    """A lower size would let ACK choose which machines go, and it may take undrained ones."""
    if not (offline := sum(each.offline for each in machines)):
        return []
    group = at(state.raw, "scaling_group.scaling_group_id")
    message = (
        f"ACK does not name the {counted(offline, 'machine')} that never joined, "
        "so only emptying the whole pool can remove them."
    )
    fix = f"In Auto Scaling, remove them from {group}. Or mend what keeps them from joining."
    return [Finding(FindingCode.CLOUD_FORBIDS, message, (pool_id,), fix, blocking=True)]


def missing_role(pool_id: str) -> Finding:
    message = f"ACK sets no pool's size without the service role {LIFECYCLE_ROLE}."
    fix = "Authorize it in the RAM console."
    return Finding(FindingCode.MISSING_RIGHT, message, (pool_id,), fix, blocking=True)


def only_stopped(pool_id: str, machines: Sequence[Instance]) -> list[Finding]:
    if not (recycled := [each for each in machines if each.listed and not each.kept_as]):
        return []
    message = (
        "The pool's scaling policy is recycle, so its machines are only stopped and their disks "
        f"are still billed: {_named(recycled)}."
    )
    return [
        Finding(FindingCode.STILL_BILLED, message, (pool_id,), "Delete the pool to release them.")
    ]


def forbidden(
    pool_id: str,
    intent: Intent,
    cluster: ClusterState,
    state: PoolState,
    machines: Sequence[Instance],
) -> list[Finding]:
    def blocker(message: str, fix: str, kind: type[Finding] = Finding) -> list[Finding]:
        return [kind(FindingCode.CLOUD_FORBIDS, message, (pool_id,), fix, blocking=True)]

    if cluster.raw.get("state") == "inactive":
        return blocker(
            "The cluster is inactive, so ACK changes none of its pools.",
            "Settle any overdue bill, or ask Alibaba Cloud support to reactivate it.",
        )
    if intent is Intent.DELETE and all(each.state is MachineState.STOPPED for each in machines):
        return []
    if delete_failed(state.raw):
        group = at(state.raw, "scaling_group.scaling_group_id")
        return blocker(
            "An earlier delete failed, and ACK now refuses to change the pool or remove its nodes.",
            f"Drain it. In Auto Scaling, turn off deletion protection on {group} and set its "
            "minimum and expected sizes to 0. Then delete the pool again.",
        )
    kind = at(state.raw, "nodepool_info.type") or "ess"
    if kind != "ess" and intent is not Intent.UPDATE:
        return blocker(
            f"The pool's type is {kind}: no scaling group releases or restores its machines.",
            "Drain it, and remove its nodes in the ACK console. It can be deleted once empty.",
            Impossible if intent is Intent.SCALE_TO_ZERO else Finding,
        )
    return []


def idle_cluster(pool_id: str, cluster: ClusterState, others: Sequence[PoolState]) -> list[Finding]:
    edition = cluster.raw.get("cluster_type"), cluster.raw.get("cluster_spec") or "ack.standard"
    if edition != ("ManagedKubernetes", "ack.standard") or any(p.sizing.size for p in others):
        return []
    return [
        Finding(
            FindingCode.IDLE_CLUSTER,
            "This leaves an ACK Basic cluster with no nodes. After 30 days like that ACK makes it "
            "inactive, and only a support ticket brings it back.",
            (pool_id,),
            "Give it a node within 30 days, or upgrade it to ACK Pro.",
        )
    ]
