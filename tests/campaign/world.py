"""A sandbox with pools to act on, things that must survive, and a memory of who did what."""

import functools
import math
import random
from contextlib import contextmanager
from dataclasses import dataclass, replace

from nodepools import Autoscaling
from nodepools._api.open import cluster_at
from nodepools.provider.registry import resolve
from nodepools.testing import Sandbox
from tests.campaign import kinds
from tests.campaign.api_server import ApiServer
from tests.inside import emulator_for, inside

FOREIGN_TAGS = {"cost-centre": "platform"}
FOREIGN_LABELS = {"team": "data"}
POOL_LABEL = "pool"
CALL_HEADER = "X-Campaign-Call"
ONE_LOOK = 3.0
"""How old a read may be when a write or an answer rests on it."""
SLOW_START = 300
"""A pod that has been down for longer counts as broken."""

_REAL_PACE = 1 / 30


@dataclass(frozen=True)
class Sizing:
    size: int
    autoscaling: Autoscaling | None


class World:
    def __init__(self, cloud, dice: random.Random, *, is_real=False):
        self.cloud, self.dice, self.is_real = cloud, dice, is_real
        quirks = [quirk for quirk in emulator_for(cloud).QUIRKS if dice.random() < 0.25]
        self.box = Sandbox(cloud, clock="real" if is_real else "virtual", quirks=quirks)
        self.emulator, self.timeline = inside(self.box).emulator, inside(self.box).timeline
        self.kubernetes = inside(self.box).kubernetes
        self.store = self.kubernetes._store
        self.timeline.tick = dice.choice([10, 20, 30])
        self._began_at = self.timeline.monotonic()
        self.story = [f"quirks {quirks}, polls at least {self.timeline.tick} s apart"]
        self.happened = []
        """All that came to pass, as opposed to what was drawn for after the calls' end."""

        self.named = {}
        """The emulator's own object for each pool that a caller names."""
        self.bystanders = {}
        self.apps = {}
        self.autoscaler = self.replacements = None
        self.original = {}
        self.first_settings = {}
        self.first_nodes = {}
        """For a call on a node of a pool: that node, and then the rest."""
        self._cordoned_by_others = set()

        self.first_caller = None
        self.calls = []
        self.acting = None
        """The call whose request is being served."""
        self.shared_pool = None
        """The name of the one for which two callers have different aims."""
        self._deleters = []
        self.casualties_before_teardown = None
        """Their number, from when the cloud takes a request of a call that deletes the cluster."""
        self.watchers = []
        """Each is called before every request, and before someone else changes a pool."""

        self.stirred_at = -math.inf
        """When someone other than a caller last did something."""
        self.sizes_seen = {}
        """For each named pool, the sizes that it may rightly have had."""
        self.autoscaled = {}
        """When an autoscaler added each of its machines."""
        self.scaled_in = {}
        """The nodes that it removed."""
        self.churned = set()
        """The nodes that ACK starts and ends by itself, as autoscaling is turned on."""
        self._consolidated = set()
        """The nodes that Karpenter has found empty, and is removing of its own accord."""
        self.too_late_for_karpenter = []
        """The pods that it then found there, as the scheduler was quicker than its taint."""
        self.given_to_rival = set()
        """The nodes that a second caller has been asked to remove, or may choose to."""
        self.orphaned_by_others = set()
        self.taken_away = set()
        """The pools that someone else has removed."""
        self.doomed_pods = set()
        """The UIDs of the pods that ran on them."""
        self.outside_casualties = set()
        self.lost_cluster = self.recreated_cluster = False
        self.changed_bystanders = []

        self.api_server = ApiServer(self.box)
        self.gateways = [inside(self.box).gateway, self.api_server.gateway]
        for server in (self.emulator, self.api_server):
            server.handle = functools.partial(self._serve, server, server.handle)
        self.store.listeners += [self._note_change, self._note_consolidation]
        if "autoscaler-churns" in quirks:
            self.emulator._churning = functools.partial(self._note_churn, self.emulator._churning)

    # Time

    @property
    def now(self):
        return self.timeline.monotonic() - self._began_at

    def seconds(self, in_a_cloud):
        return in_a_cloud * _REAL_PACE if self.is_real else in_a_cloud

    def tell(self, what):
        self.story.append(f"{self.now:8.1f}  {what}")

    # Setting the scene

    def add_named(self, name, size, autoscaling, kind=kinds.MANAGED, **drawn):
        labels, tags = FOREIGN_LABELS | {POOL_LABEL: name}, FOREIGN_TAGS | drawn.get("tags", {})
        options = drawn | {"labels": labels, "tags": tags}
        pool = kinds.add_pool(self.box, kind, name, size=size, autoscaling=autoscaling, **options)
        self.name_pool(name, pool)
        self.tell(f"{pool.name} is {self.original[pool.name]} {drawn or ''}")
        return pool

    def name_pool(self, name, pool):
        self.bystanders.pop(pool, None)
        self.named[name] = pool
        self.original[pool.name] = Sizing(pool.size, pool.autoscaling)
        self.first_settings[pool.name] = kinds.settings(pool)
        self.sizes_seen[pool.name] = {pool.size}

    def add_bystander(self, name, size, kind=kinds.MANAGED, **options):
        pool = kinds.add_pool(self.box, kind, name, size=size, tags=FOREIGN_TAGS, **options)
        self.bystanders[pool] = portrait(pool)
        self.tell(f"{pool.name} is {Sizing(pool.size, pool.autoscaling)}")
        return pool

    def cordon_as_someone_else(self, node):
        patch = {"spec": {"unschedulable": True}}
        self._cordoned_by_others.add(
            self.kubernetes.request("PATCH", f"/api/v1/nodes/{node}", patch).uid
        )
        self.tell(f"someone else has cordoned {node}")

    def open_cluster(self, runtime, cluster_id):
        credentials = _dummy_credentials(cluster_id)
        access = replace(inside(self.box).access(None), credentials=credentials, runtime=runtime)
        return cluster_at(cluster_id, access)

    # The truth

    @property
    def node_pools(self):
        return [pool for pool in self.named.values() if isinstance(pool, kinds.NodePool)]

    @property
    def is_torn_down(self):
        return self.casualties_before_teardown is not None

    def pools_of(self, scenario):
        return [self.named[name] for name in scenario.pools]

    def exists(self, pool):
        if isinstance(pool, kinds.NodePool):
            return pool.exists
        return self.emulator.pools.get(pool.name) is pool

    def may_be_deleting(self, pool):
        if isinstance(pool, kinds.NodePool):
            return pool.object.is_terminating or not pool.exists
        return any(each.takes_cluster or pool in self.pools_of(each) for each in self._deleters)

    def cordons(self):
        """Return the cordoned nodes, less those that someone else cordoned."""
        nodes = (node for node in self.store.all("Node") if node["spec"].get("unschedulable"))
        return {node.name for node in nodes if node.uid not in self._cordoned_by_others}

    def lifted_foreign_cordons(self):
        theirs = (node for node in self.store.all("Node") if node.uid in self._cordoned_by_others)
        return [node.name for node in theirs if not node["spec"].get("unschedulable")]

    def pods_of(self, app):
        return [pod for pod in self.store.all("Pod") if pod.labels.get("app") == app]

    def serving(self, app):
        return sum(pod.is_serving for pod in self.pods_of(app))

    def placed(self, app):
        return sum(bool(pod.node) and not pod.is_terminating for pod in self.pods_of(app))

    def unschedulable(self):
        return [pod for pod in self.store.pods_on("") if pod.condition("PodScheduled")]

    def just_autoscaled(self, machine):
        return self.now - self.autoscaled.get(machine, -math.inf) < ONE_LOOK

    def other_writes(self, scenario, pool=None):
        """Return what calls of another scenario have written, or those that name `pool`."""
        others = (call for call in self.calls if call.scenario is not scenario)
        return [
            write
            for call in others
            if pool is None or pool in self.pools_of(call.scenario)
            for write in call.writes
        ]

    # What others do

    @contextmanager
    def resized_by_autoscaler(self, pool):
        self._before_someone_else([pool])
        if pool in self.bystanders and portrait(pool) != self.bystanders[pool]:
            self.changed_bystanders.append(pool)
        before = pool.size
        yield
        self.tell(f"the autoscaler takes {pool.name} from {before} to {pool.size}")
        self.happened.append(f"autoscaler {'grows' if pool.size > before else 'shrinks'}")
        if pool in self.bystanders:
            self.bystanders[pool] = portrait(pool)
        elif pool in self.named.values():
            self.sizes_seen[pool.name].add(pool.size)

    @contextmanager
    def removed_by_someone_else(self, pools):
        self._before_someone_else(pools)
        nodes = [machine.node for pool in pools for machine in pool.machines]
        self.doomed_pods |= {pod.uid for node in nodes for pod in self.store.pods_on(node)}
        self.taken_away.update(pools)
        earlier = len(self.box.casualties())
        yield
        self.outside_casualties.update(range(earlier, len(self.box.casualties())))

    def _note_churn(self, churning, pool):
        """Follow the machines that ACK starts beyond a pool's size, until it has removed them."""
        before, steps = set(pool.active), churning(pool)
        pause = next(steps)
        extra = [each.node for each in pool.active[pool.size :] if each not in before]
        self.churned.update(extra)
        yield pause
        while True:
            pods = [pod for node in extra for pod in self.store.pods_on(node)]
            earlier, pause = len(self.box.casualties()), next(steps, None)
            theirs = {f"{pod.namespace}/{pod.name}": pod.uid for pod in pods}
            for number, name in enumerate(self.box.casualties()[earlier:], start=earlier):
                if name in theirs:
                    self.outside_casualties.add(number)
                    self.doomed_pods.add(theirs[name])
                    self.stirred_at = self.now
            if pause is None:
                return
            yield pause

    def _note_consolidation(self, change):
        before, after = change.before, change.after
        if self.acting or not before or before.is_terminating:
            return
        if after["kind"] == "NodeClaim" and after.is_terminating:
            pool = self.store.find("NodePool", "", after.labels["karpenter.sh/nodepool"])
            node = after.get("status", {}).get("nodeName")
            is_its_choice = pool and not pool.is_terminating and "replicas" not in pool["spec"]
            machines = (m for each in self.node_pools for m in each.machines if m.node == node)
            if is_its_choice and not any(p.is_active for p in self.emulator.movable_pods(machines)):
                self._consolidated.add(node)
        is_removed = after["kind"] == "Pod" and (change.gone or after.is_terminating)
        if is_removed and after.node in self._consolidated:
            self.too_late_for_karpenter.append(f"{after.namespace}/{after.name}")

    def _before_someone_else(self, pools):
        for watch in self.watchers:
            watch(contested=pools)
        self.stirred_at = self.now

    # What the callers do

    def _serve(self, server, handle, request):
        for watch in self.watchers:
            watch()
        number = request.headers.get(CALL_HEADER)
        self.acting = call = number and self.calls[int(number)]
        if self.emulator.failures or any(g.log and g.log[-1].fault for g in self.gateways):
            self.stirred_at = self.now
        is_write = server is self.emulator and server.is_write(request)
        tears_down = is_write and call and call.scenario.takes_cluster and not self.is_torn_down
        if tears_down:
            self.casualties_before_teardown = len(self.box.casualties())
        try:
            response = handle(request)
        finally:
            self.acting = None
        if tears_down and response.status >= 400:
            self.casualties_before_teardown = None
        if is_write and response.status < 400:
            what = f"{request.method} {request.path} {server.action(request)}".rstrip()
            if (
                call
                and call.scenario.deletes
                and (request.method == "DELETE" or "DeleteAuto" in what)
            ):
                self._deleters.append(call.scenario)
            if call:
                call.writes.append(Write(what, self.now, in_cloud=True))
                self.tell(f"    {what} (call {call.number})")
        return response

    def _note_change(self, change):
        if self.acting:
            what = f"{change.after['kind']} {change.after.name}"
            kind = {"is_note": _is_note(change), "is_uncordon": _is_uncordon(change)}
            self.acting.writes.append(Write(what, self.now, **kind))


