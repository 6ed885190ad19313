"""A sandbox with pools to act on, things that must survive, and a memory of what others did."""

import functools
import math
import random
from dataclasses import dataclass, replace

from nodepools import Autoscaling
from nodepools._api.open import cluster_at
from nodepools.provider.registry import resolve
from nodepools.testing import Sandbox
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
        return any(each.write and each.request.method == "DELETE" for each in exchanges(self.box))

    def tell(self, what):
        self.story.append(f"{self.timeline.monotonic():8.1f}  {what}")

    def add_named(self, name, size, autoscaling):
        options = {"labels": FOREIGN_LABELS, "tags": FOREIGN_TAGS}
        self.box.add_pool(name, size=size, autoscaling=autoscaling, **options)
        self.named[name] = self.emulator.pools[name]
        self.original[name] = Sizing(size, self.named[name].autoscaling)
        self.sizes_seen[name] = {size}
        self.tell(f"{name} is {self.original[name]}")

    def add_bystander(self, name, size):
        self.box.add_pool(name, size=size, tags=FOREIGN_TAGS)
        pool = self.emulator.pools[name]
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
    return (*settings, [(machine.id, machine.state) for machine in pool.machines])


@functools.cache
def _dummy_credentials(cluster_id):
    """Shared between schedules, since a boto3 session is slow to load its models."""
    return resolve(cluster_id)[0].load().driver.dummy_credentials()
