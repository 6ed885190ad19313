"""The controllers that remove things: garbage, namespaces, and claims with their volumes."""

from nodepools.testing._kubernetes.embedded.admission import PROTECTION
from nodepools.testing._kubernetes.embedded.scheduler import claims_of
from nodepools.testing._kubernetes.embedded.store import FOREGROUND, ORPHAN, Store
from nodepools.testing._kubernetes.kinds import KINDS
from nodepools.testing._kubernetes.objects import Json, Object, dig


def collect_garbage(store: Store, obj: Object) -> None:
    if obj.is_terminating:
        _release_owner(store, obj)
        return
    references = obj.owners
    if not references or not all(store.serves(reference["kind"]) for reference in references):
        return
    owners = [owner for reference in references if (owner := store.owner(obj, reference))]
    if all(owner.is_terminating and FOREGROUND in owner.finalizers for owner in owners):
        policy = "Foreground" if owners and store.dependents(obj) else "Background"
        store.delete(obj, {"propagationPolicy": policy})


def _release_owner(store: Store, owner: Object) -> None:
    def others(dependent: Object) -> list[Json]:
        return [each for each in dependent.owners if each["uid"] != owner.uid]

    def blocks(dependent: Object) -> bool:
        ours = (each for each in dependent.owners if each["uid"] == owner.uid)
        return any(reference.get("blockOwnerDeletion") for reference in ours)

    if ORPHAN in owner.finalizers:
        for dependent in store.dependents(owner):
            store.patch(dependent, {"metadata": {"ownerReferences": others(dependent)}})
        store.drop_finalizer(owner, ORPHAN)
    elif FOREGROUND in owner.finalizers and not any(map(blocks, store.dependents(owner))):
        store.drop_finalizer(owner, FOREGROUND)


def reconcile_namespace(store: Store, namespace: Object) -> None:
    def contents() -> list[Object]:
        kinds = (name for name, kind in KINDS.items() if kind.namespaced)
        return [obj for kind in kinds for obj in store.all(kind, namespace.name)]

    if not namespace.is_terminating:
        return
    for obj in contents():
        if not obj.is_terminating:
            store.delete(obj, {"propagationPolicy": "Background"})
    if not contents():
        store.patch(namespace, {"spec": {"finalizers": None}})


def reconcile_claim(store: Store, claim: Object) -> None:
    if claim.is_terminating:
        pods = store.all("Pod", claim.namespace)
        if not any(pod.node and claim.name in claims_of(pod) for pod in pods):
            store.drop_finalizer(claim, PROTECTION[claim["kind"]])
    elif claim["status"]["phase"] == "Pending" and (volume := _volume_for(store, claim)):
        reference = {key: claim["metadata"][key] for key in ("namespace", "name", "uid")}
        bound = {"phase": "Bound"}
        store.patch(volume, {"spec": {"claimRef": reference}, "status": bound})
        store.patch(claim, {"spec": {"volumeName": volume.name}, "status": bound})


def _volume_for(store: Store, claim: Object) -> Object | None:
    def suits(volume: Object) -> bool:
        if reference := dig(volume, "spec.claimRef"):
            keys = ("namespace", "name", "uid")
            return all(reference.get(key) in (None, claim["metadata"][key]) for key in keys)
        if wanted := dig(claim, "spec.volumeName"):
            return bool(wanted == volume.name)
        classes = {dig(each, "spec.storageClassName", "") for each in (volume, claim)}
        return len(classes) == 1

    return next(filter(suits, store.all("PersistentVolume")), None)


def reconcile_volume(store: Store, volume: Object) -> None:
    phase, reference = "Available", dig(volume, "spec.claimRef", {})
    if "uid" in reference:
        claim = store.find("PersistentVolumeClaim", reference["namespace"], reference["name"])
        phase = "Bound" if claim and claim.uid == reference["uid"] else "Released"
    store.set_status(volume, {"phase": phase})
    if volume.is_terminating and phase != "Bound":
        store.drop_finalizer(volume, PROTECTION[volume["kind"]])
