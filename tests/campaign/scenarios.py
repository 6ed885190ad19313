"""Each verb: the scene that it starts from, the call, and what must be true when it succeeds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from nodepools import Autoscaling, ParkedRecord, PoolSpec
from nodepools.provider.marks import REPLACES, with_record
from tests.campaign.kinds import ASG, CLOUDS_OF, DYNAMIC, MANAGED, STATIC, draw_options, kind_of
from tests.campaign.mishaps import remove_cluster, remove_pool
from tests.campaign.world import FOREIGN_LABELS, REPLICAS, Sizing, World, machines
from tests.inside import CLOUDS, inside
from tests.support.console import drop_record

BOUNDS = Autoscaling(1, 4)
_NO_ROOM = {"budget-starved:default/web"}


@dataclass(frozen=True)
class Scenario:
    call: Callable
    """Takes a caller and the common options."""
    achieved: Callable[[World], bool]
    pools: tuple[str, ...] = ("blue",)
    prepare: Callable[[World], object] = lambda world: None
    starts_parked: bool = False
    undone_by_restore: bool = False
    keeps_record: bool = False
    accepts_absence: bool = False
    """Whether it must succeed even after someone else has removed the pool or the cluster."""
    stops_pods: bool = False
    """Whether ending the app is the very thing that was asked for."""
    by_name: bool = False
    """Whether it acts on whichever pool has the name, so that a successor is no bystander."""
    takes_cluster: bool = False
    writes: bool = True
    kinds: Mapping[str, str] = field(default_factory=dict)
    """Those of its pools that are not managed."""
    undo: "Scenario | None" = None
    """What follows its success, so that the pools can be compared with how they were."""
    way_back: "Scenario | None" = None
    """What may take the place of its repeat, while its pools can still get machines."""
    launches_nothing: bool = False
    consolidates: bool = True
    """Whether Karpenter may remove empty nodes by itself."""
    furnish: Callable[[World], object] = lambda world: None
    """Adds workloads beside the app."""
    has_spare: bool = True
    """Whether a pool stays up for the app. If not, its budget is waived."""
    latest_mishap: int = 70
    """In requests."""

    @property
    def clouds(self):
        return [c for c in CLOUDS if all(c in CLOUDS_OF[kind] for kind in self.kinds.values())]


def set_scene(world, scenario):
    dice, box = world.dice, world.box
    for name in scenario.pools:
        size, bounds = dice.choice([2, 3]), dice.choice([None, BOUNDS])
        if scenario.starts_parked and not scenario.kinds:
            _add_parked(world, name, size, bounds)
        else:
            kind = scenario.kinds.get(name, MANAGED)
            world.add_named(name, size, bounds, kind, **draw_options(dice, kind, scenario))
    if (scenario.starts_parked and not scenario.kinds) or not scenario.pools:
        world.add_bystander("spare", 2)
    box.add_workload("web", replicas=REPLICAS, max_unavailable=1)
    if scenario.has_spare and "spare" not in box.pools():
        world.add_bystander("spare", 2)
    scenario.furnish(world)
    world.cordon_as_someone_else(dice.choice([n for p in box.pools() for n in box.machines(p)]))
    # A slow start outlasts the credentials for Kubernetes.
    inside(box).kubernetes.pod_start_seconds = dice.choices([2, 40, 500], [30, 8, 1])[0]
    scenario.prepare(world)
    if scenario.starts_parked and scenario.kinds:  # More than a record makes these parked.
        allow = () if scenario.has_spare else _NO_ROOM
        box.open_cluster().scale_to_zero(names_of(world), allow=allow, timeout=7200, progress=False)


def names_of(world):
    return [pool.name for pool in world.named.values()]


def _add_parked(world, name, size, bounds):
    world.add_named(name, 0, None)
    world.named[name].tags.update(with_record({}, ParkedRecord(size, bounds)))
    world.original[name] = Sizing(size, bounds)
    world.sizes_seen[name] = {size}


# What success means


def each_pool(holds):
    return lambda world: all(holds(world, pool) for pool in world.named.values())


def is_gone(world, pool):
    return not (world.exists(pool) or pool.machines or _claims(pool))


def _claims(pool):
    return getattr(pool, "claims", ())


def ours(world, pool):
    """Its machines, less any that an autoscaler slipped in after the call's last look."""
    return [machine for machine in machines(pool) if not world.just_autoscaled(machine)]


