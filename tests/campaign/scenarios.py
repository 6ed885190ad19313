"""Each verb: the pools that it starts from, the call, and what must be true when it succeeds."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from unittest import mock

from nodepools import Autoscaling, Nodes, PoolSpec, find_pools
from nodepools._engine.connector import SANDBOX_RUNTIMES
from tests.campaign import goals, workloads
from tests.campaign.goals import each_pool, overall
from tests.campaign.kinds import ASG, CLOUDS_OF, DYNAMIC, STATIC
from tests.campaign.mishaps import remove_cluster, remove_pool
from tests.campaign.world import FOREIGN_LABELS, FOREIGN_TAGS, POOL_LABEL
from tests.inside import CLOUDS
from tests.support.console import drop_record

NO_ROOM = {"budget-starved", "no-capacity"}


@dataclass(frozen=True, eq=False)
class Scenario:
    call: Callable
    """Takes a caller, the handles of `pools` and the common options."""
    goals: Callable
    """Takes the world and those pools, and says of each goal whether it holds."""
    pools: tuple[str, ...] = ("blue",)
    prepare: Callable = lambda world, pools: None
    kinds: Mapping[str, str] = field(default_factory=dict)
    """Those of its pools that are not managed."""

    # What it may do
    writes: bool = True
    """To the cloud."""
    parks: bool = False
    """Whether pods may stay Pending, if the plan says so."""
    breaks_budgets: bool = False
    """Whether it has a waiver for those of pods that have nowhere to go."""
    wakes: bool = False
    deletes: bool = False
    takes_cluster: bool = False
    stops: tuple[str, ...] = ()
    """The apps whose end is the very thing that was asked for."""
    resizes: Callable[[int], int] | None = None
    adds_successors: bool = False
    by_name: bool = False
    """Whether it acts on whichever pool has the name, so that a successor is no bystander."""
    by_selector: bool = False
    keeps_record: bool = False
    accepts_absence: bool = False
    """Whether it must succeed even after someone else has removed the pool or the cluster."""

    # Its scene
    starts_parked: bool = False
    shares_pools: bool = True
    """Whether a second caller may act on one of its pools, rather than only on another."""
    undo: "Scenario | None" = None
    """What follows its success, so that the pools can be compared with how they were."""
    way_back: "Scenario | None" = None
    """What may take the place of its repeat, while its pools can still get machines."""
    launches_nothing: bool = False
    consolidates: bool = True
    """Whether Karpenter may remove empty nodes by itself."""
    has_spare: bool = True
    """Whether a pool stays up for the apps."""
    latest_mishap: int = 70
    """In requests."""

    @property
    def clouds(self):
        return [c for c in CLOUDS if all(c in CLOUDS_OF[kind] for kind in self.kinds.values())]


# The calls


def on_pool(verb, *args, **fixed):
    return lambda caller, pools, **options: getattr(pools[0], verb)(*args, **fixed, **options)


def on_set(verb, **fixed):
    return lambda caller, pools, **options: getattr(caller.cluster, verb)(pools, **fixed, **options)


def on_cluster(verb, *args, **fixed):
    return lambda caller, _, **options: getattr(caller.cluster, verb)(*args, **fixed, **options)


def on_a_node(verb):
    def call(caller, pools, **options):
        return getattr(pools[0], verb)(caller.world.first_nodes[pools[0].name][:1], **options)

    return call


def scale_back(caller, pools, **options):
    """As a failed `replace_nodes` advises: `restore` would keep the machines that it had added."""
    return pools[0].scale(caller.world.original[pools[0].name].size, **options)


def take_over(caller, pools, **options):
    return caller.cluster.pool("spare").take_over(["blue", "red", "spare"], **options)


def create(caller, pools, **options):
    return caller.cluster.ensure_pool(PoolSpec("green", size=3, **caller.template), **options)


def update(caller, pools, **options):
    labels = FOREIGN_LABELS | FOREIGN_TAGS | {"tier": "web"}  # On GKE, the tags are labels.
    spec = PoolSpec("blue", autoscaling=Autoscaling(1, 2), labels=labels, **caller.template)
    return caller.cluster.ensure_pool(spec, **options)


def drain_by_selector(caller, pools, **options):
    nodes = Nodes(
        f"{POOL_LABEL}={pools[0].name}", caller.world.box.kubeconfig, None, caller.runtime
    )
    return nodes.drain(**options)


def read(caller, pools, *, timeout, cancel, **_):
    world, cluster, pool = caller.world, caller.cluster, pools[0]
    reads = [
        pool.describe,
        partial(pool.diff, PoolSpec("blue", size=1)),
        pool.list_nodes,
        pool.list_workloads,
        partial(pool.plan, "delete"),
        partial(pool.plan, "scale_to_zero"),
        partial(cluster.pools, kind="any"),
        partial(cluster.describe_pools, kind="any"),
        cluster.list_nodes,
        cluster.list_workloads,
        partial(cluster.plan, "delete"),
        partial(cluster.pool_of, world.first_nodes["blue"][0]),
        partial(_find_pools, caller),
    ]
    return world.dice.choice(reads)(timeout=timeout, cancel=cancel)


def _find_pools(caller, **options):
    box = caller.world.box
    with (
        mock.patch.dict(os.environ, box.env),
        mock.patch.dict(SANDBOX_RUNTIMES, {box.endpoint: caller.runtime}),
    ):
        return find_pools(caller.cluster.id, kind="any", **options)


# What comes before


def name_a_node(world, pools):
    nodes = world.box.machines(pools[0].name)
    world.first_nodes[pools[0].name] = world.dice.sample(nodes, len(nodes))


def drain_first(world, pools):
    world.box.open_pool(pools[0].name).drain(allow=NO_ROOM, progress=False)


def lose_the_records(world, pools):
    names = [pool.name for pool in pools]
    world.box.open_cluster().scale_to_zero(names, allow=NO_ROOM, progress=False)
    for name in names:
        drop_record(world.box, name)


def add_essentials(world, pools):
    """As in Karpenter's chart, they shun its own nodes."""
    where = {"namespace": "kube-system", "node_selector": {"eks.amazonaws.com/nodegroup": "system"}}
    workloads.add(world, "karpenter", 2, **where)
    workloads.add(world, "coredns", 2, labels={"k8s-app": "kube-dns"}, **where)


