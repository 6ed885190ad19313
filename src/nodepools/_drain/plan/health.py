"""What a pod's own status says about whether it will be Ready."""

from nodepools._drain.plan.snapshot import Snapshot
from nodepools._kube import Pod
from nodepools._kube.quantities import moment

SLOW_START = 300.0
"""A pod that is not Ready this long after its probes expect it is not merely starting."""
CRASH_PATIENCE = 120.0

_RESTARTS = 4
# With no probe, a container is Ready from its start until the moment that it crashes.
PROOF_WITHOUT_PROBE = 10.0
_PROOF_AFTER_RESTART = 30.0


def is_available(snapshot: Snapshot, pod: Pod, now: float) -> bool:
    if not (pod.ready and pod.live and pod.node in snapshot.nodes.items):
        return False
    workload = snapshot.workload(pod.owner)
    proving: float = workload.min_ready_seconds if workload else 0
    if pod.restarts and snapshot.baseline.is_older_than(pod):
        proving = max(proving, _PROOF_AFTER_RESTART)
    return not proving or now - (moment(pod.ready_changed) or 0) >= proving


def is_proven(snapshot: Snapshot, pod: Pod, now: float) -> bool:
    """Whether it is available and, if it is a replacement, has had the time to crash."""
    is_young = now - (moment(pod.unprobed_since) or 0) < PROOF_WITHOUT_PROBE
    return not (is_young and snapshot.baseline.is_older_than(pod)) and is_available(
        snapshot, pod, now
    )


def unready_for(pod: Pod, now: float) -> float:
    return now - (moment(pod.ready_changed or pod.started) or now)


def is_overdue(pod: Pod, now: float) -> bool:
    return not pod.ready and unready_for(pod, now) >= SLOW_START + (pod.warm_up or 0)


def is_first_start(pod: Pod) -> bool:
    """Whether this Ready pod became so by starting, rather than by recovering."""
    took = (moment(pod.ready_changed) or 0) - (moment(pod.started or pod.created) or 0)
    return not pod.restarts and took < SLOW_START + (pod.warm_up or 0)


def is_crash_looping(pod: Pod, now: float) -> bool:
    return pod.crashing and (pod.restarts >= _RESTARTS or unready_for(pod, now) >= CRASH_PATIENCE)


def is_starting(pod: Pod, now: float) -> bool:
    """Whether time alone may make this unready pod Ready."""
    if is_crash_looping(pod, now) or is_overdue(pod, now):
        return False
    return pod.phase == "Pending" or pod.crashing or pod.warm_up is not None


def is_on_dead_node(snapshot: Snapshot, pod: Pod) -> bool:
    """Whether it runs where no kubelet may ever confirm that it has stopped."""
    node = snapshot.nodes.items.get(pod.node)
    if node is None or node.ready or pod.phase != "Running":
        return False
    # With this taint, Kubernetes takes the machine for switched off, and forgets its pods.
    return all(taint.key != "node.kubernetes.io/out-of-service" for taint in node.taints)


def is_idle(snapshot: Snapshot, pod: Pod) -> bool:
    """Whether it runs with nothing amiss, and is not Ready: as a standby does."""
    quiet = pod.live and pod.phase == "Running" and not (pod.ready or pod.trouble)
    return quiet and not is_on_dead_node(snapshot, pod)


def describe(snapshot: Snapshot, pod: Pod) -> str:
    """Say in a sentence why it does not serve."""
    if is_on_dead_node(snapshot, pod):
        return f"{pod.title} is on {pod.node}, which is not Ready and may never stop it."
    if pod.due:
        return f"{pod.title} has not stopped yet."
    state = "Pending" if pod.phase == "Pending" else "not Ready"
    return f"{pod.title} is {state}{pod.trouble and ': '}{pod.trouble.rstrip('.')}."