def is_drained(world, pool):
    running = [machine.node for machine in ours(world, pool) if machine not in world.autoscaled]
    pods = [pod for node in running for pod in inside(world.box).kubernetes.pods_on(node)]
    return not pods and set(running) <= set(world.box.cordoned())


def has_no_cordon_of_ours(world, pool):
    return set(world.box.cordoned()) <= world.foreign_cordons


def is_parked(world, pool):
    can_launch = kind_of(pool) == DYNAMIC and pool.may_launch
    return not (ours(world, pool) or _claims(pool) or can_launch) and not is_unmarked(pool)


def is_restored(world, pool):
    original = world.original[pool.name]
    running = [machine for machine in machines(pool) if machine.state == "running"]
    in_service = len(running) >= original.size and has_no_cordon_of_ours(world, pool)
    return in_service and is_unmarked(pool) and pool.autoscaling == original.autoscaling


def is_in_service(world, pool):
    """A machine that is going may keep its cordon."""
    cordoned = set(world.box.cordoned()) - world.foreign_cordons
    return is_unmarked(pool) and not cordoned & {machine.node for machine in pool.active}


def has_size(size):
    def holds(world, pool):
        exact = len(ours(world, pool)) == size or world.autoscaled
        bounds = world.original[pool.name].autoscaling
        return exact and is_unmarked(pool) and pool.autoscaling == bounds

    return holds


def has_lost_the_named(change):
    def holds(world, pool):
        (named, *others), now = world.first_nodes, {machine.node for machine in machines(pool)}
        is_sized = any(has_size(n + change)(world, pool) for n in world.sizes_seen[pool.name])
        is_sized |= kind_of(pool) == DYNAMIC and is_unmarked(pool)
        return named not in now and now.issuperset(others) and is_sized

    return holds


def is_unmarked(pool):
    return "nodepools-record" not in pool.tags


def is_updated(world, pool):
    shrunk = len(ours(world, pool)) <= 2 and pool.autoscaling == Autoscaling(1, 2)
    return shrunk and pool.labels.get("tier") == "web" and is_unmarked(pool)


def is_created(world, name="green"):
    pool = world.emulator.pools.get(name)
    return bool(pool) and sum(machine.state == "running" for machine in pool.machines) >= 2


def is_replaced(world, name="green"):
    blue, green = world.named["blue"], world.emulator.pools.get(name)
    if not (is_created(world, name) and is_unmarked(green) and is_parked(world, blue)):
        return False
    bounds = world.original["blue"].autoscaling
    return green.autoscaling == bounds and world.box.ready_pods("web") == REPLICAS


def is_refreshed(world):
    made = [name for name, pool in world.emulator.pools.items() if REPLACES in pool.tags]
    return made in (["blue-2"], ["blue2"]) and is_replaced(world, *made)


def cluster_is_gone(world):
    return world.recreated_cluster or not (world.emulator.cluster_exists or world.emulator.pools)


def is_torn_down(world):
    return cluster_is_gone(world) and (world.disrupted or not world.box.load_balancers())


def app_is_gone(world):
    request = inside(world.box).kubernetes.request
    lists = ("/api/v1/pods", "/apis/apps/v1/replicasets", "/apis/apps/v1/deployments")
    return not world.emulator.cluster_exists or not any(request("GET", p)["items"] for p in lists)


# The calls


def on_blue(verb, *args, **fixed):
    return lambda caller, **options: getattr(caller.pools["blue"], verb)(*args, **fixed, **options)


