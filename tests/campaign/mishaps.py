"""What can befall a call. Each is a function of the world, called between two requests."""

from nodepools.testing._gateway import Injection
from tests.campaign import autoscaler
from tests.campaign.kinds import DYNAMIC, MANAGED, kind_of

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
        world.box.occupy(world.seconds(world.dice.uniform(10, 200)), pool and pool.name)


def restart_the_api_server(world):
    world.kubernetes.stop()
    pause = world.seconds(world.dice.uniform(1, 150))
    world.box.after(pause, lambda: world.emulator.cluster_exists and world.kubernetes.start())


def fail_replacements(world):
    reason = world.dice.choice(["ImagePullBackOff", "CreateContainerConfigError"])
    if world.apps:
        world.replacements.spoil(app := world.dice.choice([*world.apps]), reason)
        world.tell(f"  of {app}, with {reason}")


def lose_a_pod(world):
    pods = [pod for app in world.apps for pod in world.pods_of(app) if pod.is_serving]
    if pods:
        world.doomed_pods.add((pod := world.dice.choice(pods)).uid)
        world.tell(f"  {pod.name}")
        world.store.delete(pod)


def cancel(world):
    world.first_caller.cancel()


def autoscale(world):
    """Add a machine wherever the bounds let an autoscaler, whether or not a pod needs one."""
    for pool in filter(world.exists, world.named.values()):
        if kind_of(pool) == DYNAMIC and pool.may_launch:
            _claim_a_machine(world, pool)
        elif autoscaler.may_grow(pool) and not world.may_be_deleting(pool):
            autoscaler.grow(world, pool)


def scale_in(world):
    """Remove an empty machine wherever the bounds let an autoscaler."""
    for pool in filter(world.exists, world.named.values()):
        if autoscaler.may_shrink(pool) and not world.may_be_deleting(pool):
            for machine in autoscaler.empty_machines(world, pool)[:1]:
                autoscaler.shrink(world, pool, machine)


def _claim_a_machine(world, pool):
    if world.dice.random() < 0.5:  # Karpenter sees a new limit late.
        pool.switches.one_late_claim(pool.short_name)
    elif not pool.object.is_terminating:
        world.box.resize_pool(pool.name, sum(not each.is_terminating for each in pool.claims) + 1)


def remove_pool(world):
    if (pool := world.named.get("blue")) and world.exists(pool):
        with world.removed_by_someone_else([pool]):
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
    world.box.after(world.seconds(world.dice.uniform(5, 60)), create)


def remove_cluster(world):
    if world.emulator.cluster_exists and not world.lost_cluster:
        with world.removed_by_someone_else([*world.emulator.pools.values(), *world.node_pools]):
            world.lost_cluster, world.orphaned_by_others = True, world.box.load_balancers()
            world.bystanders.clear()
            world.apps.clear()
            world.box.remove_cluster()


def recreate_cluster(world):
    def create():
        if not world.emulator.cluster_exists:
            world.apps.clear()
            world.box.recreate_cluster()
            world.recreated_cluster = True
            world.add_bystander("blue", 2, DYNAMIC if world.node_pools else MANAGED)

    remove_cluster(world)
    world.box.after(world.seconds(world.dice.uniform(5, 60)), create)


RECREATIONS = (recreate_pool, recreate_cluster)
WEIGHTS = {
    spoil_requests: 10,
    lose_replies: 4,
    serve_stale_reads: 3,
    fail_an_operation: 3,
    run_a_background_operation: 3,
    restart_the_api_server: 2,
    fail_replacements: 4,
    lose_a_pod: 3,
    cancel: 2,
    autoscale: 3,
    scale_in: 2,
    remove_pool: 1,
    recreate_pool: 1,
    remove_cluster: 0.5,
    recreate_cluster: 0.5,
}


def _inject(world, fault, *, writes):
    gateway, kubernetes = world.gateways
    is_only_kubernetes = world.named and len(world.node_pools) == len(world.named)
    # The API server's reads are consistent, so none is stale.
    if fault != "stale-read" and world.dice.random() < (0.9 if is_only_kubernetes else 0.4):
        gateway = kubernetes
        world.tell("  in Kubernetes:")
    log = gateway.log
    # Some come in the midst of the several requests that make one step.
    first = len(log) + world.dice.randint(1, 3)

    def applies(exchange):
        return len(log) >= first and writes in (None, exchange.write)

    times = world.dice.choice([1] if world.is_real and fault == "hang" else [1, 1, 2, 5])
    world.tell(f"  {fault}, {times} times")
    gateway.injections.append(Injection(fault, times, applies))