def soon(mishap):
    return lambda world, pools: world.box.after(world.seconds(100), lambda: mishap(world))


_IS_BACK = each_pool(goals.is_restored, goals.has_no_cordon_of_ours)
_IS_IN_SERVICE = each_pool(goals.has_no_record, goals.has_no_cordon_of_ours)
_BOTH = ("blue", "red")
_DELETES = {"deletes": True, "accepts_absence": True}
_WAKES = {"wakes": True, "starts_parked": True}
RESTORE = Scenario(on_set("restore"), _IS_BACK, wakes=True)
_PARKS = {"way_back": RESTORE, "keeps_record": True, "parks": True}
GIVE_UP = Scenario(on_set("restore"), _IS_IN_SERVICE)
_UNCORDON = Scenario(on_pool("uncordon"), goals.each_node_is_open)

SCENARIOS = {
    "reads": Scenario(read, overall(bool), prepare=name_a_node, writes=False),
    "drain": Scenario(on_pool("drain"), each_pool(goals.is_drained), way_back=_UNCORDON),
    "drain-nodes": Scenario(
        drain_by_selector,
        each_pool(goals.is_drained),
        by_selector=True,
        writes=False,
        way_back=_UNCORDON,
    ),
    "uncordon": replace(_UNCORDON, prepare=drain_first, writes=False),
    "scale-down": Scenario(
        on_pool("scale", 1),
        each_pool(goals.has_size(1), goals.has_no_record),
        resizes=lambda _: 1,
        way_back=GIVE_UP,
    ),
    "scale-up": Scenario(
        on_pool("scale", 4), each_pool(goals.has_size(4), goals.has_no_record), resizes=lambda _: 4
    ),
    "replace_nodes": Scenario(
        on_a_node("replace_nodes"),
        each_pool(goals.has_lost_the_named(0), goals.is_released),
        prepare=name_a_node,
        resizes=lambda size: size + 1,
        adds_successors=True,
    ),
    "remove_nodes": Scenario(
        on_a_node("remove_nodes"),
        each_pool(goals.has_lost_the_named(-1), goals.is_released),
        prepare=name_a_node,
        resizes=lambda size: size - 1,
        way_back=GIVE_UP,
    ),
    "scale_to_zero": Scenario(on_pool("scale_to_zero"), each_pool(goals.is_parked), **_PARKS),
    "restore": Scenario(on_pool("restore"), _IS_BACK, **_WAKES),
    "delete": Scenario(on_pool("delete"), each_pool(goals.is_gone), way_back=GIVE_UP, **_DELETES),
    "wait_until_gone": Scenario(
        on_pool("wait_until_gone"),
        each_pool(goals.is_gone),
        prepare=soon(remove_pool),
        accepts_absence=True,
        writes=False,
    ),
    "wait_until_ready": Scenario(
        on_pool("wait_until_ready"), each_pool(lambda w, pool: w.exists(pool)), writes=False
    ),
    "replace": Scenario(
        on_pool("replace", PoolSpec("green", disk_gb=200)),
        goals.is_replaced,
        shares_pools=False,
    ),
    "refresh": Scenario(on_pool("replace"), goals.is_refreshed, shares_pools=False),
    "delete_pools": Scenario(on_set("delete_pools"), each_pool(goals.is_gone), _BOTH, **_DELETES),
    "park-set": Scenario(on_set("scale_to_zero"), each_pool(goals.is_parked), _BOTH, **_PARKS),
    "restore-set": Scenario(on_set("restore"), _IS_BACK, _BOTH, **_WAKES),
    "restore-lost": Scenario(
        on_set("restore"),
        _IS_BACK,
        _BOTH,
        prepare=lose_the_records,
        wakes=True,
        shares_pools=False,
    ),
    "drain-set": Scenario(on_set("drain"), each_pool(goals.is_drained), _BOTH),
    "take_over": Scenario(
        take_over, each_pool(goals.is_drained), _BOTH, by_name=True, shares_pools=False
    ),
    "ensure-new": Scenario(create, overall(goals.is_created), (), by_name=True),
    "ensure-update": Scenario(update, overall(goals.is_updated), by_name=True, shares_pools=False),
    "delete_object": Scenario(
        on_cluster("delete_object", "apps/v1", "Deployment", "web", namespace="default"),
        overall(goals.web_is_gone),
        (),
        accepts_absence=True,
        stops=("web",),
        writes=False,
    ),
    "delete-cluster": Scenario(
        on_cluster("delete"),
        overall(goals.is_torn_down),
        prepare=lambda world, pools: world.box.add_load_balancer("web"),
        takes_cluster=True,
        **_DELETES,
    ),
    "cluster-gone": Scenario(
        on_cluster("wait_until_gone"),
        overall(goals.cluster_is_gone),
        prepare=soon(remove_cluster),
        accepts_absence=True,
        writes=False,
    ),
}