def on_a_node(verb):
    def call(caller, **options):
        return getattr(caller.pools["blue"], verb)(caller.world.first_nodes[:1], **options)

    return call


def name_a_node(world):
    nodes = world.box.machines(world.named["blue"].name)
    world.first_nodes = world.dice.sample(nodes, len(nodes))


def on_cluster(verb, *args, **fixed):
    return lambda caller, **options: getattr(caller.cluster, verb)(*args, **fixed, **options)


def on_set(verb, **fixed):
    def call(caller, **options):
        return getattr(caller.cluster, verb)(list(caller.pools.values()), **fixed, **options)

    return call


def scale_back(caller, **options):
    """As a failed `replace_nodes` advises: `restore` would keep the machines that it had added."""
    pool, world = caller.pools["blue"], caller.world
    pool.uncordon(**options)
    return pool.scale(world.original[world.named["blue"].name].size, **options)


def take_over(caller, **options):
    return caller.cluster.pool("spare").take_over(["blue", "red", "spare"], **options)


def lose_the_records(world):
    world.box.open_cluster().scale_to_zero(list(world.named))
    for name in world.named:
        drop_record(world.box, name)


def create(caller, **options):
    return caller.cluster.ensure_pool(PoolSpec("green", size=3, **caller.template), **options)


def update(caller, **options):
    labels = FOREIGN_LABELS | {"tier": "web"}
    spec = PoolSpec("blue", autoscaling=Autoscaling(1, 2), labels=labels, **caller.template)
    return caller.cluster.ensure_pool(spec, **options)


def read_everything(caller, timeout, **_):
    pool = caller.pools["blue"]
    pool.describe(timeout=timeout)
    pool.diff(PoolSpec("blue", size=1), timeout=timeout)
    caller.cluster.pools(timeout=timeout)
    return pool.plan("delete", timeout=timeout)


def add_essentials(world):
    """As in Karpenter's chart, they shun its own nodes."""
    where = {"namespace": "kube-system", "node_selector": {"eks.amazonaws.com/nodegroup": "system"}}
    world.box.add_workload("karpenter", replicas=2, **where)
    world.box.add_workload("coredns", replicas=2, labels={"k8s-app": "kube-dns"}, **where)


def is_awake(world):
    essentials = [world.box.ready_pods(name, "kube-system") for name in ("karpenter", "coredns")]
    runs = essentials == [2, 2] and world.box.ready_pods("web") == REPLICAS
    return runs and each_pool(is_restored)(world)


def soon(mishap):
    return lambda world: world.box.after(100, lambda: mishap(world))


_BOTH = ("blue", "red")
_PARKS = {"undone_by_restore": True, "keeps_record": True}

