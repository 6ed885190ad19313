"""What a pod asks of a node, and of the pods around it."""

import marshal
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from operator import add
from typing import Any, NamedTuple, Self, TypeAlias

from nodepools._kube.client import Object
from nodepools._kube.nodes import NodeTaint, amounts, condition
from nodepools._kube.selectors import (
    Requirement,
    Selector,
    Terms,
    equal_to,
    label_selector,
    node_terms,
)

HOST_PORT = "host port "
"""Starts the name of a host port among requests. Every node has one of each."""
ONE = 1000

Requests: TypeAlias = tuple[tuple[str, int], ...]

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_EVERY_ADDRESS = "0.0.0.0"
_OF_A_CONTAINER = ("name", "resources", "ports", "restartPolicy")
_OF_A_POD = {
    *("affinity", "nodeSelector", "tolerations", "topologySpreadConstraints", "schedulerName"),
    *("resources", "overhead", "resourceClaims", "priority", "preemptionPolicy"),
}


class Toleration(NamedTuple):
    key: str
    operator: str
    value: str
    effect: str

    @classmethod
    def parse(cls, raw: Object) -> Self:
        operator = raw.get("operator") or "Equal"
        return cls(raw.get("key", ""), operator, raw.get("value", ""), raw.get("effect", ""))

    def covers(self, taint: NodeTaint) -> bool:
        if self.key not in ("", taint.key) or self.effect not in ("", taint.effect):
            return False
        if self.operator in ("Gt", "Lt"):
            return Requirement("", self.operator, frozenset([self.value])).accepts(taint.value)
        return self.operator == "Exists" or self.value == taint.value


class PodTerm(NamedTuple):
    """A required pod affinity or anti-affinity."""

    topology_key: str
    selector: Selector
    namespaces: frozenset[str]
    namespace_selector: Selector | None

    @classmethod
    def parse(cls, raw: Object, namespace: str, labels: Mapping[str, str]) -> Self:
        chosen = raw.get("namespaceSelector")
        named = raw.get("namespaces") or ([namespace] if chosen is None else [])
        selector = None if chosen is None else label_selector(chosen)
        return cls(raw["topologyKey"], _pod_selector(raw, labels), frozenset(named), selector)


class Spread(NamedTuple):
    """A topology spread constraint with `DoNotSchedule`."""

    topology_key: str
    selector: Selector
    max_skew: int
    min_domains: int
    honors_affinity: bool
    honors_taints: bool

    @classmethod
    def parse(cls, raw: Object, labels: Mapping[str, str]) -> Self:
        return cls(
            raw["topologyKey"],
            _pod_selector(raw, labels),
            raw["maxSkew"],
            raw.get("minDomains") or 1,
            honors_affinity=raw.get("nodeAffinityPolicy") != "Ignore",
            honors_taints=raw.get("nodeTaintsPolicy") == "Honor",
        )


class Needs(NamedTuple):
    """The replicas of one template have equal needs."""

    requests: Requests
    by_container: tuple[tuple[str, Requests], ...]
    """The requests that a resize can change. Those of the pod as a whole have no name."""
    terms: Terms
    preferences: tuple[tuple[float, Terms], ...]
    """The nodes that it would rather have, each kind with its share of the weights."""
    tolerations: tuple[Toleration, ...]
    affinity: tuple[PodTerm, ...]
    anti_affinity: tuple[PodTerm, ...]
    spreads: tuple[Spread, ...]
    has_other_rules: bool
    """Whether a device claim or a scheduler of its own has a say."""
    priority: int
    preempts: bool

    @classmethod
    def parse(cls, spec: Object, meta: Object | None = None) -> "Needs":
        """Only what the scheduler reads is passed on. That is alike in replicas, and read once."""
        part = {key: spec[key] for key in spec if key in _OF_A_POD}
        for kind in ("containers", "initContainers"):
            containers = spec.get(kind) or ()
            part[kind] = [{k: each[k] for k in _OF_A_CONTAINER if k in each} for each in containers]
        has_rules = "affinity" in spec or "topologySpreadConstraints" in spec
        meta = meta if meta and has_rules else {}
        # Later formats depend on how many references a string has.
        return _needs(marshal.dumps((part, meta.get("namespace", ""), meta.get("labels") or {}), 2))

    def tolerates(self, taint: NodeTaint) -> bool:
        return taint.effect == "PreferNoSchedule" or any(
            each.covers(taint) for each in self.tolerations
        )


