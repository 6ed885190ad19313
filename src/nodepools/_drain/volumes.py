"""The PersistentVolumes whose data is on machines that go."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from nodepools._drain import data
from nodepools._drain.consent import Consent
from nodepools._drain.snapshot import Snapshot
from nodepools._kube.pods import Pod
from nodepools._kube.selectors import NODE_NAME, matches
from nodepools._kube.storage import Volume
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.values import listed


def holds_local_data(volume: Volume) -> bool:
    if volume.terms is None and (data.is_the_nodes_own(volume.path) or not volume.has_been_used):
        return False
    return volume.local and (volume.has_been_used or not volume.is_offered_empty)


def users_of(snapshot: Snapshot) -> dict[str, list[Pod]]:
    users = defaultdict(list)
    for pod in snapshot.pods.items.values():
        for volume in snapshot.volumes_of(pod):
            users[volume.key].append(pod)
    return users


def homes(snapshot: Snapshot) -> Iterator[tuple[Volume, set[str], list[Pod]]]:
    """Yield each volume with local data, the nodes that may hold that, and its pods."""
    if not (local := list(filter(holds_local_data, snapshot.volumes.items.values()))):
        return
    labels = {name: {**node.labels, NODE_NAME: name} for name, node in snapshot.nodes.items.items()}
    users = users_of(snapshot)
    for volume in local:
        terms, pods = ((),) if volume.terms is None else volume.terms, users.get(volume.key, [])
        names = {name for name in labels if any(matches(term, labels[name]) for term in terms)}
        if volume.path:  # Each node has a folder of its own there.
            names = names & {pod.node for pod in pods} or names
        yield volume, names, pods


def to_losing(
    snapshot: Snapshot,
    consent: Consent,
    going: Collection[str],
    *,
    also_going: Collection[str] = (),
    unlisted: str = "",
) -> Iterator[Finding]:
    """Object to the loss of the nodes `going`. `unlisted` names machines that go and have none."""
    for volume, names, pods in homes(snapshot):
        here, elsewhere = sorted(names.intersection(going)), names.difference(going, also_going)
        in_use = any(pod.node in names for pod in pods)
        has_a_copy = bool(elsewhere) and (not volume.path or (volume.shared and in_use))
        if here and not has_a_copy:
            is_known = in_use or not (elsewhere or volume.terms is None)
            where = f"is on {listed(here)}" if is_known else f"may be on {listed(here)}"
            yield _finding(consent, volume, pods, where)
        elif unlisted and not (names and (in_use or volume.terms is not None)):
            yield _finding(consent, volume, pods, f"may be on {unlisted}")


def _finding(consent: Consent, volume: Volume, pods: Sequence[Pod], where: str) -> Finding:
    what, objects, waiver = f"the volume {volume.key}", [f"persistentvolume/{volume.key}"], ""
    scope: list[str] = []
    if volume.last_claim:
        namespace, claim = volume.last_claim
        scope, waiver = [namespace, claim, *(p.owner.name for p in pods)], f":{namespace}/{claim}"
        if volume.claim:
            what = f"the claim {namespace}/{claim}"
            objects.append(f"persistentvolumeclaim/{namespace}/{claim}")
        else:
            what += f", which the claim {namespace}/{claim} has released,"
    message = f"The data of {what} {where}."
    if consent.waives(FindingCode.LOCAL_DATA, *scope):
        return Finding(FindingCode.LOCAL_DATA, message, tuple(objects))
    fix = f'Copy it elsewhere and delete the volume, or allow "local-data{waiver}".'
    return Finding(FindingCode.LOCAL_DATA, message, tuple(objects), fix, blocking=True)
