"""New nodes: what they are like once they have started, and whether one might take a pod."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property

from nodepools._drain.plan.scheduling.shapes import Shape, is_device
from nodepools._drain.plan.snapshot import Snapshot
from nodepools._drain.request import DrainRequest, NodeGroup
from nodepools._kube import Node, Pod, Purpose
from nodepools._kube.nodes import HOSTNAME_LABEL, KARPENTER_POOL, OS_LABEL, NodeTaint
from nodepools._kube.selectors import NODE_NAME, Requirement, Selector, Terms, matches, matches_any

ZONE_KEY = re.compile(r"[/.]zone$")

_NAME_LABELS = ("app.kubernetes.io/name", "app", "k8s-app")
_AUTOSCALER = re.compile(r"(?P<karpenter>karpenter)|([a-z]+-)?cluster-autoscaler")

SETTLES_WITHIN = 600.0
"""A GPU's driver is built or downloaded on each new node."""

_NEWER_IMAGE_LEEWAY = 1.1
"""It may reserve less of the same machine for itself."""

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
ACCELERATOR = re.compile(r"gpu|nvidia|neuron|tpu|fpga|gaudi")
# A pool's description leaves out the labels that Kubernetes and the cloud add: zone, type, arch.
CLOUD_LABEL = re.compile(
    r"(^|\.)((kubernetes|k8s|gke)\.io|k8s\.aws"
    r"|(aws|amazonaws|google|azure|alibabacloud|aliyun)\.com)/"
)

_MANAGED_ONLY = re.compile(
    r"^eks\.amazonaws\.com/(nodegroup|capacityType|sourceLaunchTemplate)"
    r"|/(gke-nodepool|nodepool-id)$"
)
_STARTUP_TAINT = re.compile(
    r"not-?ready|uninitiali[sz]ed|unregistered|start-?up|^ignore-taint\.|^readiness\.k8s\.io/"
    r"|network-unavailable"
)
_AGENTS_LABEL = re.compile(
    r"^(feature\.node\.kubernetes\.io|nvidia\.com|topology\..*(csi|gke)\..*)/"
)


def autoscaler_in(pod: Pod) -> str:
    """Return which node autoscaler it runs, if any."""
    for name in filter(None, (*map(pod.labels.get, _NAME_LABELS), pod.owner.name)):
        if found := _AUTOSCALER.fullmatch(name):
            return "Karpenter" if found["karpenter"] else "the cluster autoscaler"
    return ""


class Startup:
    """What a new node has yet to gain or to lose, by well-known names and by older nodes."""

    def __init__(self, snapshot: Snapshot, request: DrainRequest, now: float) -> None:
        self._request = request
        self._now = now
        nodes = snapshot.nodes.items.values()
        self._groups = {
            node.name: group
            for group in request.groups
            for node in nodes
            if node.provider_id in group.provider_ids
            or (group.identity and matches(group.identity, node.labels))
        }
        self._lifted: set[str] = set()
        self._gained: set[str] = set()
        self._departing = [node for node in nodes if request.selects(node)]
        for node in nodes:
            if (group := self.group_of(node)) and node.ready:
                self._lifted |= {t.key for t in group.taints} - {t.key for t in node.taints}
                if request.moves_to_clones and request.selects(node):
                    added = node.labels.keys() - group.labels.keys()
                    self._gained.update(key for key in added if not CLOUD_LABEL.search(key))

    def group_of(self, node: Node) -> NodeGroup | None:
        return self._groups.get(node.name)

    def is_new(self, node: Node) -> bool:
        return self._now - node.joined_at < SETTLES_WITHIN and not node.silent

    def is_lifted(self, taint: NodeTaint) -> bool:
        return taint.key in self._lifted or bool(_STARTUP_TAINT.search(taint.key))

    def comes_late(self, label: str) -> bool:
        return label in self._gained or bool(_AGENTS_LABEL.search(label))

    def may_gain(self, node: Node, device: str) -> bool:
        if node.allocatable.get(device) or not self.is_new(node):
            return False
        accelerated = group.accelerated if (group := self.group_of(node)) else None
        is_clone = self._request.moves_to_clones
        if ACCELERATOR.search(device) and accelerated is not None and (accelerated or not is_clone):
            return accelerated
        kind = node.labels.get(INSTANCE_TYPE)
        twins = (each for each in self._departing if each.labels.get(INSTANCE_TYPE) == kind)
        return bool(kind) and any(each.allocatable.get(device) for each in twins)


