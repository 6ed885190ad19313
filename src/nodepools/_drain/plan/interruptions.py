"""Warnings of what one eviction interrupts. The drain gives any that the plan did not foresee."""

from collections.abc import Iterator

from nodepools._drain.plan import surge
from nodepools._drain.plan.simulation import Simulation
from nodepools._drain.policy import WAIT_FOR_JOBS
from nodepools._kube import Pod
from nodepools._model.findings import Finding, FindingCode


def of_service(sim: Simulation, pod: Pod) -> Iterator[Finding]:
    owner, workload = pod.owner, sim.snapshot.workload(pod.owner)
    if not (workload and workload.own_replicas == 1 and pod.ready) or sim.unschedulable(owner):
        return
    who, objects = owner.title, (workload.ref,)
    if surge.surges(sim, pod):
        if rival := surge.rival(sim, workload):
            message = f"{rival} manages {who}, and may take back the replica that is added."
            fix = "Pause it during the drain."
            yield Finding(FindingCode.SURGE_CONTESTED, message, objects, fix)
        return
    message = f"{who} has one replica, and will be down until its replacement is Ready."
    obstacle, way = surge.obstacle(sim, owner), surge.way_to_get(sim, workload)
    if sim.policy.surge:
        yield Finding(FindingCode.SURGE_UNSAFE, f"{who} gets no second pod: {obstacle}.", objects)
    elif sim.policy.surge is None and owner.kind == "Deployment":
        why = obstacle or surge.why_not_by_default(sim, workload)
        message += f" It gets no second pod: {why}."
    yield Finding(FindingCode.SINGLE_REPLICA, message, objects, "" if obstacle else way + ".")


def of_work(pod: Pod) -> Iterator[Finding]:
    if pod.finite and pod.has_controller:
        owner = pod.owner
        message = f"{owner.title} loses the work of its running pods, and may count them as failed."
        yield Finding(FindingCode.JOB_INTERRUPTED, message, (str(owner),), WAIT_FOR_JOBS + ".")
