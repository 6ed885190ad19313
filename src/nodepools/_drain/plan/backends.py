"""What the rest of the cluster relies on: its DNS, admission webhooks, autoscaler and balancers."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

from nodepools._drain.plan import annotations
from nodepools._drain.plan.scheduling.growth import autoscaler_in
from nodepools._drain.plan.simulation import Simulation, per_simulation
from nodepools._drain.plan.snapshot import Snapshot
from nodepools._drain.plan.surge import surges
from nodepools._drain.policy import seconds
from nodepools._kube import Pod, Ref
from nodepools._kube.nodes import EXCLUSION_LABEL
from nodepools._kube.selectors import matches
from nodepools._kube.services import Webhook
from nodepools._model.findings import Finding, FindingCode

LOAD_BALANCER_DELAY = 60.0


class Loss(NamedTuple):
    message: str
    needs_consent: bool
    disables_karpenter: bool = False


class _Backend(NamedTuple):
    title: str
    namespace: str | None
    runs: Callable[[Pod], bool]
    hook: Webhook | None = None


@per_simulation
def losses(sim: Simulation) -> dict[Ref, Loss]:
    """Return the workloads that take the last pod of such a service with them."""
    serving: dict[str | None, list[Pod]] = defaultdict(list)
    for pod in sim.snapshot.pods.items.values():
        if pod.live and pod.ready:
            serving[pod.namespace].append(pod)
    autoscalers = chain.from_iterable(sim.growth.autoscalers.values())
    serving[None] = [pod for pod in autoscalers if pod.live and pod.ready]
    found: dict[Ref, Loss] = {}
    for backend in _backends(sim.snapshot):
        sim.snapshot.check()
        pods = list(filter(backend.runs, serving[backend.namespace]))
        own = [pod for pod in pods if pod not in sim.others.evictees.get(pod.owner, ())]
        if own and all(_goes(sim, pod) for pod in own):
            loss = _loss(sim, backend, pods)
            for owner in {pod.owner for pod in own}:
                if loss and (loss.needs_consent or owner not in found):
                    found[owner] = loss
    return found


def dead_webhooks(snapshot: Snapshot) -> Iterator[Finding]:
    """Yield the webhooks that refuse the pods of kube-system, for want of a pod of their own."""
    for hook in snapshot.webhooks:
        if not (hook.fails_closed and _admits(snapshot, hook, "kube-system")):
            continue
        pods = [pod for pod in snapshot.pods.items.values() if snapshot.backs(pod, hook.service)]
        if (
            hook.service in snapshot.services
            and snapshot.pods.version
            and not any(pod.ready and pod.live for pod in pods)
        ):
            yield Finding(
                FindingCode.LAST_BACKEND,
                f"The webhook {hook.name} fails closed and has no Ready pod, so the pods that make "
                "a node Ready cannot be created.",
                ("service/{}/{}".format(*hook.service),),
                "Set its failurePolicy to Ignore until its pods run, or have it skip kube-system.",
                blocking=True,
            )


@per_simulation
def load_balancer_delay(sim: Simulation) -> float | None:
    """Return how long an emptied node is given after leaving load balancers, if it leaves them."""
    if (asked := sim.policy.load_balancer_delay) is not None:
        return seconds(asked)
    snapshot = sim.snapshot
    balanced = [service for service in snapshot.services.values() if service.is_load_balancer]
    targets = (n for n in sim.staying if n.ready and EXCLUSION_LABEL not in n.labels)
    has_targets = any(targets) or sim.growth.on_demand or sim.growth.groups
    if not (has_targets and (balanced or snapshot.has_ingress)):
        return None
    if not sim.request.precedes_removal:  # The pods that stay may be meant to serve on.
        for service in (each for each in balanced if each.local_traffic):
            pods = [p for p in snapshot.pods.items.values() if snapshot.backs(p, service.key)]
            if pods and all(_stays_behind(sim, pod) for pod in pods):
                return None
    return LOAD_BALANCER_DELAY


def _stays_behind(sim: Simulation, pod: Pod) -> bool:
    stays = sim.belongs_to_node(pod) or annotations.is_skipped(pod) or sim.has_returned(pod)
    return stays and pod.node in sim.departing


def _backends(snapshot: Snapshot) -> Iterator[_Backend]:
    yield _Backend("the cluster's DNS", "kube-system", annotations.is_dns)
    for name in ("the cluster autoscaler", "Karpenter"):
        yield _Backend(name, None, partial(_is_autoscaler, name))
    for hook in snapshot.webhooks:
        if hook.fails_closed:
            runs = partial(snapshot.backs, service=hook.service)
            yield _Backend(f"the webhook {hook.name}", hook.service[0], runs, hook)


def _is_autoscaler(name: str, pod: Pod) -> bool:
    return autoscaler_in(pod) == name


def _goes(sim: Simulation, pod: Pod) -> bool:
    if sim.must_leave(pod, sim.now):
        return True
    removes = sim.request.is_last_drain
    if not removes or pod.node not in sim.departing or sim.has_returned(pod):
        return False
    return not sim.growth.room_for(sim.shape_on_any_node(pod))


def _loss(sim: Simulation, backend: _Backend, pods: Sequence[Pod]) -> Loss | None:
    last, hook = f"The last pod of {backend.title} leaves", backend.hook
    pod = pods[0]
    has_gap = len(pods) == 1 == sim.replicas(pod.owner) and not surges(sim, pod)
    if has_gap and hook and sim.comes_back(pod) and _admits_itself(sim, hook, pod):
        return Loss(f"{last}. Without it, its own replacement will not be admitted.", True)
    if all(_is_lost(sim, each) for each in pods):
        if _karpenter_needs(sim, pod) and not any(map(sim.outlasts_machines, pods)):
            message = f"{last}, and has nowhere to run. Karpenter could not end its machines."
            return Loss(message, True, disables_karpenter=True)
        if dependent := _dependent(sim):
            return Loss(f"{last}, and has nowhere to run. {dependent.title} goes on running.", True)
        return Loss(f"{last}, and has nowhere to run.", False)
    if has_gap and backend.namespace:
        return Loss(f"{last}. What depends on it will fail until that is replaced.", False)
    return None


def _karpenter_needs(sim: Simulation, pod: Pod) -> bool:
    """With no pod of it in sight, the cloud runs it."""
    own = sim.growth.autoscalers["Karpenter"] if sim.request.karpenter_has_work() else ()
    return pod in own or (annotations.is_dns(pod) and any(each.uses_cluster_dns for each in own))


def _is_lost(sim: Simulation, pod: Pod) -> bool:
    moving = sum(len(each.evictees.get(pod.owner, ())) for each in (sim, sim.others))
    to_place = min(moving, sim.replicas(pod.owner) or moving)  # A surge's pod needs no node.
    return not sim.is_replaced(pod) or sim.unschedulable(pod.owner) >= to_place > 0


@per_simulation
def _dependent(sim: Simulation) -> Ref | None:
    """Return a workload that will still be running. A cordon does not stop it."""
    nodes = {node.name for node in sim.staying if not node.silent}
    for pod in sim.snapshot.pods.items.values():
        if pod.live and not (annotations.is_system(pod) or sim.belongs_to_node(pod)):
            moves = pod.node in sim.departing and sim.must_leave(pod, sim.now)
            if pod.node in nodes or (moves and sim.comes_back(pod) and not _is_lost(sim, pod)):
                return pod.owner
    return None


def _admits_itself(sim: Simulation, hook: Webhook, pod: Pod) -> bool:
    return _admits(sim.snapshot, hook, pod.namespace) and matches(hook.object_selector, pod.labels)


def _admits(snapshot: Snapshot, hook: Webhook, namespace: str) -> bool:
    return hook.admits_pods and bool(snapshot.selects_namespace(hook.namespace_selector, namespace))
