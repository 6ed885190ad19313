"""Nodes, and the record that makes a cordon ours."""

import json
from collections.abc import Mapping
from enum import StrEnum
from types import MappingProxyType, UnionType
from typing import Any, NamedTuple, Self

from nodepools._kube.client import Object
from nodepools._kube.quantities import moment, thousandths
from nodepools._kube.selectors import NODE_NAME
from nodepools._model.findings import Finding, FindingCode

CORDON_ANNOTATION = "nodepools/cordon"
EXCLUSION_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers"
KARPENTER_POOL = "karpenter.sh/nodepool"
HOSTNAME_LABEL = "kubernetes.io/hostname"
OS_LABEL = "kubernetes.io/os"

CORDON_FORMAT = 2

_OPTIONAL = ("turn", "shared_until")
_SPARING_ANNOTATIONS = (
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
)


class Purpose(StrEnum):
    """Why nodes are being emptied."""

    DRAIN = "drain"
    SCALE = "scale"
    PARK = "park"
    DELETE = "delete"
    REPLACE = "replace"

    @property
    def removes_machines(self) -> bool:
        """Whether they go once they are empty. A `replace` drains them once more for that."""
        return self in (Purpose.SCALE, Purpose.PARK, Purpose.DELETE)


class NodeTaint(NamedTuple):
    key: str
    value: str
    effect: str


CORDON_TAINT = NodeTaint("node.kubernetes.io/unschedulable", "", "NoSchedule")


class Turn(NamedTuple):
    """A call's lease on being the only one that evicts, for a moment."""

    holder: str
    until: float


class Cordon(NamedTuple):
    """What we did to a node, and when. Times are seconds since the epoch."""

    purpose: Purpose
    at: float
    was_unschedulable: bool
    evict_once: tuple[str, ...] = ()
    """The UIDs of the pods here at that time whose successors would ignore the cordon."""
    ready_before: Mapping[str, int] = MappingProxyType({})
    """For each workload that had a pod here, how many it had Ready in the whole cluster."""
    emptied_at: float | None = None
    labelled: bool = False
    """Whether we added the load balancer label."""
    api_versions: Mapping[str, str] = MappingProxyType({})
    """For each custom kind among those workloads."""
    missing_since: Mapping[str, float] = MappingProxyType({})
    """When a call that does not wait first saw that a workload's pod had not been created."""
    unplaced: tuple[str, ...] = ()
    """The workloads of which the plan said that they may have nowhere to go."""
    v: int = CORDON_FORMAT
    turn: Turn | None = None
    shared_until: float = 0
    """Until when every call is to take turns for the workloads here."""

    def encode(self) -> str:
        stored = {k: value for k, value in self._asdict().items() if value or k not in _OPTIONAL}
        return json.dumps(stored, separators=(",", ":"), default=dict)

    @classmethod
    def decode(cls, text: str) -> Self | None:
        """Return None for a record that is damaged, or in a format that is new to us."""
        try:
            stored = json.loads(text)
            if not isinstance(stored, dict):
                return None
            stored.setdefault("shared_until", 0)
            if stored.get("v") == 1:
                stored |= {"api_versions": {}, "missing_since": {}, "unplaced": []}
            match stored:
                case {
                    "v": 1 | 2 as v,
                    "purpose": str(purpose),
                    "at": int() | float() as at,
                    "was_unschedulable": bool(was_unschedulable),
                    "evict_once": list(uids),
                    "ready_before": ready,
                    "emptied_at": int() | float() | None as emptied_at,
                    "labelled": bool(labelled),
                    "api_versions": apis,
                    "missing_since": missing,
                    "unplaced": list(unplaced),
                    "shared_until": int() | float() as shared_until,
                }:
                    names = all(isinstance(key, str) for key in unplaced)
                    maps = ((int, ready), (str, apis), (int | float, missing))
                    if names and all(maps_to(*each) for each in maps):
                        before = (Purpose(purpose), at, was_unschedulable, tuple(uids), ready)
                        later = (emptied_at, labelled, apis, missing, tuple(unplaced))
                        return cls(*before, *later, v, _turn(stored.get("turn")), shared_until)
        except ValueError:
            pass
        return None


def _turn(stored: object) -> Turn | None:
    match stored:
        case None:
            return None
        case [str(holder), int() | float() as until]:
            return Turn(holder, until)
    raise ValueError(stored)


