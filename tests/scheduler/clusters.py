"""Small clusters as people run them, drawn from a seed. The pool `blue` is to be retired."""

import random
from collections import Counter
from dataclasses import dataclass, field

HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
GPU = "nvidia.com/gpu"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
ZONES = ("us-central1-a", "us-central1-b", "us-central1-c")
PRIORITIES = {"placeholder": -10, "high": 1000, "patient": 2000}
"""The class `patient` never preempts."""

_MOST_PODS = 30


@dataclass
class Pool:
    name: str
    zones: dict[str, int]
    cores: int
    gib_per_core: int = 4
    gpus: int = 0
    max_pods: int = 110
    disk_slots: int | None = None
    labels: dict[str, str] = field(default_factory=dict)
    taint: tuple[str, str, str] | None = None
    is_late: bool = False
    """Whether it joins after the early apps have been placed."""

    @property
    def size(self):
        return sum(self.zones.values())

    @property
    def millicores(self):
        return self.cores * 1000 - 80

    @property
    def mebibytes(self):
        return self.cores * self.gib_per_core * 1024 - 1100


@dataclass
class App:
    name: str
    kind: str = "Deployment"
    replicas: int = 1
    millicores: int = 100
    mebibytes: int = 128
    labels: dict[str, str] = field(default_factory=dict)
    container: dict = field(default_factory=dict)
    pod_spec: dict = field(default_factory=dict)
    spec: dict = field(default_factory=dict)
    budget: dict = field(default_factory=dict)
    disks: list[tuple[str, str]] = field(default_factory=list)
    """For each member, `ZONE` and its disk's zone, or `HOST` and the pool of its local one."""
    is_early: bool = True
    traits: set[str] = field(default_factory=set)

    def rules(self, kind, strength=REQUIRED):
        return (
            self.pod_spec.setdefault("affinity", {}).setdefault(kind, {}).setdefault(strength, [])
        )

    def tolerate(self, pool):
        key, value, effect = pool.taint
        toleration = {"key": key, "value": value, "effect": effect}
        self.pod_spec.setdefault("tolerations", []).append(toleration)


@dataclass
class Cluster:
    verb: str
    pools: list[Pool]
    apps: list[App]


def draw(seed):
    return _Draw(seed).cluster()


def term(labels, key):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}}


