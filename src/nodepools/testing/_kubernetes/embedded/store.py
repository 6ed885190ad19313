"""Objects, their versions, and the rules of their birth and death."""

import random
import uuid
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass

from nodepools.testing._kubernetes.embedded import karpenter, refusals
from nodepools.testing._kubernetes.embedded.admission import admitted, newborn
from nodepools.testing._kubernetes.kinds import KINDS
from nodepools.testing._kubernetes.objects import Json, Key, Object, dig, merged, timestamp

FOREGROUND, ORPHAN = "foregroundDeletion", "orphan"
_HISTORY = 10_000
_SERVER_FIELDS = (
    "uid",
    "creationTimestamp",
    "generation",
    "resourceVersion",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
)
_WITHOUT_GENERATION = ("Node", "Namespace", "Service", "PersistentVolume", "PersistentVolumeClaim")


@dataclass(frozen=True)
class Change:
    before: Object | None
    after: Object
    """For an object that is gone, its last state."""
    gone: bool


class Store:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.now = clock
        self.version = 0
        self.history: deque[Change] = deque(maxlen=_HISTORY)
        self.listeners: list[Callable[[Change], None]] = []
        self.installed: set[str] = set()
        """The custom kinds whose CRDs are installed."""
        self._objects: dict[str, dict[Key, Object]] = defaultdict(dict)
        self._by_owner: dict[str, dict[Key, Object]] = defaultdict(dict)
        self._by_node: dict[str, dict[Key, Object]] = defaultdict(dict)
        self._random = random.Random(0)

    def serves(self, kind: str) -> bool:
        return kind in KINDS and (kind in self.installed or not KINDS[kind].custom)

    def find(self, kind: str, namespace: str, name: str) -> Object | None:
        return self._objects[kind].get((kind, namespace, name))

    def get(self, kind: str, namespace: str, name: str) -> Object:
        if not (obj := self.find(kind, namespace, name)):
            raise refusals.not_found(KINDS[kind], name)
        return obj

    def all(self, kind: str, namespace: str = "") -> list[Object]:
        return [obj for key, obj in self._objects[kind].items() if namespace in ("", key[1])]

    def dependents(self, owner: Object, kind: str = "") -> list[Object]:
        owned = self._by_owner.get(owner.uid, {})
        return [obj for key, obj in owned.items() if kind in ("", key[0])]

    def owner(self, obj: Object, reference: Json) -> Object | None:
        kind = KINDS.get(reference["kind"])
        namespace = obj.namespace if kind and kind.namespaced else ""
        found = self.find(reference["kind"], namespace, reference["name"])
        return found if found and found.uid == reference["uid"] else None

    def pods_on(self, node: str) -> list[Object]:
        """The node "" has the pods that await the scheduler."""
        return list(self._by_node.get(node, {}).values())

    def clear(self) -> None:
        """Forget everything, so that no watch can go on from an earlier version."""
        for contents in (self._objects, self._by_owner, self._by_node, self.history):
            contents.clear()
        self.installed.clear()
        self.version += 1

    def create(self, obj: Object, *, dry_run: bool = False) -> Object:
        kind = KINDS[obj["kind"]]
        metadata: Json = dict.fromkeys(_SERVER_FIELDS) | {
            "name": obj.name or self._generated_name(obj),
            "uid": str(uuid.UUID(int=self._random.getrandbits(128), version=4)),
            "creationTimestamp": timestamp(self.now()),
            "generation": None if kind.name in _WITHOUT_GENERATION else 1,
        }
        obj = admitted(newborn(merged(obj, {"metadata": metadata})))
        if kind.namespaced:
            self.require_open_namespace(*obj.key)
        if self.find(*obj.key):
            raise refusals.already_exists(kind, obj.name)
        return obj if dry_run else self._commit(None, obj)

    def require_open_namespace(self, kind: str, namespace: str, name: str) -> None:
        if self.get("Namespace", "", namespace).is_terminating:
            cause = {
                "reason": "NamespaceTerminating",
                "message": f"namespace {namespace} is being terminated",
                "field": "metadata.namespace",
            }
            why = f"unable to create new content in namespace {namespace}"
            raise refusals.forbidden(
                KINDS[kind], name, f"{why} because it is being terminated", [cause]
            )

    def update(self, obj: Object, *, dry_run: bool = False) -> Object:
        before = self.get(*obj.key)
        kind, name, current = KINDS[obj["kind"]], obj.name, before["metadata"]
        if obj["metadata"].get("resourceVersion") not in (None, "", current["resourceVersion"]):
            why = "please apply your changes to the latest version and try again"
            raise refusals.conflict(kind, name, f"the object has been modified; {why}")
        if obj["metadata"].get("uid") not in (None, current["uid"]):
            raise refusals.invalid(kind, name, "metadata.uid: Invalid value: field is immutable")
        obj = admitted(merged(obj, {"metadata": {key: current.get(key) for key in _SERVER_FIELDS}}))
        karpenter.check_change(before, obj)
        if "generation" in current and obj.get("spec") != before.get("spec"):
            obj["metadata"]["generation"] += 1
        return obj if dry_run else self._commit(before, obj)

    def patch(self, obj: Object, patch: Json) -> Object:
        return self.update(merged(self.get(*obj.key), patch))

    def set_status(self, obj: Object, status: Json) -> None:
        before = self.get(*obj.key)
        self._commit(before, before | {"status": merged({}, status)})

    def set_condition(self, obj: Object, name: str, status: bool, **why: str) -> None:
        current = self.get(*obj.key)
        conditions = current.conditions_with(self.now(), name, str(status), **why)
        self.set_status(obj, current["status"] | {"conditions": conditions})

    def drop_finalizer(self, obj: Object, finalizer: str) -> None:
        kept = [each for each in self.get(*obj.key).finalizers if each != finalizer]
        self.patch(obj, {"metadata": {"finalizers": kept}})

    def delete(self, obj: Object, options: Json | None = None) -> Object:
        """Remove an object, or mark it if a finalizer or its grace period holds it."""
        before, options = self.get(*obj.key), options or {}
        check_preconditions(before, options)
        grace = _grace(before, options.get("gracePeriodSeconds"))
        metadata: Json = {"finalizers": _finalizers(before, options) or None}
        if grace < dig(before, "metadata.deletionGracePeriodSeconds", grace + 1):
            metadata["deletionGracePeriodSeconds"] = grace
            metadata["deletionTimestamp"] = timestamp(self.now() + grace)
        if not before.is_terminating and "generation" in before["metadata"]:
            metadata["generation"] = before["metadata"]["generation"] + 1
        after: Object = merged(before, {"metadata": metadata})
        if after["kind"] == "Namespace":
            after["status"] = {"phase": "Terminating"}
        return after if options.get("dryRun") else self._commit(before, after)

    def _generated_name(self, obj: Object) -> str:
        while prefix := str(dig(obj, "metadata.generateName", ""))[:58]:
            name = prefix + "".join(self._random.choices("bcdfghjklmnpqrstvwxz2456789", k=5))
            if not self.find(obj["kind"], obj.namespace, name):
                return name
        return ""

    def _commit(self, before: Object | None, after: Object) -> Object:
        if after == before:
            return after
        self.version += 1
        after = after | {"metadata": after["metadata"] | {"resourceVersion": str(self.version)}}
        change = Change(before, after, gone=_is_released(after))
        key = after.key
        for index in self._indexes(before) if before else ():
            del index[key]
        for index in () if change.gone else self._indexes(after):
            index[key] = after
        self.history.append(change)
        for listener in self.listeners:
            listener(change)
        return after

    def _indexes(self, obj: Object) -> list[dict[Key, Object]]:
        owners = dict.fromkeys(reference["uid"] for reference in obj.owners)
        indexes = [self._objects[obj["kind"]], *(self._by_owner[uid] for uid in owners)]
        return [*indexes, self._by_node[obj.node]] if obj["kind"] == "Pod" else indexes