class Node(NamedTuple):
    name: str
    uid: str
    version: int
    provider_id: str
    boot_id: str
    labels: Mapping[str, str]
    taints: tuple[NodeTaint, ...]
    allocatable: Mapping[str, int]
    ready: bool
    silent: bool
    """Whether its kubelet has stopped reporting, so that no pod on it will ever finish."""
    joined_at: float
    """When it was created, or last became Ready or ceased to be."""
    unschedulable: bool
    spared: bool
    """Whether it is marked for autoscalers not to remove."""
    cordon: Cordon | None
    unreadable: bool
    """Whether it bears our annotation in a form that we cannot read."""
    created_at: float = 0
    kubelet_version: str = ""

    @classmethod
    def parse(cls, raw: Object) -> Self:
        meta, spec, status = raw["metadata"], raw.get("spec") or {}, raw.get("status") or {}
        annotations = meta.get("annotations") or {}
        record = annotations.get(CORDON_ANNOTATION)
        cordon = None if record is None else Cordon.decode(record)
        health = condition(status, "Ready")
        readiness = health.get("status")
        return cls(
            name=meta["name"],
            uid=meta["uid"],
            version=int(meta["resourceVersion"]),
            provider_id=spec.get("providerID", ""),
            boot_id=(status.get("nodeInfo") or {}).get("bootID", ""),
            labels=meta.get("labels") or {},
            taints=tuple(
                NodeTaint(each["key"], each.get("value", ""), each["effect"])
                for each in spec.get("taints") or ()
            ),
            allocatable=amounts(status.get("allocatable")),
            ready=readiness == "True",
            silent=readiness == "Unknown",
            joined_at=moment(health.get("lastTransitionTime") or meta.get("creationTimestamp"))
            or 0,
            unschedulable=bool(spec.get("unschedulable")),
            spared=any(
                annotations.get(key, "").strip().lower() == "true" for key in _SPARING_ANNOTATIONS
            ),
            cordon=cordon,
            unreadable=record is not None and cordon is None,
            created_at=moment(meta.get("creationTimestamp")) or 0,
            kubelet_version=(status.get("nodeInfo") or {}).get("kubeletVersion", ""),
        )

    @property
    def key(self) -> str:
        return self.name

    @property
    def ref(self) -> str:
        return f"node/{self.name}"

    @property
    def path(self) -> str:
        return f"/api/v1/nodes/{self.name}"

    @property
    def zone(self) -> str:
        return self.labels.get("topology.kubernetes.io/zone", "")

    @property
    def os(self) -> str:
        return self.labels.get(OS_LABEL, "")

    @property
    def selectable(self) -> dict[str, str]:
        """What a node selector can go by."""
        return {**self.labels, NODE_NAME: self.name}

    @property
    def standing_cordon(self) -> Cordon | None:
        """Our own cordon, unless someone has put the node back in service since."""
        return self.cordon if self.unschedulable else None

    @property
    def cordoned_for(self) -> Purpose | None:
        """The purpose of our own cordon."""
        return self.cordon.purpose if self.cordon else None


def condition(status: Mapping[str, Any], kind: str) -> Mapping[str, str]:
    """Return one of an object's conditions, or nothing."""
    for each in status.get("conditions") or ():
        if each["type"] == kind:
            return each  # type: ignore[no-any-return]
    return {}


def maps_to(kind: type | UnionType, stored: object) -> bool:
    return isinstance(stored, dict) and all(isinstance(each, kind) for each in stored.values())


def amounts(resources: Mapping[str, object] | None) -> dict[str, int]:
    return {name: thousandths(str(amount)) for name, amount in (resources or {}).items()}


def cordon_patch(cordon: Cordon) -> Object:
    """Return the change and the record of it, to be made in one patch."""
    metadata: Object = {"annotations": {CORDON_ANNOTATION: cordon.encode()}}
    if cordon.labelled:
        metadata["labels"] = {EXCLUSION_LABEL: "true"}
    return {"metadata": metadata, "spec": {"unschedulable": True}}


def uncordon_patch(cordon: Cordon) -> Object:
    metadata: Object = {"annotations": {CORDON_ANNOTATION: None}}
    if cordon.labelled:
        metadata["labels"] = {EXCLUSION_LABEL: None}
    return {"metadata": metadata} | (
        {} if cordon.was_unschedulable else {"spec": {"unschedulable": None}}
    )


def unreadable_record(node: Node) -> Finding:
    return Finding(
        FindingCode.UNREADABLE_RECORD,
        f"The annotation {CORDON_ANNOTATION} on {node.name} is damaged, or from a newer nodepools.",
        (node.ref,),
        f"Upgrade nodepools, or run: kubectl annotate node {node.name} {CORDON_ANNOTATION}-",
        blocking=True,
    )
