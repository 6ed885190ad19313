"""A sandbox with pools to act on, things that must survive, and a memory of what others did."""

import functools
import math
import random
from dataclasses import dataclass, replace

from nodepools import Autoscaling
from nodepools._api.open import cluster_at
from nodepools.provider.registry import resolve
from nodepools.testing import Sandbox
from tests.campaign import kinds
from tests.campaign.api_server import ApiServer
from tests.inside import emulator_for, exchanges, inside

FOREIGN_TAGS = {"cost-centre": "platform"}
FOREIGN_LABELS = {"team": "data"}
REPLICAS = 3
ONE_LOOK = 3.0


@dataclass(frozen=True)
class Sizing:
    size: int
    autoscaling: Autoscaling | None


class World:
    def __init__(self, cloud, dice: random.Random):
        self.cloud, self.dice = cloud, dice
        quirks = [quirk for quirk in emulator_for(cloud).QUIRKS if dice.random() < 0.25]
        self.box = Sandbox(cloud, clock="virtual", quirks=quirks)
        self.emulator, self.timeline = inside(self.box).emulator, inside(self.box).timeline
        self.timeline.tick = dice.choice([10, 20, 30])
        self.named = {}
        """The emulator's own object for each pool that the call names."""
        self.original = {}
        self.first_settings = {}
        self.api_server = None
        """Set where there is a Karpenter pool. Then faults reach Kubernetes too."""
        self.watchers = []
        """Each is called before every request to that API server."""
        self.sizes_seen = {}
        """For each named pool, the sizes that it has had through no doing of ours."""
        self.autoscaled = {}
        """When an autoscaler added each of its machines."""
        self.first_nodes = []
        """For a call on a node: that node, and then the rest of its pool."""
        self.bystanders = {}
        self._cordoned_by_others = set()
        self.outside_casualties = set()
        self.disrupted = False
        """Whether someone else took machines or the cluster away."""
        self.fewest_undisrupted = REPLICAS
        """The fewest Ready pods until then."""
        self.recreated_cluster = False
        self.story = [f"quirks {quirks}, polls at least {self.timeline.tick} s apart"]

    @property
    def deletes_sent(self):
        if any(pool.object.is_terminating or not pool.exists for pool in self.node_pools):
            return True
        writes = (each for each in exchanges(self.box) if each.write)
        return any(
            each.request.method == "DELETE" or "DeleteAuto" in each.summary for each in writes
        )

    @property
    def gateways(self):
        return [inside(self.box).gateway, *([self.api_server.gateway] if self.api_server else ())]

    @property
    def node_pools(self):
        return [pool for pool in self.named.values() if isinstance(pool, kinds.NodePool)]

    def tell(self, what):
        self.story.append(f"{self.timeline.monotonic():8.1f}  {what}")

    def add_named(self, name, size, autoscaling, kind=kinds.MANAGED, **drawn):
        options = drawn | {"labels": FOREIGN_LABELS, "tags": FOREIGN_TAGS | drawn.get("tags", {})}
        pool = kinds.add_pool(self.box, kind, name, size=size, autoscaling=autoscaling, **options)
        self.named[name] = pool
        self.original[pool.name] = Sizing(pool.size, pool.autoscaling)
        self.first_settings[pool.name] = kinds.settings(pool)
        self.sizes_seen[pool.name] = {pool.size}
        self.tell(f"{pool.name} is {self.original[pool.name]} {drawn or ''}")
        if kind in kinds.KARPENTER and not self.api_server:
            self.api_server = ApiServer(self.box, lambda: [watch() for watch in self.watchers])

    def add_bystander(self, name, size, kind=kinds.MANAGED):
        pool = kinds.add_pool(self.box, kind, name, size=size, tags=FOREIGN_TAGS)
        self.bystanders[pool] = portrait(pool)

    def cordon_as_someone_else(self, node):
        cordoned = inside(self.box).kubernetes.request(
            "PATCH", f"/api/v1/nodes/{node}", {"spec": {"unschedulable": True}}
        )
        self._cordoned_by_others.add(cordoned["metadata"]["uid"])

    @property
    def foreign_cordons(self):
        """The nodes that someone else cordoned, and not their successors of the same name."""
        nodes = (node["metadata"] for node in inside(self.box).kubernetes.nodes())
        return {node["name"] for node in nodes if node["uid"] in self._cordoned_by_others}

    def exists(self, pool):
        if isinstance(pool, kinds.NodePool):
            return pool.exists
        return self.emulator.pools.get(pool.name) is pool

    def just_autoscaled(self, machine):
        return self.timeline.monotonic() - self.autoscaled.get(machine, -math.inf) < ONE_LOOK

    def open_cluster(self, executor, cluster_id):
        runtime = replace(self.timeline.runtime, executor=executor)
        credentials = _dummy_credentials(cluster_id)
        access = replace(inside(self.box).access(None), credentials=credentials, runtime=runtime)
        return cluster_at(cluster_id, access)


def machines(pool):
    return [machine for machine in pool.machines if machine.state != "stopped"]


def portrait(pool):
    settings = (pool.size, pool.autoscaling, dict(pool.labels), list(pool.taints), dict(pool.tags))
    states = [(machine.id, machine.state) for machine in pool.machines]
    return (*settings, kinds.settings(pool), states)


@functools.cache
def _dummy_credentials(cluster_id):
    """Shared between schedules, since a boto3 session is slow to load its models."""
    return resolve(cluster_id)[0].load().driver.dummy_credentials()
