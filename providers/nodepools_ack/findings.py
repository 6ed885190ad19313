"""What ACK forbids, and what it leaves behind."""

from collections.abc import Sequence

from nodepools import Finding, FindingCode
from nodepools.provider import (
    Advice,
    ClusterState,
    Intent,
    MachineState,
    PoolState,
    allow,
    at,
    counted,
    forbidden,
)
from nodepools_ack import marks
from nodepools_ack.client import LIFECYCLE_ROLE
from nodepools_ack.states import Instance, delete_failed, is_prepaid, staying

_RELEASE = {
    "prepaid": "Convert them to pay-as-you-go and release them in ECS, or let them expire.",
    "hand-added": "Release them in ECS, or add them to another pool.",
}
_WAIVER = allow(FindingCode.BUYS_MACHINES)


def _named(machines: Sequence[Instance]) -> str:
    return ", ".join(sorted(machine.id for machine in machines))


def never_released(pool: str, machines: Sequence[Instance]) -> list[Finding]:
    """Name every machine that goes on being billed: once it has left, ACK no longer lists it."""
    return [
        Finding(
            FindingCode.STILL_BILLED,
            f"ACK does not release {counted(len(kept), f'{kind} machine')}, "
            f"so billing goes on outside the cluster: {_named(kept)}.",
            (pool,),
            fix,
        )
        for kind, fix in _RELEASE.items()
        if (kept := [machine for machine in machines if machine.kept_as == kind])
    ]


def bought_again(pool: str, state: PoolState, machines: Sequence[Instance]) -> list[Finding]:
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
    fix = Advice("Leave it running, or delete it if it is not to come back. Or pass ", _WAIVER, ".")
    return [Finding(FindingCode.BUYS_MACHINES, message, (pool,), fix, blocking=True)]


def unconsented_return(pool: str, state: PoolState) -> list[Finding]:
    """Object to waking a prepaid pool that was parked with nobody having been asked."""
    if state.sizing.size or not is_prepaid(state.raw) or not marks.owes_consent(state.marks):
        return []
    message = (
        "The pool is prepaid, so each machine that it starts is a new subscription. "
        "Those that it had before it was parked may still be billed."
    )
    fix = Advice("Add those back to it in the ACK console, or pass ", _WAIVER, ".")
    return [Finding(FindingCode.BUYS_MACHINES, message, (pool,), fix, blocking=True)]


def subscribes(pool: str, number: int) -> Finding:
    message = f"The pool is prepaid, so this buys {counted(number, 'new subscription')}."
    return Finding(FindingCode.BUYS_MACHINES, message, (pool,))


def out_of_reach(pool: str, state: PoolState, machines: Sequence[Instance]) -> list[Finding]:
    """A lower size would let ACK choose which machines go, and it may take undrained ones."""
    if not (offline := sum(each.offline for each in machines)):
        return []
    group = at(state.raw, "scaling_group.scaling_group_id")
    message = (
        f"ACK does not name the {counted(offline, 'machine')} that never joined, "
        "so only emptying the whole pool can remove them."
    )
    fix = f"In Auto Scaling, remove them from {group}. Or mend what keeps them from joining."
    return [forbidden(pool, message, fix)]


def protected(cluster: str) -> Finding:
    message = "The cluster has deletion protection."
    fix = "Turn it off in the ACK console, or with ModifyCluster."
    return Finding(FindingCode.DELETION_PROTECTION, message, (cluster,), fix, blocking=True)


def missing_role(pool: str) -> Finding:
    message = f"ACK sets no pool's size without the service role {LIFECYCLE_ROLE}."
    fix = "Authorize it in the RAM console."
    return Finding(FindingCode.MISSING_RIGHT, message, (pool,), fix, blocking=True)


def only_stopped(pool: str, machines: Sequence[Instance]) -> list[Finding]:
    if not (recycled := [each for each in machines if each.listed and not each.kept_as]):
        return []
    message = (
        "The pool's scaling policy is recycle, so its machines are only stopped and their disks "
        f"are still billed: {_named(recycled)}."
    )
    return [Finding(FindingCode.STILL_BILLED, message, (pool,), "Delete the pool to release them.")]


def prohibition(
    pool: str, intent: Intent, cluster: ClusterState, state: PoolState, machines: Sequence[Instance]
) -> Finding | None:
    if cluster.raw.get("state") == "inactive":
        fix = "Settle any overdue bill, or ask Alibaba Cloud support to reactivate it."
        return forbidden(pool, "The cluster is inactive, so ACK changes none of its pools.", fix)
    if intent is Intent.DELETE and all(each.state is MachineState.STOPPED for each in machines):
        return None
    if delete_failed(state.raw):
        group = at(state.raw, "scaling_group.scaling_group_id")
        return forbidden(
            pool,
            "An earlier delete failed, and ACK now refuses to change the pool or remove its nodes.",
            f"Drain it. In Auto Scaling, turn off deletion protection on {group} and set its "
            "minimum and expected sizes to 0. Then delete the pool again.",
        )
    kind = at(state.raw, "nodepool_info.type") or "ess"
    if kind != "ess" and intent is not Intent.UPDATE:
        message = f"The pool's type is {kind}: no scaling group releases or restores its machines."
        fix = "Drain it, and remove its nodes in the ACK console. It can be deleted once empty."
        return forbidden(pool, message, fix, ever=intent is Intent.SCALE_TO_ZERO)
    return None


def idle_cluster(pool: str, cluster: ClusterState, others: Sequence[PoolState]) -> list[Finding]:
    edition = cluster.raw.get("cluster_type"), cluster.raw.get("cluster_spec") or "ack.standard"
    if edition != ("ManagedKubernetes", "ack.standard") or any(p.sizing.size for p in others):
        return []
    message = (
        "This leaves an ACK Basic cluster with no nodes. After 30 days like that ACK makes it "
        "inactive, and only a support ticket brings it back."
    )
    fix = "Give it a node within 30 days, or upgrade it to ACK Pro."
    return [Finding(FindingCode.IDLE_CLUSTER, message, (pool,), fix)]