SCENARIOS = {
    "reads": Scenario(read_everything, lambda world: True, writes=False),
    "drain": Scenario(on_blue("drain"), each_pool(is_drained)),
    "uncordon": Scenario(
        on_blue("uncordon"),
        each_pool(has_no_cordon_of_ours),
        prepare=lambda world: world.box.open_pool(*names_of(world)).drain(),
        writes=False,
    ),
    "scale-down": Scenario(on_blue("scale", 1), each_pool(has_size(1))),
    "scale-up": Scenario(on_blue("scale", 4), each_pool(has_size(4))),
    "replace_nodes": Scenario(
        on_a_node("replace_nodes"), each_pool(has_lost_the_named(0)), prepare=name_a_node
    ),
    "remove_nodes": Scenario(
        on_a_node("remove_nodes"), each_pool(has_lost_the_named(-1)), prepare=name_a_node
    ),
    "scale_to_zero": Scenario(on_blue("scale_to_zero"), each_pool(is_parked), **_PARKS),
    "restore": Scenario(on_blue("restore"), each_pool(is_restored), starts_parked=True),
    "delete": Scenario(on_blue("delete"), each_pool(is_gone), accepts_absence=True),
    "wait_until_gone": Scenario(
        on_blue("wait_until_gone"),
        each_pool(is_gone),
        prepare=soon(remove_pool),
        accepts_absence=True,
        writes=False,
    ),
    "wait_until_ready": Scenario(
        on_blue("wait_until_ready"), each_pool(lambda w, pool: w.exists(pool)), writes=False
    ),
    "replace": Scenario(on_blue("replace", PoolSpec("green", disk_gb=200)), is_replaced),
    "refresh": Scenario(on_blue("replace"), is_refreshed),
    "delete_pools": Scenario(
        on_set("delete_pools"), each_pool(is_gone), _BOTH, accepts_absence=True
    ),
    "park-set": Scenario(on_set("scale_to_zero"), each_pool(is_parked), _BOTH, **_PARKS),
    "restore-set": Scenario(on_set("restore"), each_pool(is_restored), _BOTH, starts_parked=True),
    "restore-lost": Scenario(
        on_set("restore"),
        each_pool(is_restored),
        _BOTH,
        prepare=lose_the_records,
        starts_parked=True,
    ),
    "drain-set": Scenario(on_set("drain"), each_pool(is_drained), _BOTH),
    "take_over": Scenario(take_over, each_pool(is_drained), _BOTH, by_name=True),
    "ensure-new": Scenario(create, is_created, (), by_name=True),
    "ensure-update": Scenario(update, each_pool(is_updated), by_name=True),
    "delete_object": Scenario(
        on_cluster("delete_object", "apps/v1", "Deployment", "web", namespace="default"),
        app_is_gone,
        (),
        accepts_absence=True,
        stops_pods=True,
        writes=False,
    ),
    "delete-cluster": Scenario(
        on_cluster("delete"),
        is_torn_down,
        prepare=lambda world: world.box.add_load_balancer("web"),
        takes_cluster=True,
        accepts_absence=True,
        stops_pods=True,
    ),
    "cluster-gone": Scenario(
        on_cluster("wait_until_gone"),
        cluster_is_gone,
        prepare=soon(remove_cluster),
        accepts_absence=True,
        writes=False,
    ),
}


# The same scenes, on the other kinds of pool

RESTORE = Scenario(on_set("restore"), each_pool(is_restored))
_GIVE_UP = Scenario(on_set("restore"), each_pool(is_in_service))
_SCALE_BACK = Scenario(scale_back, each_pool(is_in_service))
_WAKE = Scenario(on_set("restore"), is_awake)
_STOP_GROWTH = Scenario(
    on_blue("drain", stop_growth=True), each_pool(is_drained), undo=RESTORE, **_PARKS
)


def _on(kind, scene, **changes):
    scenario = SCENARIOS[scene] if isinstance(scene, str) else scene
    if scene in ("delete", "scale-down", "remove_nodes"):
        changes["way_back"] = _GIVE_UP
    return replace(scenario, kinds={"blue": kind}, latest_mishap=150, **changes)


def _on_karpenter(prefix, kind):
    return {
        f"{prefix}-delete": _on(kind, "delete"),
        f"{prefix}-park": _on(kind, "scale_to_zero", undo=RESTORE),
        f"{prefix}-restore": _on(kind, "restore"),
        f"{prefix}-drain": _on(kind, "drain", undo=SCENARIOS["uncordon"]),
        f"{prefix}-uncordon": _on(kind, "uncordon"),
        # Else the nodes that must stay could go by themselves.
        f"{prefix}-remove_nodes": _on(kind, "remove_nodes", consolidates=False),
    }


def _mixed(scenario, **changes):
    return replace(
        scenario,
        pools=("system", "red", "blue"),
        kinds={"red": ASG, "blue": DYNAMIC},
        furnish=add_essentials,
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
        SCENARIOS["park-set"], call=on_set("scale_to_zero", allow=_NO_ROOM), undo=_WAKE
    ),
    "mixed-wake": _mixed(_WAKE, starts_parked=True),
}