@dataclass(frozen=True)
class Write:
    what: str
    at: float
    in_cloud: bool = False
    is_note: bool = False
    """Whether it only keeps the library's own books, which no result counts as a change."""
    is_uncordon: bool = False


def _is_uncordon(change):
    before, after = change.before, change.after
    was_cordoned = after["kind"] == "Node" and before and before["spec"].get("unschedulable")
    return bool(was_cordoned) and not after["spec"].get("unschedulable")


def _is_note(change):
    before, after = change.before, change.after
    if after["kind"] == "Node" and before and not change.gone:
        return (before["spec"], before.labels) == (after["spec"], after.labels)
    return after["kind"] == "ConfigMap" and after.name.startswith("nodepools-")


def machines(pool):
    return [machine for machine in pool.machines if machine.state != "stopped"]


def portrait(pool):
    settings = (pool.size, pool.autoscaling, dict(pool.labels), list(pool.taints), dict(pool.tags))
    # Karpenter adds machines as it sees fit.
    ids = [] if kinds.kind_of(pool) == kinds.DYNAMIC else [machine.id for machine in pool.active]
    return (*settings, kinds.settings(pool), ids)


@functools.cache
def _dummy_credentials(cluster_id):
    """Shared between schedules, since a boto3 session is slow to load its models."""
    return resolve(cluster_id)[0].load().driver.dummy_credentials()
