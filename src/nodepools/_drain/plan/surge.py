"""Whether a one-replica Deployment gets its second pod before its first leaves."""

from nodepools._drain.consent import EVERY_CODE
from nodepools._drain.plan import health
from nodepools._drain.plan.simulation import Simulation, per_simulation
from nodepools._kube import Pod, Ref, Workload
from nodepools._kube.quantities import share_of
from nodepools._model.wording import Advice, Option

_PATIENCE_WITH_STANDBY = 60.0
_NO_RIGHT = "a right is missing"
NO_NODE = "no node that stays meets a second pod's selectors, affinity and topology spread"


def surges(sim: Simulation, pod: Pod) -> bool:
    workload = sim.snapshot.workload(pod.owner)
    if workload is None or sim.unschedulable(pod.owner) or pod.owner in sim.snapshot.unsurged:
        return False
    if workload.is_surged:
        return True
    asked = sim.policy.surge
    if asked is False or workload.replicas != 1 or not pod.ready or obstacle(sim, pod.owner):
        return False
    return asked or not why_not_by_default(sim, workload)


@per_simulation
def obstacle(sim: Simulation, owner: Ref) -> str:
    """Return why a second pod is impossible, or unsafe."""
    snapshot = sim.snapshot
    workload, pod = snapshot.workload(owner), next(iter(sim.evictees.get(owner, ())), None)
    if workload is None or pod is None or owner.kind != "Deployment":
        return "it is not a Deployment"
    shape = sim.shape(pod)
    obstacles = {
        snapshot.unsurged.get(owner, ""): owner in snapshot.unsurged,
        "its strategy is Recreate, so two of its pods must never run at once": workload.recreates,
        "it has a ReadWriteOnce volume, which a second node cannot mount": (
            pod.has_inline_disk
            or sum(volume.shared for volume in snapshot.volumes_of(pod)) < len(pod.claims)
        ),
        NO_NODE: not sim.packing.has_a_place_beside(shape, pod),
        "the second pod might land on a cordoned node": sim.may_return(pod),
        # Between the eviction and our scaling back, its ReplicaSet makes a third.
        "a spare pod would preempt others": sim.packing.would_one_more_preempt(shape),
    }
    return next((why for why, applies in obstacles.items() if applies), _full_quota(sim, pod))


def why_not_by_default(sim: Simulation, workload: Workload) -> str:
    """Return why it is not surged without being asked for."""
    if sim.waives(EVERY_CODE, workload.key):
        return "its namespace is disposable"
    if not workload.rollout_surges:
        return "its own rollouts never add a pod"
    if workload.template is None:
        return "it is in the middle of a rollout"
    if manager := rival(sim, workload):
        return f"{manager[0].lower()}{manager[1:]} manages it"
    permitted = workload.key.namespace in sim.snapshot.may_surge_in
    return "" if permitted else _NO_RIGHT


def way_to_get(sim: Simulation, workload: Workload) -> str:
    """Return what would give it a second pod, if it can have one and gets none."""
    if sim.policy.surge is None and why_not_by_default(sim, workload) == _NO_RIGHT:
        return "Grant the rights to patch Deployments and to list HorizontalPodAutoscalers"
    return Advice("Pass ", Option("surge", True, in_policy=True))


def only_stands_by(sim: Simulation, workload: Workload, now: float) -> bool:
    """Whether the second pod may be waiting for the first to go, which its rollouts allow."""
    return share_of(workload.max_unavailable, 1, round_up=False) > 0 and any(
        health.is_idle(sim.snapshot, pod)
        and not pod.restarts
        and health.unready_for(pod, now) >= _PATIENCE_WITH_STANDBY + (pod.warm_up or 0)
        for pod in sim.snapshot.pods_of(workload.key)
    )


def rival(sim: Simulation, workload: Workload) -> str:
    """Return what else sets its replicas."""
    autoscaled = workload.key in sim.snapshot.autoscaled
    return "A HorizontalPodAutoscaler" if autoscaled else workload.managed_by


def shares_a_quota(sim: Simulation, owner: Ref) -> bool:
    """Whether another surge may be taking up the room that a quota has for this one."""
    snapshot = sim.snapshot
    has_quota = any(quota.namespace == owner.namespace for quota in snapshot.quotas)
    others = (each.key for each in snapshot.surged() if each.key != owner)
    return has_quota and any(key.namespace == owner.namespace for key in others)


def _full_quota(sim: Simulation, pod: Pod) -> str:
    if shares_a_quota(sim, pod.owner):
        return ""
    for quota in sim.snapshot.quotas:
        for key, amount in pod.needs.requests if quota.namespace == pod.namespace else ():
            if amount > quota.free.get(key, amount):
                return f"the ResourceQuota {quota.name} has no room for it: {key}"
    return ""