def held_by(spec: Object, status: Object) -> Requests | None:
    """Return what the scheduler counts for a pod in mid-resize, or None for any other pod."""
    pending = condition(status, "PodResizePending")
    if not (pending or condition(status, "PodResizeInProgress") or status.get("resize")):
        return None
    refused = "Infeasible" in (pending.get("reason"), status.get("resize"))
    kinds = ("initContainerStatuses", "containerStatuses")
    reports = {each["name"]: each for kind in kinds for each in status.get(kind) or ()}

    def held(container: Object) -> dict[str, int]:
        report = reports.get(container.get("name"), {})
        granted = _merged(max, _asked(report), amounts(report.get("allocatedResources")))
        asked = _asked(container)
        return asked | granted if refused else _merged(max, asked, granted)

    return _total(spec, held)


@lru_cache(maxsize=4096)
def _needs(marshalled: bytes) -> Needs:
    spec, namespace, labels = marshal.loads(marshalled)
    affinity = spec.get("affinity") or {}
    selector = equal_to(spec.get("nodeSelector"))
    required = (affinity.get("nodeAffinity") or {}).get(_REQUIRED)
    preferred = (affinity.get("nodeAffinity") or {}).get(_PREFERRED) or ()
    weights = sum(each["weight"] for each in preferred) or 1

    def pod_terms(kind: str) -> tuple[PodTerm, ...]:
        terms = (affinity.get(kind) or {}).get(_REQUIRED) or ()
        return tuple(PodTerm.parse(each, namespace, labels) for each in terms)

    return Needs(
        requests=_total(spec, _asked),
        by_container=tuple(
            (each.get("name", ""), tuple(_asked(each).items()))
            for each in (spec, *spec["containers"])
        ),
        terms=tuple(selector + term for term in node_terms(required)) if required else (selector,),
        preferences=tuple(
            (each["weight"] / weights, node_terms({"nodeSelectorTerms": [each["preference"]]}))
            for each in preferred
        ),
        tolerations=tuple(map(Toleration.parse, spec.get("tolerations") or ())),
        affinity=pod_terms("podAffinity"),
        anti_affinity=pod_terms("podAntiAffinity"),
        spreads=tuple(
            Spread.parse(each, labels)
            for each in spec.get("topologySpreadConstraints") or ()
            if each["whenUnsatisfiable"] == "DoNotSchedule"
        ),
        has_other_rules=bool(spec.get("resourceClaims"))
        or spec.get("schedulerName", "default-scheduler") != "default-scheduler",
        priority=spec.get("priority", 0),
        preempts=spec.get("preemptionPolicy") != "Never",
    )


def _pod_selector(raw: Object, labels: Mapping[str, str]) -> Selector:
    return label_selector(raw.get("labelSelector")) + tuple(
        Requirement(key, operator, frozenset([labels[key]]))
        for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))
        for key in raw.get(field) or ()
        if key in labels
    )


def _total(spec: Object, asked: Callable[[Object], dict[str, int]]) -> Requests:
    """Add up as the scheduler does: sidecars run throughout, other init containers in turn."""
    total: dict[str, int] = {}
    at_start: dict[str, int] = {}
    for container in spec.get("initContainers") or ():
        running = _merged(add, total, asked(container))
        if container.get("restartPolicy") == "Always":
            total = running
        else:
            running = {key: running[key] for key in running if not key.startswith(HOST_PORT)}
        at_start = _merged(max, at_start, running)
    for container in spec["containers"]:
        total = _merged(add, total, asked(container))
    needed = _merged(max, total, at_start) | asked(spec) | {"pods": ONE}
    needed = _merged(add, needed, amounts(spec.get("overhead")))
    needed |= {key: min(needed[key], ONE) for key in needed if key.startswith(HOST_PORT)}
    return tuple(sorted(each for each in needed.items() if each[1] > 0))


def _merged(how: Callable[[int, int], int], a: dict[str, int], b: dict[str, int]) -> dict[str, int]:
    return a | {name: how(a.get(name, 0), amount) for name, amount in b.items()} if b else a


def _asked(container: Object) -> dict[str, int]:
    resources = container.get("resources") or {}
    # In a template, a container's limit stands for the request that it leaves out.
    limits = resources.get("limits") if "containers" not in container else None
    asked = amounts((limits or {}) | (resources.get("requests") or {}))
    return asked | _host_ports(container.get("ports") or ())


def _host_ports(ports: Iterable[Mapping[str, Any]]) -> dict[str, int]:
    """On one address, a port is taken whole there, and a sliver of it on all addresses."""
    taken: dict[str, int] = {}
    for port in (each for each in ports if each.get("hostPort")):
        name = f"{HOST_PORT}{port['hostPort']}/{port.get('protocol', 'TCP')}"
        if (address := port.get("hostIP") or _EVERY_ADDRESS) == _EVERY_ADDRESS:
            taken[name] = ONE
        else:
            taken[f"{name} of {address}"] = ONE
            taken.setdefault(name, 1)
    return taken
