"""The data that would go with a cluster, which takes consent."""

from collections.abc import Iterator, Sequence
from operator import methodcaller

from nodepools._drain import Consent, annotations, data, is_custom_daemon
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.nodes import machine_key
from nodepools._engine.objects import Item
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.teardown import volumes
from nodepools._engine.teardown.contents import Contents
from nodepools._kube.client import Object
from nodepools._kube.pods import Pod
from nodepools._kube.selectors import NODE_NAME, matches
from nodepools._kube.storage import Volume
from nodepools._model.errors import AccessDeniedError, BlockedError
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import State
from nodepools._model.values import listed
from nodepools._model.wording import Advice, Option, allow
from nodepools.provider import ClusterState, Machine, Stores

_SAVE = {
    FindingCode.LOCAL_DATA: "Copy it elsewhere",
    FindingCode.DISKS_DELETED: "Move it to another resource group",
}


async def losses(
    cluster: ClusterScope,
    consent: Consent,
    contents: Contents,
    snapshots: Sequence[Item],
    *,
    deleting: bool,
) -> list[Finding]:
    state = cluster.state
    residents = [each for each in contents.residents or () if each.pod.live]
    users = {(r.pod.namespace, name): r.pod.owner.name for r in residents for name in r.pod.claims}
    at_stake = [
        each for each in contents.volumes if not (deleting and volumes.has_delete_policy(each))
    ]
    local = await _still_there(cluster, contents, [*filter(volumes.is_local, at_stake)])
    found = [
        _about_volume(
            consent, FindingCode.LOCAL_DATA, each, users, "is on a machine of the cluster"
        )
        for each in local
    ]
    for volume in at_stake:
        if (verdict := volumes.goes_along(state, volume)) is not False:
            where = _where(cluster, verdict)
            found.append(_about_volume(consent, FindingCode.DISKS_DELETED, volume, users, where))
    for resident in residents:
        found += _about_pod(cluster, consent, resident.pod, resident.inline_volumes)
    found += (_about_snapshot(cluster, consent, each) for each in _lost(state, snapshots))
    if contents.residents is None:
        message = "Pods cannot be listed, so any data that they keep on their nodes goes unseen."
        found.append(
            _blocker(consent, FindingCode.LOCAL_DATA, message, (cluster.id,), "Grant list on pods")
        )
    return list(dict.fromkeys(found))


async def unseen_disks(
    cluster: ClusterScope, consent: Consent, why: str, fix: str, *, has_run: bool = True
) -> list[Finding]:
    """Without Kubernetes, only the cloud can tell what it would take along."""
    stores = await cluster.ask(lambda driver: driver.list_stores(cluster.state))
    found = _about_stores(cluster, consent, stores.ids, "")
    if stores.unread and has_run:
        message = f"{_unread(cluster, stores)} Nor can Kubernetes tell: {why}."
        fix = f"{fix}, or grant on that group what {cluster.cloud} refuses"
        found.append(_blocker(consent, FindingCode.DISKS_DELETED, message, (cluster.id,), fix))
    return found


async def stray_disks(
    cluster: ClusterScope, consent: Consent, contents: Contents, snapshots: Sequence[Item]
) -> list[Finding]:
    """A retained disk outlives its PersistentVolume, and then only the cloud knows of it."""
    stores = await cluster.ask(lambda driver: driver.list_stores(cluster.state))
    sources = [each["spec"] for each in contents.volumes]
    sources += (s for r in contents.residents or () if r.pod.live for s in r.inline_volumes)
    named = {name for each in sources for name in volumes.names_in(cluster.state, each)}
    named |= {volumes.snapshot_id(each).casefold() for each in snapshots}
    strays = [each for each in stores.ids if not volumes.is_named(each, named)]
    found = _about_stores(cluster, consent, strays, ", which no volume is seen to use")
    if stores.unread:
        message = f"{_unread(cluster, stores)} Those that no volume names would go unnoticed."
        found.append(
            Finding(FindingCode.MISSING_RIGHT, message, (cluster.id,), "Grant that right there.")
        )
    return found


def _unread(cluster: ClusterScope, stores: Stores) -> str:
    return (
        f"{cluster.cloud} deletes the disks and shares in {_group(cluster.state)} with the "
        f"cluster, and they cannot be listed: {stores.unread}."
    )


def _about_stores(
    cluster: ClusterScope, consent: Consent, ids: Sequence[str], remark: str
) -> list[Finding]:
    if not ids:
        return []
    names = listed("/".join(each.split("/")[-2:]) for each in ids)
    message = f"{cluster.cloud} deletes {_group(cluster.state)} with the cluster, and in it "
    fix = "Move what should stay to another resource group and delete the rest"
    return [_blocker(consent, FindingCode.DISKS_DELETED, f"{message}{names}{remark}.", ids, fix)]


