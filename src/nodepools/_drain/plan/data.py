"""Which volumes hold data that would be lost with a node, and which only scratch.

Nobody declares that of a pod's own volumes, so it is read from their names and their paths.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from nodepools._drain.consent import Consent
from nodepools._drain.plan import annotations
from nodepools._drain.plan.snapshot import Snapshot
from nodepools._kube import Pod
from nodepools._kube.pods import LocalVolume
from nodepools._kube.selectors import matches_any
from nodepools._kube.storage import Volume
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.values import listed
from nodepools._model.wording import Advice, allow

_SCRATCH = re.compile(
    r"tmp|temp(orary)?|tmpfs|(tmp|temp)dir|scratch|\w*caches?|home|logs?|run|pids?|sock(et)?s?|shm"
    r"|s?bin|binar(y|ies)|tools|plugins?|scripts?|etc|\w*conf(ig(uration)?)?s?|settings"
    r"|certs?|tls|tokens?|secrets?|cookie|instrumentation"
)
_DATA = re.compile(r"\w*data(dir|base)?|db|storage|store|persist\w*|wal|uploads?|backups?")
_ALWAYS_SCRATCH = re.compile(r"/(tmp|run|var/(run|tmp|lib/kubelet))(/|$)")
_THE_NODES_OWN = re.compile(
    r"/((proc|sys|dev|boot|lib|lib64|run|opt/cni|var/(run|log))(/|$)|$)"
    r"|/var/lib/(kubelet|containerd|docker|cni)(/|$)"
)
_MOSTLY_THE_NODES_OWN = re.compile(r"/(etc|usr)(/|$)")
# Istio injects it into every pod of a mesh, and keeps only certificates there.
_MESH_VOLUME = "istio-data"


def at_stake(pod: Pod) -> list[LocalVolume]:
    """Return the volumes whose contents would be missed, were the pod to leave its node."""
    if not pod.local_volumes or annotations.is_add_on(pod) or annotations.is_disposable(pod):
        return []
    disposable = annotations.disposable_volumes(pod)
    return [
        volume
        for volume in pod.local_volumes
        if volume.name not in (*disposable, _MESH_VOLUME)
        and not is_the_nodes_own(volume.host_path)
        and _holds_data(volume, presumed=_is_presumed_data(pod, volume))
    ]


def is_the_nodes_own(path: str) -> bool:
    return bool(_THE_NODES_OWN.match(path))


def _is_presumed_data(pod: Pod, volume: LocalVolume) -> bool:
    """Each rollout empties a Deployment's emptyDir, but not its hostPath."""
    if _MOSTLY_THE_NODES_OWN.match(volume.host_path):
        return False
    outlasts_rollouts = pod.has_identity or (volume.kind == "hostPath" and not pod.finite)
    # An owner who lists some volumes as disposable means only those.
    return outlasts_rollouts or bool(annotations.disposable_volumes(pod))


def _holds_data(volume: LocalVolume, *, presumed: bool) -> bool:
    words, name = _words(volume.name), _says_data(volume.name)
    paths = [*volume.mount_paths, *filter(None, [volume.host_path])]
    # Data is kept below a home too.
    said = [_path_says_data(path.removeprefix("/home") if name else path) for path in paths]
    if name is False:
        if True not in said or any(map(_DATA.fullmatch, words)):
            return False
        # Kafka, among others, calls its data logs.
        return not presumed or set(filter(_SCRATCH.fullmatch, words)) <= {"log", "logs"}
    unsaid = (path for path, verdict in zip(paths, said, strict=True) if verdict is None)
    if True in said or any(path.startswith("/var/lib/") for path in unsaid):
        return True
    return False not in said if presumed else bool(name)


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", name.lower())


def _says_data(name: str) -> bool | None:
    """Return False if it says scratch, also beside data, and None if it says neither."""
    if any(map(_SCRATCH.fullmatch, words := _words(name))):
        return False
    return any(map(_DATA.fullmatch, words)) or None


def _path_says_data(path: str) -> bool | None:
    """The last folder that says anything decides, as in /home/postgres/pgdata."""
    if _ALWAYS_SCRATCH.match(path):
        return False
    verdicts = map(_says_data, reversed(path.split("/")))
    return next((each for each in verdicts if each is not None), None)


# PersistentVolumes


def _holds_local_data(volume: Volume) -> bool:
    if volume.terms is None and (is_the_nodes_own(volume.path) or not volume.has_been_used):
        return False
    return volume.local and (volume.has_been_used or not volume.is_offered_empty)


def _users_of(snapshot: Snapshot) -> dict[str, list[Pod]]:
    users = defaultdict(list)
    for pod in snapshot.pods.items.values():
        for volume in snapshot.volumes_of(pod):
            users[volume.key].append(pod)
    return users


def volume_homes(snapshot: Snapshot) -> Iterator[tuple[Volume, set[str], list[Pod]]]:
    """Yield each volume with local data, the nodes that may hold that, and its pods."""
    if not (local := list(filter(_holds_local_data, snapshot.volumes.items.values()))):
        return
    labels = {name: node.selectable for name, node in snapshot.nodes.items.items()}
    users = _users_of(snapshot)
    for volume in local:
        snapshot.check()
        terms, pods = ((),) if volume.terms is None else volume.terms, users.get(volume.key, [])
        names = {name for name in labels if matches_any(terms, labels[name])}
        if volume.path:  # Each node has a folder of its own there.
            names = names & {pod.node for pod in pods} or names
        yield volume, names, pods


def volume_blockers(
    snapshot: Snapshot,
    consent: Consent,
    going: Collection[str],
    *,
    also_going: Collection[str] = (),
    unlisted: str = "",
) -> Iterator[Finding]:
    """Object to the loss of the nodes `going`. `unlisted` names machines that go and have none."""
    for volume, names, pods in volume_homes(snapshot):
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
    what, objects = f"the volume {volume.key}", [f"persistentvolume/{volume.key}"]
    scope: list[str] = []
    if volume.last_claim:
        namespace, claim = volume.last_claim
        scope = [namespace, claim, *(pod.owner.name for pod in pods)]
        if volume.claim:
            what = f"the claim {namespace}/{claim}"
            objects.append(f"persistentvolumeclaim/{namespace}/{claim}")
        else:
            what += f", which the claim {namespace}/{claim} has released,"
    message = f"The data of {what} {where}."
    if consent.waives(FindingCode.LOCAL_DATA, *scope):
        return Finding(FindingCode.LOCAL_DATA, message, tuple(objects))
    waiver = FindingCode.LOCAL_DATA + (f":{scope[0]}/{scope[1]}" if scope else "")
    fix = Advice("Copy it elsewhere and delete the volume, or pass ", allow(waiver), ".")
    return Finding(FindingCode.LOCAL_DATA, message, tuple(objects), fix, blocking=True)