class _Draw(random.Random):
    def chance(self, share):
        return self.random() < share

    def cluster(self):
        self.zones = ZONES[: self.choice((1, 2, 2, 3, 3))]
        self.pools, self.apps = self._pools(), []
        self.blue, self.green, *self.special = self.pools
        # A few rules each, as in real clusters. With all of them, nearly none could be drained.
        self.habits = {rule: apps for rule, (share, apps) in _RULES.items() if self.chance(share)}
        daemons = self._daemons()
        self._fill(self.uniform(0.5, 1.05))
        return Cluster(self.choice(("delete", "delete", "drain")), self.pools, daemons + self.apps)

    def _pools(self):
        has_third = self.chance(0.5)
        greens = self.randint(2, 4)
        blues = self.randint(1, 3)
        cores = self.choice((2, 4, 4, 8))
        pools = [
            self._pool("blue", blues, self.choice((cores, cores, 2 * cores))),
            self._pool("green", greens, cores, is_late=self.chance(0.4)),
        ]
        if has_third:
            name = self.choice(("gpu", "batch", "spot", "system"))
            size = self.randint(1, min(2, 8 - blues - greens))
            pools.append(third := self._pool(name, size, self.choice((2, 4))))
            third.gpus = self.randint(1, 2) if name == "gpu" else 0
            third.taint = {
                "gpu": (GPU, "present", "NoSchedule"),
                "batch": ("dedicated", "batch", self.choice(("NoSchedule", "NoExecute"))),
                "spot": ("spot", "true", "PreferNoSchedule"),
            }.get(name)
            pools[0].gpus = self.randint(1, 2) if third.gpus else 0
        return pools

    def _pool(self, name, size, cores, *, is_late=False):
        zones = self.sample(self.zones, len(self.zones))
        is_fast = self.chance(0.8 if name in ("blue", "green") else 0.3)
        return Pool(
            name,
            dict(Counter(zones[n % len(zones)] for n in range(size))),
            cores,
            gib_per_core=self.choice((2, 4, 4)),
            max_pods=self.choice((8, 11)) if self.chance(0.2) else 110,
            disk_slots=self.randint(1, 3) if self.chance(0.25) else None,
            labels={"pool": name, "disk": "ssd" if is_fast else "hdd"},
            is_late=is_late,
        )

    def _daemons(self):
        daemons = []
        for name in self.sample(("logs", "metrics"), self.choice((0, 1, 1, 2))):
            daemon = App(name, "DaemonSet", millicores=self.choice((50, 100, 200)))
            daemon.traits.add("DaemonSet")
            daemon.pod_spec["tolerations"] = [{"operator": "Exists"}]
            if self.chance(0.7):
                daemon.pod_spec["priorityClassName"] = "system-node-critical"
            if self.chance(0.2):
                daemon.pod_spec["nodeSelector"] = {"disk": "ssd"}
            daemons.append(daemon)
        self.daemons = daemons
        return daemons

    def _fill(self, share):
        """Add apps until they ask for this share of the CPU or the memory that stays."""
        open_to_all = [p for p in self.pools[1:] if p.name in ("green", "spot", "system")]
        cpu = share * sum(pool.size * pool.millicores for pool in open_to_all)
        memory = share * sum(pool.size * pool.mebibytes for pool in open_to_all)
        pods = _MOST_PODS
        for number in range(10):
            app = self._app(f"app{number}")
            most = min(cpu // app.millicores, memory // app.mebibytes, pods)
            if replicas := int(min(app.replicas, most)):
                app.replicas = replicas
                cpu, memory = cpu - replicas * app.millicores, memory - replicas * app.mebibytes
                pods -= replicas
                self._furnish(app)
                self.apps.append(app)

    def _app(self, name):
        kind = "StatefulSet" if self.chance(0.3) else "Deployment"
        size = self.choice((0.04, 0.06, 0.1, 0.125, 0.125, 0.2, 0.25, 0.25, 0.375, 0.5))
        millicores = round(size * self.green.cores * 20) * 50
        return App(
            name,
            kind,
            self.choice((1, 2, 3, 3) if kind == "StatefulSet" else (1, 1, 2, 2, 3, 3, 4, 6, 8)),
            millicores,
            millicores * self.choice((1, 2, 2, 3, 4)),
            labels={"tier": self.choice(("front", "back"))},
            is_early=self.chance(0.7),
            traits={kind},
        )

    def _furnish(self, app):
        if app.kind == "StatefulSet" and self.chance(0.4):
            app.spec["podManagementPolicy"] = "Parallel"
        if app.replicas > 1 and self.chance(0.4):
            app.traits.add("budget")
            limits = [("maxUnavailable", 1), ("maxUnavailable", "50%"), ("minAvailable", 1)]
            app.budget = dict([self.choice(limits)])
        for rule, share in self.habits.items():
            if self.chance(share) and (trait := rule(self, app)):
                app.traits.add(trait)

    # Each of these gives an app a trait and names it, unless that makes no sense for the app.

    def init_container(self, app):
        requests = {"cpu": f"{app.millicores * self.choice((1, 3)) // 2}m"}
        migrate = {"name": "migrate", "image": "app", "resources": {"requests": requests}}
        app.pod_spec.setdefault("initContainers", []).append(migrate)
        return "init container"

    def sidecar(self, app):
        proxy = {"name": "proxy", "image": "app", "restartPolicy": "Always"}
        proxy["resources"] = {"requests": {"cpu": "100m", "memory": "128Mi"}}
        containers = app.pod_spec.setdefault("initContainers", [])
        containers.insert(self.randint(0, len(containers)), proxy)
        return "sidecar"

    def special_pool(self, app):
        pool = next((each for each in self.special if each.taint), None)
        if not pool:
            return None
        app.tolerate(pool)
        if not pool.gpus:
            return "toleration"
        app.replicas = min(app.replicas, 2)
        app.container["resources"] = {"limits": {GPU: "1"}}
        return "GPU"

    def node_selector(self, app):
        choices = [{"disk": "ssd"}, {ZONE: self.choice(self.zones)}]
        choices += [{"pool": self.choice(self.pools).name}]
        app.pod_spec["nodeSelector"] = self.choice(choices)
        return "node selector"

    def node_affinity(self, app):
        rules = [
            {"key": "pool", "operator": "In", "values": ["blue", "green"]},
            {"key": "pool", "operator": "NotIn", "values": [self.pools[-1].name]},
            {"key": "disk", "operator": "In", "values": ["ssd"]},
            {"key": ZONE, "operator": "In", "values": self.sample(ZONES, 2)},
        ]
        terms = [{"matchExpressions": [each]} for each in self.sample(rules, self.randint(1, 2))]
        if self.chance(0.35):
            app.rules("nodeAffinity", PREFERRED).append({"weight": 50, "preference": terms[0]})
            return "preferred node affinity"
        affinity = app.pod_spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
        affinity[REQUIRED] = {"nodeSelectorTerms": terms}
        return "node affinity"

    def replicas_apart(self, app):
        key = self.choice((HOST, HOST, ZONE))
        apart = term({"app": app.name}, key)
        if self.chance(0.3):
            app.rules("podAntiAffinity", PREFERRED).append(
                {"weight": 100, "podAffinityTerm": apart}
            )
            return "preferred anti-affinity"
        app.replicas = min(app.replicas, self.green.size + 1 if key == HOST else len(self.zones))
        app.rules("podAntiAffinity").append(apart)
        return "anti-affinity among replicas"

    def away_from_another(self, app):
        if not self.apps:
            return None
        key = self.choice((HOST, HOST, HOST, ZONE))
        app.rules("podAntiAffinity").append(term({"app": self.choice(self.apps).name}, key))
        return "anti-affinity to another app"

    def beside_another(self, app):
        target, key = self.choice([*self.apps, *self.daemons, app]), self.choice((HOST, ZONE))
        app.is_early &= target.is_early
        beside = term({"app": target.name}, key)
        if self.chance(0.25):
            app.rules("podAffinity", PREFERRED).append({"weight": 100, "podAffinityTerm": beside})
            return "preferred pod affinity"
        app.rules("podAffinity").append(beside)
        return "pod affinity"

    def spread(self, app):
        is_hard = self.chance(0.75)
        labels = {"tier": app.labels["tier"]} if self.chance(0.15) else {"app": app.name}
        for key in self.choice(([ZONE], [ZONE], [HOST], [ZONE, HOST])):
            rule = term(labels, key) | {"maxSkew": self.choice((1, 1, 2))}
            rule["whenUnsatisfiable"] = "DoNotSchedule" if is_hard else "ScheduleAnyway"
            if self.chance(0.4):
                rule["nodeTaintsPolicy"] = "Honor"
            if self.chance(0.1):
                rule["nodeAffinityPolicy"] = "Ignore"
            if is_hard and self.chance(0.2):
                rule["minDomains"] = self.randint(2, 3)
            if app.kind == "Deployment" and self.chance(0.3):
                rule["matchLabelKeys"] = ["pod-template-hash"]
            app.pod_spec.setdefault("topologySpreadConstraints", []).append(rule)
        return "hard spread" if is_hard else "soft spread"

    def host_port(self, app):
        app.replicas = min(app.replicas, self.randint(1, self.green.size))
        port = {"containerPort": 8080, "hostPort": self.choice((80, 443))}
        if self.chance(0.25):
            port["hostIP"] = self.choice(("0.0.0.0", "127.0.0.1"))
        app.container["ports"] = [port]
        return "host port"

    def priority(self, app):
        name = self.choice(("high", "high", "high", "patient", "placeholder"))
        app.pod_spec["priorityClassName"] = name
        return "priority"

    def disks(self, app):
        if app.kind != "StatefulSet":
            return None
        pools = [each for each in (self.blue, self.green) if not (app.is_early and each.is_late)]
        if self.chance(0.15):
            app.disks = [(HOST, self.choice(pools).name) for _ in range(app.replicas)]
            return "local volume"
        zones = sorted({zone for pool in pools for zone in pool.zones})
        self.shuffle(zones)
        app.disks = [(ZONE, zones[n % len(zones)]) for n in range(app.replicas)]
        return "zonal volume"


_RULES = {
    _Draw.init_container: (0.3, 0.3),
    _Draw.sidecar: (0.3, 0.3),
    _Draw.special_pool: (0.9, 0.3),
    _Draw.node_selector: (0.25, 0.25),
    _Draw.node_affinity: (0.35, 0.3),
    _Draw.replicas_apart: (0.5, 0.3),
    _Draw.away_from_another: (0.25, 0.3),
    _Draw.beside_another: (0.35, 0.35),
    _Draw.spread: (0.55, 0.35),
    _Draw.host_port: (0.2, 0.3),
    _Draw.priority: (0.5, 0.5),
    _Draw.disks: (0.6, 0.7),
}
"""Each with the share of clusters that use it, and of the apps in those."""