async def machines_of(cluster: ClusterScope) -> list[Machine] | None:
    """Return the machines of all pools, stopped ones too, or None if we may not know."""
    machines: list[Machine] = []
    try:
        for state in await cluster.with_retry(cluster.list_pools):
            if state.state is State.STOPPED:  # It lists none of those that it keeps.
                return None
            pool = PoolScope(cluster, cluster.ref.pool(state.key))
            machines += await pool.ask(methodcaller("list_machines", state))
    except (AccessDeniedError, BlockedError):
        return None
    return machines


async def _still_there(
    cluster: ClusterScope, contents: Contents, local: Sequence[Item]
) -> list[Item]:
    """Leave out the volumes whose machine has gone. A stopped one may have no Node."""
    labels = [{**node.labels, NODE_NAME: node.name} for node in contents.nodes]

    def has_node(volume: Item) -> bool:
        terms = Volume.parse(volume.body).terms
        return any(terms is None or any(matches(t, each) for t in terms) for each in labels)

    if len(on_nodes := [*filter(has_node, local)]) < len(local):
        machines = await machines_of(cluster)
        if machines is None or {*map(machine_key, machines)} - {*map(machine_key, contents.nodes)}:
            return list(local)
    return on_nodes


def _about_volume(
    consent: Consent, code: FindingCode, volume: Item, users: dict[tuple[str, str], str], where: str
) -> Finding:
    namespace, claim = volume["spec.claimRef.namespace"], volume["spec.claimRef.name"]
    what, objects, scope = f"The volume {volume['metadata.name']}", [str(volume)], []
    if namespace and claim:
        what += f" of the claim {namespace}/{claim}"
        objects.append(f"persistentvolumeclaim/{namespace}/{claim}")
        scope = [namespace, users.get((namespace, claim), claim), claim]
    fix = _SAVE[code] + (
        Advice(", pass ", Option("delete_volumes", True))
        if volumes.has_delete_policy(volume)
        else ""
    )
    return _blocker(consent, code, f"{what} {where}.", objects, fix, *scope)


def _about_pod(
    cluster: ClusterScope, consent: Consent, pod: Pod, inline: Sequence[Object]
) -> Iterator[Finding]:
    owner = pod.owner
    objects, scope = (str(owner),), (owner.namespace, owner.name)
    # A generic ephemeral volume is a PersistentVolume, and is judged as one.
    kept = [each for each in data.at_stake(pod) if each.kind != "ephemeral"]
    if kept and pod.node and (annotations.protection(pod) or not _serves_its_node(pod)):
        names = listed(f"{volume.kind} volume {volume.name}" for volume in kept)
        message = f"{owner.title} would lose the data in its {names}."
        yield _blocker(
            consent, FindingCode.LOCAL_DATA, message, objects, _SAVE[FindingCode.LOCAL_DATA], *scope
        )
    for source in inline:
        if (verdict := volumes.source_goes_along(cluster.state, source)) is not False:
            message = f"The volume {source['name']} of {owner.title} {_where(cluster, verdict)}."
            yield _blocker(
                consent,
                FindingCode.DISKS_DELETED,
                message,
                objects,
                _SAVE[FindingCode.DISKS_DELETED],
                *scope,
            )


def _serves_its_node(pod: Pod) -> bool:
    return (
        pod.owner.kind in ("DaemonSet", "Node")
        or annotations.is_mirror(pod)
        or is_custom_daemon(pod)
    )


def _lost(cluster: ClusterState, snapshots: Sequence[Item]) -> list[Item]:
    return [each for each in snapshots if volumes.is_along(cluster, volumes.snapshot_id(each))]


def _about_snapshot(cluster: ClusterScope, consent: Consent, snapshot: Item) -> Finding:
    scope = [snapshot[f"spec.volumeSnapshotRef.{key}"] or "" for key in ("namespace", "name")]
    message = f"The snapshot {'/'.join(scope)} {_where(cluster, True)}."
    return _blocker(
        consent,
        FindingCode.DISKS_DELETED,
        message,
        (str(snapshot),),
        _SAVE[FindingCode.DISKS_DELETED],
        *scope,
    )


def _where(cluster: ClusterScope, verdict: bool | None) -> str:
    verb = "is" if verdict else "names no resource group, and so may be"
    return f"{verb} in {_group(cluster.state)}, which {cluster.cloud} deletes with the cluster"


def _group(cluster: ClusterState) -> str:
    return listed(part.strip("/") for part in cluster.deletes_along)


def _blocker(
    consent: Consent, code: FindingCode, message: str, objects: Sequence[str], fix: str, *scope: str
) -> Finding:
    """`scope` is a namespace, and then the names by which it can be waived there."""
    if consent.waives(code, *scope):
        return Finding(code, message, tuple(objects))
    waiver = f"{code}:{scope[0]}/{scope[1]}" if scope else code
    return Finding(
        code, message, tuple(objects), Advice(fix, ", or ", allow(waiver), "."), blocking=True
    )