# The same scenes, on the other kinds of pool

_SCALE_BACK = Scenario(scale_back, each_pool(goals.has_no_record, goals.has_no_cordon_of_a_removal))
_STOP_GROWTH = Scenario(
    on_pool("drain", stop_growth=True),
    each_pool(goals.is_drained),
    undo=RESTORE,
    way_back=RESTORE,
    keeps_record=True,
)


def _on(kind, scene, **changes):
    scenario = SCENARIOS[scene] if isinstance(scene, str) else scene
    return replace(scenario, kinds={"blue": kind}, latest_mishap=150, **changes)


def _on_karpenter(prefix, kind):
    return {
        f"{prefix}-delete": _on(kind, "delete"),
        f"{prefix}-park": _on(kind, "scale_to_zero", undo=RESTORE),
        f"{prefix}-restore": _on(kind, "restore"),
        f"{prefix}-drain": _on(kind, "drain", undo=_UNCORDON),
        f"{prefix}-uncordon": _on(kind, "uncordon", writes=False),
        # Else the nodes that must stay could go by themselves.
        f"{prefix}-remove_nodes": _on(kind, "remove_nodes", consolidates=False),
    }


def _mixed(scenario, **changes):
    return replace(
        scenario,
        pools=("system", "red", "blue"),
        kinds={"red": ASG, "blue": DYNAMIC},
        prepare=add_essentials,
        has_spare=False,
        latest_mishap=250,
        **changes,
    )


SCENARIOS |= {
    "asg-delete": _on(ASG, "delete", launches_nothing=True),
    "asg-park": _on(ASG, "scale_to_zero", undo=RESTORE),
    "asg-restore": _on(ASG, "restore"),
    "asg-scale-down": _on(ASG, "scale-down", launches_nothing=True),
    "asg-scale-up": _on(ASG, "scale-up"),
    "asg-remove_nodes": _on(ASG, "remove_nodes", launches_nothing=True),
    "asg-replace_nodes": _on(ASG, "replace_nodes", way_back=_SCALE_BACK),
    "asg-drain": _on(ASG, _STOP_GROWTH),
    **_on_karpenter("karpenter", DYNAMIC),
    **_on_karpenter("static", STATIC),
    "static-scale-down": _on(STATIC, "scale-down"),
    "static-scale-up": _on(STATIC, "scale-up"),
    "mixed-sleep": _mixed(
        SCENARIOS["park-set"],
        call=on_set("scale_to_zero", allow={"budget-starved"}),
        breaks_budgets=True,
        undo=RESTORE,
    ),
    "mixed-wake": _mixed(RESTORE, starts_parked=True),
}
