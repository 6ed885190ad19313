"""What can befall a call. Each is a function of the world, called between two requests."""

from contextlib import contextmanager

from nodepools.testing._gateway import Injection
from tests.campaign.kinds import DYNAMIC, MANAGED, kind_of
from tests.campaign.world import machines
from tests.inside import inside

_WIRE = ("throttle", "server-error", "reset", "hang", "proxy-page", "expired", "denied")


def spoil_requests(world):
    _inject(world, world.dice.choice(_WIRE), writes=world.dice.choice([None, None, True]))


def lose_replies(world):
    _inject(world, "lost-reply", writes=True)


def serve_stale_reads(world):
    _inject(world, "stale-read", writes=False)


def fail_an_operation(world):
    world.box.fail_next_operation("an internal error")


def run_a_background_operation(world):
    if world.emulator.cluster_exists:
        in_cloud = (pool for pool in world.named.values() if pool not in world.node_pools)
        pool = world.dice.choice([None, *filter(world.exists, in_cloud)])
        world.box.occupy(world.dice.uniform(10, 200), pool and pool.name)


def restart_the_api_server(world):
    kubernetes = inside(world.box).kubernetes
    kubernetes.stop()
    world.box.after(
        world.dice.uniform(1, 150), lambda: world.emulator.cluster_exists and kubernetes.start()
    )


def autoscale(world):
    """Add a machine wherever the bounds let an autoscaler."""
    for pool in filter(world.exists, world.named.values()):
        if kind_of(pool) == DYNAMIC and pool.may_launch:
            _claim_a_machine(world, pool)
        elif pool.autoscaling and pool.size < pool.autoscaling.max and not world.deletes_sent:
            before = set(machines(pool))
            world.box.resize_pool(pool.name, pool.size + 1)
            world.sizes_seen[pool.name].add(pool.size)
            now = world.timeline.monotonic()
            world.autoscaled |= dict.fromkeys(set(machines(pool)) - before, now)


def _claim_a_machine(world, pool):
    if world.dice.random() < 0.5:  # Karpenter sees a new limit late.
        pool.switches.one_late_claim(pool.short_name)
    elif not pool.object.is_terminating:
        world.box.resize_pool(pool.name, sum(not each.is_terminating for each in pool.claims) + 1)


def remove_pool(world):
    if (pool := world.named.get("blue")) and world.exists(pool):
        with _as_someone_else(world):
            world.box.remove_pool(pool.name)


def recreate_pool(world):
    pool = world.named.get("blue")
    name, kind = (pool.name, kind_of(pool)) if pool else ("blue", MANAGED)

    def create():
        is_taken = name in world.box.pools() or any(
            each.name == name and world.exists(each) for each in world.bystanders
        )
        if world.emulator.cluster_exists and not is_taken:
            world.add_bystander("blue", 2, kind)

    remove_pool(world)
    world.box.after(world.dice.uniform(5, 60), create)


def remove_cluster(world):
    if world.emulator.cluster_exists and not world.recreated_cluster:
        with _as_someone_else(world):
            world.bystanders.clear()
            world.box.remove_cluster()


def recreate_cluster(world):
    def create():
        if not world.emulator.cluster_exists:
            world.box.recreate_cluster()
            world.recreated_cluster = True
            world.add_bystander("blue", 2, DYNAMIC if world.node_pools else MANAGED)

    remove_cluster(world)
    world.box.after(world.dice.uniform(5, 60), create)


RECREATIONS = (recreate_pool, recreate_cluster)
WEIGHTS = {
    spoil_requests: 10,
    lose_replies: 4,
    serve_stale_reads: 4,
    fail_an_operation: 3,
    run_a_background_operation: 3,
    restart_the_api_server: 2,
    autoscale: 4,
    remove_pool: 1,
    recreate_pool: 1,
    remove_cluster: 0.5,
    recreate_cluster: 0.5,
}


def _inject(world, fault, *, writes):
    gateway = world.gateways[0]
    # The API server's reads are consistent, so none is stale.
    if world.api_server and fault != "stale-read":
        is_only_kubernetes = len(world.node_pools) == len(world.named)
        if world.dice.random() < (0.9 if is_only_kubernetes else 0.5):
            gateway = world.api_server.gateway
            world.tell("  in Kubernetes:")
    log = gateway.log
    # Some come in the midst of the several requests that make one step.
    first = len(log) + world.dice.randint(1, 3)

    def applies(exchange):
        return len(log) >= first and writes in (None, exchange.write)

    times = world.dice.choice([1, 1, 2, 5])
    world.tell(f"  {fault}, {times} times")
    gateway.injections.append(Injection(fault, times, applies))


@contextmanager
def _as_someone_else(world):
    earlier = set(world.box.casualties())
    if not world.disrupted:
        world.fewest_undisrupted = world.box.fewest_ready("web")
    yield
    world.outside_casualties |= set(world.box.casualties()) - earlier
    world.disrupted = True
