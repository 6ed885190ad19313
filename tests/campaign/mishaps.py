"""What can befall a call. Each is a function of the world, called between two requests."""

from contextlib import contextmanager

from tests.campaign.world import machines
from tests.inside import exchanges, inject_when, inside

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
        pool = world.dice.choice([None, *filter(world.exists, world.named.values())])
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
        if pool.autoscaling and pool.size < pool.autoscaling.max and not world.deletes_sent:
            before = set(machines(pool))
            world.box.resize_pool(pool.name, pool.size + 1)
            world.sizes_seen[pool.name].add(pool.size)
            now = world.timeline.monotonic()
            world.autoscaled |= dict.fromkeys(set(machines(pool)) - before, now)


def remove_pool(world):
    if (pool := world.named.get("blue")) and world.exists(pool):
        with _as_someone_else(world):
            world.box.remove_pool("blue")


def recreate_pool(world):
    def create():
        if world.emulator.cluster_exists and "blue" not in world.emulator.pools:
            world.add_bystander("blue", 2)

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
            world.add_bystander("blue", 2)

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
    log = exchanges(world.box)
    # Some come in the midst of the several requests that make one step.
    first = len(log) + world.dice.randint(1, 3)

    def applies(exchange):
        return len(log) >= first and writes in (None, exchange.write)

    times = world.dice.choice([1, 1, 2, 5])
    world.tell(f"  {fault}, {times} times")
    inject_when(world.box, fault, times, applies)


@contextmanager
def _as_someone_else(world):
    earlier = set(world.box.casualties())
    if not world.disrupted:
        world.fewest_undisrupted = world.box.fewest_ready("web")
    yield
    world.outside_casualties |= set(world.box.casualties()) - earlier
    world.disrupted = True