def check_preconditions(obj: Object, options: Json) -> None:
    for field, label in (("uid", "UID"), ("resourceVersion", "ResourceVersion")):
        wanted, actual = dig(options, f"preconditions.{field}"), obj["metadata"][field]
        if wanted not in (None, actual):
            why = (
                f"the {label} in the precondition ({wanted}) does not match the {label} in record "
                f"({actual}). The object might have been deleted and then recreated"
            )
            raise refusals.conflict(KINDS[obj["kind"]], obj.name, why)


def _grace(obj: Object, asked: int | None) -> int:
    if obj["kind"] != "Pod" or not obj.node or obj.is_finished:
        return 0
    if asked is None:
        own = obj["spec"]["terminationGracePeriodSeconds"]
        return int(dig(obj, "metadata.deletionGracePeriodSeconds", own))
    return 1 if asked < 0 else asked


def _finalizers(obj: Object, options: Json) -> list[str]:
    usual = "Orphan" if obj["kind"] == "Job" and not obj.is_terminating else None
    if not (policy := options.get("propagationPolicy") or usual):
        return obj.finalizers
    others = [each for each in obj.finalizers if each not in (FOREGROUND, ORPHAN)]
    return others + {"Foreground": [FOREGROUND], "Orphan": [ORPHAN]}.get(policy, [])


def _is_released(obj: Object) -> bool:
    held = obj.finalizers or (obj["kind"] == "Namespace" and dig(obj, "spec.finalizers"))
    return obj["metadata"].get("deletionGracePeriodSeconds") == 0 and not held
