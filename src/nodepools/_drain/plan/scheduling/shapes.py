"""What a pod's replacement will ask for, which need not be what the pod has."""

from collections import Counter
from typing import NamedTuple

from nodepools._drain.plan.snapshot import Snapshot
from nodepools._kube import Pod, Ref
from nodepools._kube.needs import ONE, Needs, Requests
from nodepools._kube.nodes import OS_LABEL
from nodepools._kube.selectors import NODE_NAME, Requirement, Terms

VOLUME_SLOTS = "volume slots of "
"""Starts the name of a CSI driver among requests."""

_SYSTEMS = frozenset({"linux", "windows"})


class Shape(NamedTuple):
    """Pods of one workload that are alike to the scheduler."""

    owner: Ref
    needs: Needs
    """With the least that they will request."""
    at_most: Requests
    confinements: tuple[Terms, ...]
    """What else their node must match, for the sake of volumes or a template's `nodeName`."""
    system: Terms
    """The OS of their image, which the scheduler knows nothing of."""
    uncertain: bool
    """Whether something has a say that cannot be simulated."""

    @property
    def every_term(self) -> tuple[Terms, ...]:
        return self.needs.terms, *self.confinements, self.system


def shape_of(snapshot: Snapshot, pod: Pod, os: str) -> Shape:
    """`os` is the one that its workload runs on."""
    needs, least, most = _by_template(snapshot, pod)
    # An extender or DRA hands out resources that no node lists.
    home = snapshot.nodes.items.get(pod.node)
    nodes = [home] if home else snapshot.nodes.items.values()
    unlisted = {k for k in most if is_device(k) and not any(k in n.allocatable for n in nodes)}
    confinements: list[Terms] = []
    for volume in snapshot.volumes_of(pod):
        confinements += filter(None, [volume.terms])
        if volume.driver and snapshot.csi_nodes.items:
            most[VOLUME_SLOTS + volume.driver] += ONE
            least[VOLUME_SLOTS + volume.driver] += 0 if volume.shared else ONE
    if (workload := snapshot.workload(pod.owner)) and workload.node_name:
        confinements.append(((Requirement(NODE_NAME, "In", frozenset([workload.node_name])),),))
    foreign = _SYSTEMS - {os} if os and not selects_os(needs) else frozenset()

    def requests(amounts: Counter[str]) -> Requests:
        return tuple(sorted(each for each in (+amounts).items() if each[0] not in unlisted))

    return Shape(
        pod.owner,
        needs._replace(requests=requests(least), by_container=()),
        requests(most),
        tuple(confinements),
        system=((Requirement(OS_LABEL, "NotIn", foreign),),),
        uncertain=needs.has_other_rules or bool(unlisted),
    )


def selects_os(needs: Needs) -> bool:
    return any(each.key.endswith(OS_LABEL) for term in needs.terms for each in term)


def is_device(resource: str) -> bool:
    return "." in resource.partition("/")[0] and " " not in resource


def _by_template(snapshot: Snapshot, pod: Pod) -> tuple[Needs, Counter[str], Counter[str]]:
    """Return its replacement's needs, and the least and the most that it will request."""
    needs, workload = pod.needs, snapshot.workload(pod.owner)
    least, most = Counter(dict(needs.requests)), Counter(dict(needs.requests))
    if not (workload and (template := workload.template) and pod.node):
        return needs, least, most
    if workload.updates_on_delete:
        tolerations = tuple(dict.fromkeys(template.tolerations + needs.tolerations))
        needs = template._replace(priority=needs.priority, tolerations=tolerations)
    # Otherwise a difference may be an admission webhook's doing, and be made again.
    exact = pod.resized or workload.updates_on_delete
    own = {name: dict(requests) for name, requests in pod.needs.by_container}
    for name, requests in template.by_container:
        for key, amount in requests:
            change = amount - own.get(name, {}).get(key, 0)
            least[key] += change if exact else min(change, 0)
            most[key] += change if exact else max(change, 0)
    return needs, least, most