class Growth:
    def __init__(self, snapshot: Snapshot, request: DrainRequest, startup: Startup) -> None:
        self._snapshot = snapshot
        self._request = request
        self._startup = startup
        self._staying = [
            node
            for node in snapshot.nodes.items.values()
            if not (request.selects(node) or node.standing_cordon)
        ]
        self._samples: dict[str, list[Node]] = defaultdict(list)
        self._frozen: set[str] = set()
        for node in snapshot.nodes.items.values():
            if not (group := startup.group_of(node)) or group.expected:
                continue
            if node.ready:
                self._samples[group.name].append(node)
            is_news = node.cordon and node.cordon.at >= request.groups_seen_at
            if is_news and node.cordoned_for is not Purpose.SCALE:
                self._frozen.add(group.name)

    @property
    def on_demand(self) -> bool:
        """Whether nodes of a shape that we cannot know may appear."""
        return self._any_shape or self._has_karpenter

    @cached_property
    def groups(self) -> list[NodeGroup]:
        """The pools that can grow."""
        return [
            group
            for group in self._request.groups
            if group.expected
            or (group.requirements is None and self._has_room(group) and self._autoscaler_goes_on)
        ]

    def _has_room(self, group: NodeGroup) -> bool:
        return bool(group.headroom) and group.name not in self._frozen

    @cached_property
    def _open_to_karpenter(self) -> list[NodeGroup]:
        return [g for g in self._request.groups if g.requirements is not None and self._has_room(g)]

    def _room_with_karpenter(self, shape: Shape, more: Sequence[Terms]) -> float:
        if not self._has_karpenter:
            return 0
        if not self._request.knows_karpenter:
            return 0 if any(map(_shuns_karpenter, (*shape.every_term, *more))) else math.inf
        return sum(self.fit_in(group, shape, *more) for group in self._open_to_karpenter)

    def _karpenter_might_set(self, requirements: Selector, wanted: Requirement) -> bool:
        key = wanted.key
        if rules := [each for each in requirements if each.key == key]:
            # Where no value is listed, some value is likely to do.
            listed = [each.values for each in (*rules, wanted) if each.operator == "In"]
            values: Collection[str | None] = listed[0] if listed else ()
            if any(each.operator == "DoesNotExist" for each in rules):
                values = [None]
            return not values or any(all(r.accepts(v) for r in (*rules, wanted)) for v in values)
        is_well_known = CLOUD_LABEL.search(key) or key.startswith("karpenter.")
        is_set = (is_well_known and not _MANAGED_ONLY.search(key)) or self._startup.comes_late(key)
        return bool(is_set) or wanted.accepts(None)

    def room_for(self, shape: Shape, *more: Terms, per_node: float = math.inf) -> float:
        """Return the most such pods that new nodes, which must also meet `more`, might take."""
        every = (*shape.every_term, *more)
        if not all(any(map(self._is_open, terms)) for terms in every):
            return 0
        if self._any_shape:
            return math.inf
        fits = ((group, self.fit_in(group, shape, *more)) for group in self.groups)
        room = sum(group.headroom * min(n, per_node) for group, n in fits if n and group.headroom)
        return room + self._room_with_karpenter(shape, more)

    def fit_in(self, group: NodeGroup, shape: Shape, *more: Terms) -> float:
        """Return the most such pods that one new node of this pool might take."""
        if not self._admits(group, shape, (*shape.every_term, *more)):
            return 0
        if group.requirements is not None:  # That node can be as large as its limits allow.
            limited = ((group.room.get(key), amount) for key, amount in shape.needs.requests)
            fits = (room // amount for room, amount in limited if room is not None and amount)
            return min(fits, default=math.inf)
        samples, fit = self._samples[group.name], math.inf
        for key, amount in shape.needs.requests:
            if is_device(key) and all(self._startup.may_gain(node, key) for node in samples):
                if group.accelerated is False and ACCELERATOR.search(key):
                    return 0
            elif samples and (is_device(key) or key in ("cpu", "memory")):
                fit = min(fit, max(node.allocatable.get(key, 0) for node in samples) // amount)
            elif key in ("cpu", "memory") and (models := self._forerunners(group)):
                largest = max(node.allocatable.get(key, 0) for node in models)
                fit = min(fit, largest * _NEWER_IMAGE_LEEWAY // amount)
        return fit

    def _forerunners(self, group: NodeGroup) -> list[Node]:
        """Return the nodes that a pool which is yet to be created will be a copy of."""
        if not (group.expected and group.os and group.machine_type):
            return []
        pools = (each for each in self._request.groups if each.machine_type == group.machine_type)
        nodes = (node for pool in pools for node in self._samples[pool.name])
        return [node for node in nodes if self._request.selects(node)]

    def _admits(self, group: NodeGroup, shape: Shape, every: Sequence[Terms]) -> bool:
        taints = (*group.taints, *self._taints_seen_in(group))
        lasting = (taint for taint in taints if not self._startup.is_lifted(taint))
        return all(map(shape.needs.tolerates, lasting)) and all(
            any(all(self._might_meet(group, each) for each in term) for term in terms)
            for terms in every
        )

    def _taints_seen_in(self, group: NodeGroup) -> set[NodeTaint]:
        """A self-managed group has its taints in a script, so only its nodes tell them."""
        samples = self._samples[group.name] if group.provider_ids else ()
        shared = set.intersection(*(set(node.taints) for node in samples)) if samples else set()
        return {each for each in shared if not each.key.startswith("node.kubernetes.io/")}

    def _might_meet(self, group: NodeGroup, wanted: Requirement) -> bool:
        key, samples = wanted.key, self._samples[group.name]
        if key in group.labels:
            return wanted.accepts(group.labels[key])
        if group.requirements is not None:
            return self._karpenter_might_set(group.requirements, wanted)
        if ZONE_KEY.search(key) and CLOUD_LABEL.search(key):
            names = (_spelled(zone, wanted.values) for zone in group.zones)
            return not group.zones or any(map(wanted.accepts, names))
        if key.endswith(OS_LABEL) and group.os and not samples:
            return wanted.accepts(group.os)
        if any(wanted.accepts(node.labels.get(key)) for node in samples):
            return True
        if self._startup.comes_late(key):
            return all(key not in n.labels and self._startup.is_new(n) for n in samples)
        may_differ = not samples or key == INSTANCE_TYPE
        return may_differ and (bool(CLOUD_LABEL.search(key)) or wanted.accepts(None))

    def _is_open(self, term: Selector) -> bool:
        """Whether a new node could match it and stay."""
        choices = {each.key: each.values for each in term if each.operator == "In"}

        def forces(requirement: Requirement) -> bool:
            values = choices.get(requirement.key)
            return values is not None and all(map(requirement.accepts, values))

        names_a_node = not choices.keys().isdisjoint((NODE_NAME, HOSTNAME_LABEL))
        return not names_a_node and not any(
            selector and all(map(forces, selector)) for selector in self._request.dead_ends
        )

    # The autoscalers themselves

    @cached_property
    def autoscalers(self) -> dict[str, list[Pod]]:
        found = defaultdict(list)
        for pod in self._snapshot.pods.items.values():
            if not pod.finished and (name := autoscaler_in(pod)):
                found[name].append(pod)
        return found

    @cached_property
    def _autoscaler_goes_on(self) -> bool:
        """With no pod of it in sight, the cloud may be running it."""
        pods = self.autoscalers["the cluster autoscaler"]
        return not pods or self._has_a_home(pods)

    @cached_property
    def _any_shape(self) -> bool:
        seen = self._snapshot.has_autoscaler and self._autoscaler_goes_on
        return self._request.provisions_nodes or seen

    @cached_property
    def _has_karpenter(self) -> bool:
        if (is_known := self._request.knows_karpenter) and not self._open_to_karpenter:
            return False
        if not (pods := self.autoscalers["Karpenter"]):
            nodes = self._snapshot.nodes.items.values()
            return is_known or any(KARPENTER_POOL in node.labels for node in nodes)
        needs = pods[0].needs
        shape = Shape(pods[0].owner, needs, needs.requests, (), ((),), uncertain=False)
        return self._has_a_home(pods) or any(self.fit_in(group, shape) for group in self.groups)

    def _has_a_home(self, pods: Sequence[Pod]) -> bool:
        """Whether it runs on a node that stays, or one of those could take it."""
        needs = pods[0].needs

        def takes_it(node: Node) -> bool:
            others = [pod for pod in self._snapshot.pods_on(node.name) if pod.live]
            # It makes way for itself if it has the priority.
            rivals = [dict(p.holds) for p in others if p.needs.priority >= needs.priority]
            lasting = (taint for taint in node.taints if not self._startup.is_lifted(taint))
            return (
                not node.unschedulable
                and matches_any(needs.terms, node.labels)
                and all(map(needs.tolerates, lasting))
                and all(
                    amount + sum(each.get(key, 0) for each in rivals) <= node.allocatable[key]
                    for key, amount in needs.requests
                    if key in node.allocatable
                )
            )

        homes = {pod.node for pod in pods if pod.live}
        return any(node.name in homes or takes_it(node) for node in self._staying)


def _spelled(zone: str, names: Collection[str]) -> str:
    """Azure calls a pool's zone 1, and its nodes' zone eastus-1."""
    return next((name for name in names if name.endswith(f"-{zone}")), zone)


def _shuns_karpenter(terms: Terms) -> bool:
    return all(Requirement(KARPENTER_POOL, "DoesNotExist") in term for term in terms)
