"""The kinds of pool, and the truth about each in the terms of an emulator's `Pool`."""

import copy

from nodepools.provider.marks import EMPTY
from nodepools.testing._karpenter.manifests import FINALIZER, POOL
from nodepools.testing._kubernetes.objects import dig
from tests.inside import CLOUDS, inside
from tests.support.karpenter import Karpenter

MANAGED, ASG, DYNAMIC, STATIC = "managed", "asg", "dynamic", "static"
KARPENTER = (DYNAMIC, STATIC)
CLOUDS_OF = {MANAGED: CLOUDS, ASG: ("eks",), DYNAMIC: ("aks", "eks"), STATIC: ("aks", "eks")}

_BUDGETS = (None, [{"nodes": "50%"}], [{"nodes": "0"}], [{"nodes": "0", "reasons": ["Drifted"]}])
_LIMITS = {
    DYNAMIC: (None, {"cpu": 100}, {"cpu": "64", "memory": "1000Gi"}, {"memory": "1000Gi"}),
    STATIC: (None, {"nodes": 6}, {"nodes": "10"}),
}
_PROCESSES = ("AZRebalance", "ScheduledActions", "AlarmNotification", "HealthCheck")


def draw_options(dice, kind, scenario):
    """Return options of `add_pool`. A managed pool draws nothing."""
    if kind == ASG:
        processes = _PROCESSES + ("Launch",) * scenario.launches_nothing
        return {
            "tags": dice.choice([{}, {"k8s.io/cluster-autoscaler/enabled": "true"}]),
            "protected": dice.random() < 0.3,
            "suspended": dice.sample(processes, dice.choice([0, 0, 1, 2])),
        }
    if kind in KARPENTER:
        return {
            "limits": dice.choice(_LIMITS[kind]),
            "budgets": dice.choice(_BUDGETS),
            "consolidate_after": "0s" if scenario.consolidates else "Never",
        }
    return {}


def add_pool(box, kind, name, *, autoscaling=None, **options):
    """Add a pool, and return the truth about it."""
    if kind in KARPENTER:
        static, annotations = kind == STATIC, options["tags"]
        box.add_pool(name, kind="karpenter", static=static, annotations=annotations, **options)
        return NodePool(box, name, kind)
    box.add_pool(name, kind=kind, autoscaling=autoscaling, **options)
    return inside(box).emulator.pools[name if kind == MANAGED else f"{kind}:{name}"]


def kind_of(pool):
    if isinstance(pool, NodePool):
        return pool.kind
    return ASG if pool.name.startswith(f"{ASG}:") else MANAGED


def settings(pool):
    """Return all that a call may borrow and must give back, apart from the size."""
    tags = {key: value for key, value in pool.tags.items() if pool.size or key != EMPTY}
    if isinstance(pool, NodePool):
        spec = pool.spec | {"replicas": None, "limits": pool.spec.get("limits") or None}
        return {"spec": spec, "annotations": tags, "labels": dict(pool.object.labels)}
    if kind_of(pool) == ASG:
        bounds = pool.autoscaling or ("its size" if pool.bounds[0] == pool.size else pool.bounds)
        return {"bounds": bounds, "suspended": set(pool.suspended), "tags": tags}
    return {}


def settings_due(pool, before):
    """Rebalancing ends machines undrained, so it must stay off while a group's zones are uneven."""
    if kind_of(pool) != ASG or "AZRebalance" in before["suspended"]:
        return before
    counts = [pool.count_in(zone) for zone in pool.zones]
    if max(counts) - min(counts) <= 1:
        return before
    tags = before["tags"] | {"nodepools-suspended": "v1.AZRebalance"}
    return before | {"suspended": before["suspended"] | {"AZRebalance"}, "tags": tags}


class NodePool:
    """One incarnation of a Karpenter pool. Once it has gone, it shows what it last was."""

    autoscaling = None
    taints = ()

    def __init__(self, box, name, kind):
        self.name, self.kind, self.short_name = f"karpenter:{name}", kind, name
        self.switches = Karpenter(box)
        self._kubernetes = inside(box).kubernetes
        self._controller = inside(box).karpenter.install()
        self._last = self._namesake()

    @property
    def exists(self):
        live = self._namesake()
        return bool(live) and live.uid == self._last.uid

    @property
    def object(self):
        if self.exists:
            self._last = self._namesake()
        return self._last

    @property
    def spec(self):
        return copy.deepcopy(self.object["spec"])

    @property
    def size(self):
        """A dynamic pool aims for none."""
        return dig(self.object, "spec.replicas", 0)

    @property
    def tags(self):
        return self.object.annotations

    @property
    def labels(self):
        return dig(self.object, "spec.template.metadata.labels", {})

    @property
    def may_launch(self):
        return "0" not in map(str, dig(self.object, "spec.limits", {}).values())

    @property
    def claims(self):
        claims = (each for each in self._peek("NodeClaim") if each.labels[POOL] == self.short_name)
        return [each for each in claims if self._owns(each)]

    @property
    def machines(self):
        return list(self._machines().values())

    @property
    def active(self):
        return [each for each in self.machines if each.state in ("starting", "running")]

    def unguarded(self):
        """Return the claims and the Nodes that have lost their finalizer before their machine."""
        claims = {each.name: each for each in self.claims}
        nodes = {each.name: each for each in self._peek("Node")}
        found = []
        for name, machine in self._machines().items():
            if machine.state == "stopped":
                continue
            if name not in claims or FINALIZER not in claims[name].finalizers:
                found.append(name)
            node = nodes.get(machine.node)
            if node and "karpenter.sh/registered" in node.labels:
                found += [node.name] * (FINALIZER not in node.finalizers)
        return found

    def _machines(self):
        """One whose claim is gone still counts."""
        fleet = {} if self._controller.closed else self._controller.fleet.machines
        others = {each.name for each in self._peek("NodeClaim") if not self._owns(each)}
        ours = ((name, each) for name, each in fleet.items() if each.pool == self.short_name)
        return {name: each for name, each in ours if name not in others}

    def _owns(self, claim):
        return all(owner["uid"] == self._last.uid for owner in claim.owners)

    def _namesake(self):
        return next((each for each in self._peek("NodePool") if each.name == self.short_name), None)

    def _peek(self, kind):
        return [] if self._controller.closed else self._kubernetes.peek(kind)
